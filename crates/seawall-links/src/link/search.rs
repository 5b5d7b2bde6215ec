//! Searching links by their text, newest first.

use std::cmp::Reverse;

use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;
use url::Url;

use super::{DefaultDomain, Draft, Link, by_ids, sites};
use crate::database::{Connection, Sql};
use crate::error::{Result, invalid, require};
use crate::time::Day;

const MOST_WORDS: usize = 10;

/// One page of a search.
pub struct Search<'a> {
    /// Each word must stand somewhere in a link's short URL, title or target.
    pub words: &'a str,
    pub default_domain: &'a DefaultDomain,
    pub group_id: Option<i64>,
    /// The id of the last link on the page before.
    pub cursor: Option<i64>,
    pub limit: usize,
}

impl Search<'_> {
    /// Returns the page, and the next page's cursor if there is one.
    pub async fn run(&self, connection: &mut dyn Connection) -> Result<(Vec<Link>, Option<i64>)> {
        let start = match self.cursor {
            Some(id) => (created_at(connection, id).await?, id),
            None => (i64::MAX, 0),
        };
        let found: Vec<(i64,)> = self.select_ids(start)?.all(connection).await?;
        let ids: Vec<i64> = found.iter().take(self.limit).map(|(id,)| *id).collect();
        let mut links = by_ids(connection, &ids).await?;
        links.sort_by_key(|link| Reverse((link.fields.created_at.0, link.id)));
        let next = ids.last().filter(|_| found.len() > self.limit);
        Ok((links, next.copied()))
    }

    fn select_ids(&self, (created_at, id): (i64, i64)) -> Result<Sql> {
        require!(
            self.words.split_whitespace().count() <= MOST_WORDS && !self.words.contains('\0'),
            "a search is text of at most {MOST_WORDS} words"
        );
        let mut sql = match self.group_id {
            None => Sql::new("SELECT id FROM link_search WHERE"),
            Some(group_id) => Sql::new("SELECT id FROM links JOIN link_search ")
                .push("USING (created_at, id) WHERE group_id = ? AND")
                .bind(group_id),
        };
        // The first condition is for MySQL, which uses no index for the second.
        sql = sql.push(" created_at <= ? AND (created_at, id) < (?, ?)");
        sql = sql.bind(created_at).bind(created_at).bind(id);
        for word in self.words.split_whitespace() {
            sql = sql.push(" AND (words LIKE ? ESCAPE '!'");
            sql = sql.bind(format!("%{}%", escape(without_scheme(word))));
            for pattern in self.short_url_patterns(word) {
                sql = sql.push(" OR words LIKE ? ESCAPE '!'").bind(pattern);
            }
            sql = sql.push(")");
        }
        let sql = sql.push(" ORDER BY created_at DESC, id DESC LIMIT ?");
        Ok(sql.bind(self.limit as i64 + 1))
    }

    /// If the word is a URL, patterns for the links that it may be the short URL of. They rely on
    /// a link's text beginning with its label and a space.
    fn short_url_patterns(&self, word: &str) -> Vec<String> {
        let url = Url::parse(&format!("https://{}", without_scheme(word))).ok();
        let Some(url) = url.filter(|_| word.contains('/') && !word.starts_with('/')) else {
            return match percent_decode_str(word.trim_end_matches('/')).decode_utf8() {
                Ok(slug) if slug != word && !slug.is_empty() && !slug.contains('\0') => {
                    vec![format!("%{}%", escape(&slug))]
                }
                _ => Vec::new(),
            };
        };
        let host = sites::host(&url);
        let patterns = self.default_domain.slugs(url.path()).flat_map(|slug| {
            let slug = escape(&slug);
            // On the default domain, the start of a short URL is enough, as on any other.
            let on_default = (host == self.default_domain.host).then(|| format!("/{slug}%"));
            [Some(format!("{}/{slug} %", escape(host))), on_default]
        });
        patterns.flatten().collect()
    }
}

/// Adds up to one statement's worth of links, with their ids, to the table that searches read.
pub async fn index(connection: &mut dyn Connection, links: &[(i64, &Draft)]) -> sqlx::Result<()> {
    let insert = Sql::new("INSERT INTO link_search (created_at, id, words) VALUES ");
    let insert = insert.each(links, "(?,?,?)", |sql, (id, link)| {
        let words = format!("{} {} {}", link.label(), link.title, link.target.words());
        sql.bind(link.created_at.0).bind(id).bind(fold(&words))
    });
    insert.run(connection).await.map(drop)
}

pub(super) async fn unindex(connection: &mut dyn Connection, link: &Link) -> sqlx::Result<()> {
    let delete = Sql::new("DELETE FROM link_search WHERE created_at = ? AND id = ?");
    let delete = delete.bind(link.fields.created_at.0).bind(link.id);
    delete.run(connection).await.map(drop)
}

/// Keeps a deleted link's place in the order, in case a cursor points at it.
pub(super) async fn add_tombstone(
    connection: &mut dyn Connection,
    link: &Link,
) -> sqlx::Result<()> {
    let insert = Sql::new("INSERT INTO link_tombstones (id, created_at, day) VALUES (?,?,?)");
    let insert = insert.bind(link.id).bind(link.fields.created_at.0);
    insert.bind(Day::today()).run(connection).await.map(drop)
}

async fn created_at(connection: &mut dyn Connection, id: i64) -> Result<i64> {
    let read = Sql::new("SELECT created_at FROM links WHERE id = ? ")
        .push("UNION ALL SELECT created_at FROM link_tombstones WHERE id = ?");
    let row: Option<(i64,)> = read.bind(id).bind(id).first(connection).await?;
    let (created_at,) = row.ok_or_else(|| invalid!("the cursor is out of date: search again"))?;
    Ok(created_at)
}

fn without_scheme(word: &str) -> &str {
    word.split_once("://").map_or(word, |(_, rest)| rest)
}

/// Folds the text, and keeps `LIKE` from taking any of it for a wildcard.
fn escape(text: &str) -> String {
    let text = fold(text).replace('!', "!!");
    text.replace('%', "!%").replace('_', "!_")
}

/// Removes the differences that a search ignores: case, accents and full-width forms.
fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let is_accent = |c: &char| ('\u{300}'..='\u{36f}').contains(c);
    let letters = text.nfkd().filter(|c| !is_accent(c));
    // Going by way of upper case also joins ß with ss, ς with σ, and the Turkish ı with i.
    let capitals = letters
        .flat_map(char::to_lowercase)
        .flat_map(char::to_uppercase);
    capitals.flat_map(char::to_lowercase).collect()
}

#[test]
fn case_and_accents_are_folded_in_every_script() {
    for (one, other) in [
        ("İstanbul", "istanbul"),
        ("DİYARBAKIR", "Diyarbakır"),
        ("STRASSE", "Straße"),
        ("ΟΔΟΣ", "οδός"),
        ("Cafe\u{301}", "café"),
        ("ＡＢＣ", "abc"),
    ] {
        assert_eq!(fold(one), fold(other));
    }
}
