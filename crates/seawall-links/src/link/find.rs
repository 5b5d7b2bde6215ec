//! Reading links from the database.

use super::{Draft, Link, Target};
use crate::database::{Connection, ROWS_PER_STATEMENT, Sql};
use crate::error::{Error, Result};
use crate::time::Moment;

const SELECT: &str = "\
    SELECT l.id, l.domain, l.slug, l.target, l.target_host, l.title, l.group_id, g.name, \
           l.enabled, l.expires_at, l.created_at, l.imported_visits, t.visits \
    FROM links l \
    LEFT JOIN link_groups g ON g.id = l.group_id \
    LEFT JOIN visit_totals t ON t.subject = l.id ";

#[rustfmt::skip]
type Row = (
    i64, String, String, String, String, String, i64, Option<String>,
    i64, Option<i64>, i64, i64, Option<i64>,
);

pub async fn by_id(connection: &mut dyn Connection, id: i64) -> Result<Link> {
    let link = by_ids(connection, &[id]).await?.pop();
    link.ok_or(Error::NotFound("link"))
}

/// Those of the links that exist, in no particular order.
pub async fn by_ids(connection: &mut dyn Connection, ids: &[i64]) -> Result<Vec<Link>> {
    let mut links = Vec::with_capacity(ids.len());
    for ids in ids.chunks(ROWS_PER_STATEMENT) {
        let select = Sql::new(SELECT).push("WHERE l.id").among(ids);
        links.extend(read(connection, select).await?);
    }
    Ok(links)
}

/// The links with the lowest ids above `after`.
pub async fn in_order(
    connection: &mut dyn Connection,
    after: i64,
    limit: i64,
) -> Result<Vec<Link>> {
    let select = Sql::new(SELECT).push("WHERE l.id > ? ORDER BY l.id LIMIT ?");
    read(connection, select.bind(after).bind(limit)).await
}

async fn read(connection: &mut dyn Connection, select: Sql) -> Result<Vec<Link>> {
    let rows: Vec<Row> = select.all(connection).await?;
    Ok(rows.into_iter().map(link_of).collect())
}

fn link_of(row: Row) -> Link {
    #[rustfmt::skip]
    let (
        id, domain, slug, url, host, title, group_id, group,
        enabled, expires_at, created_at, imported_visits, counted_visits,
    ) = row;
    Link {
        id,
        group_id,
        visits: imported_visits + counted_visits.unwrap_or_default(),
        fields: Draft {
            domain,
            slug,
            target: Target { url, host },
            title,
            group: group.unwrap_or_default(),
            enabled: enabled != 0,
            expires_at: expires_at.map(Moment),
            created_at: Moment(created_at),
            imported_visits,
        },
    }
}
