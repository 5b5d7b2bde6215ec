//! Reading links from the database.

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, FromRow, Row};

use super::{Draft, Link, Target};
use crate::database::Sql;
use crate::error::{Error, Result, require};
use crate::time::Moment;

const MOST_WORDS: usize = 10;

const SELECT: &str = "\
    SELECT l.id, l.domain, l.slug, l.target, l.target_host, l.title, g.name, l.enabled, \
           l.expires_at, l.created_at, l.imported_visits, t.visits \
    FROM links l \
    LEFT JOIN link_groups g ON g.id = l.group_id \
    LEFT JOIN visit_totals t ON t.subject = l.id ";

impl FromRow<'_, AnyRow> for Link {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        let fields = Draft {
            domain: row.try_get(1)?,
            slug: row.try_get(2)?,
            target: Target {
                url: row.try_get(3)?,
                host: row.try_get(4)?,
            },
            title: row.try_get(5)?,
            group: row.try_get::<Option<_>, _>(6)?.unwrap_or_default(),
            enabled: row.try_get::<i64, _>(7)? != 0,
            expires_at: row.try_get::<Option<_>, _>(8)?.map(Moment),
            created_at: Moment(row.try_get(9)?),
            imported_visits: row.try_get(10)?,
        };
        let counted: Option<i64> = row.try_get(11)?;
        Ok(Self {
            id: row.try_get(0)?,
            visits: fields.imported_visits + counted.unwrap_or_default(),
            fields,
        })
    }
}

pub async fn by_id(connection: &mut AnyConnection, id: i64) -> Result<Link> {
    let read = Sql::new(SELECT).push("WHERE l.id = ?").bind(id);
    read.first(connection).await?.ok_or(Error::NotFound("link"))
}

/// Oldest first.
pub async fn in_order(connection: &mut AnyConnection, after: i64, limit: i64) -> Result<Vec<Link>> {
    let read = Sql::new(SELECT).push("WHERE l.id > ? ORDER BY l.id LIMIT ?");
    Ok(read.bind(after).bind(limit).all(connection).await?)
}

/// One page of a search, newest first.
pub struct Search<'a> {
    /// Each must stand somewhere in the domain and slug, the title or the target, in any case.
    pub words: &'a str,
    pub group_id: Option<i64>,
    pub before_id: i64,
    pub limit: usize,
}

impl Search<'_> {
    /// Returns the page, and the next page's `before_id` if there is one.
    pub async fn run(&self, connection: &mut AnyConnection) -> Result<(Vec<Link>, Option<i64>)> {
        let mut ids: Vec<(i64,)> = self.ids()?.all(connection).await?;
        let has_more = ids.len() > self.limit;
        ids.truncate(self.limit);
        let Some(&(last,)) = ids.last() else {
            return Ok((Vec::new(), None));
        };
        let read = Sql::new(SELECT).push("WHERE l.id");
        let read = read.among(ids.into_iter().map(|(id,)| id));
        let links = read.push(" ORDER BY l.id DESC").all(connection).await?;
        Ok((links, has_more.then_some(last)))
    }

    fn ids(&self) -> Result<Sql> {
        let patterns: Vec<String> = self.words.split_whitespace().map(pattern).collect();
        require!(
            patterns.len() <= MOST_WORDS && !self.words.contains('\0'),
            "a search is text of at most {MOST_WORDS} words"
        );
        let mut sql = match self.group_id {
            None => Sql::new("SELECT id FROM link_texts WHERE"),
            Some(group_id) => {
                Sql::new("SELECT id FROM links JOIN link_texts USING (id) WHERE group_id = ? AND")
                    .bind(group_id)
            }
        };
        sql = sql.push(" id < ?").bind(self.before_id);
        for pattern in patterns {
            sql = sql.push(" AND words LIKE ? ESCAPE '!'").bind(pattern);
        }
        Ok(sql
            .push(" ORDER BY id DESC LIMIT ?")
            .bind(self.limit as i64 + 1))
    }
}

fn pattern(word: &str) -> String {
    // Without its scheme, a pasted short URL matches the domain and slug.
    let word = word.split_once("://").map_or(word, |(_, rest)| rest);
    let escaped = word.to_lowercase().replace('!', "!!");
    format!("%{}%", escaped.replace('%', "!%").replace('_', "!_"))
}
