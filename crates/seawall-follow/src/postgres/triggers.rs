//! Follows PostgreSQL through a table that triggers write to.
//!
//! A trigger's row becomes visible together with the change, so nothing has to be held. Ids are not
//! in the order of commits, so a follower deletes the rows that it has invalidated.

use std::convert::Infallible;
use std::time::Duration;

use sqlx::{AssertSqlSafe, PgConnection};
use tokio::time::{Instant, sleep};

use super::catalog::{self, Catalog, Table};
use super::{history, mark};
use crate::changes::Changes;
use crate::column::ColumnTypes;
use crate::error::{Error, Result};
use crate::feed::Feed;
use crate::rule::Rule;
use crate::source::{Mapping, in_time};
use crate::triggers::{self, PAGE, POLL, TABLE};

/// While the log moves, the catalogue is read and a checkpoint made this often.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(50);

fn inspect(catalog: &Catalog, mapping: &Mapping) -> Result<ColumnTypes> {
    let check = |(found, id): (Result<(&Rule, &Table)>, &String)| {
        let (rule, table) = found?;
        let types = table.types_for(rule)?;
        // A partition that has no trigger for TRUNCATE is safe too, since that changes its file.
        let trigger = format!("seawall_{id}");
        match table
            .leaves()
            .all(|part| part.triggers.contains_key(&trigger))
        {
            true => Ok(types),
            false => Err(triggers::missing(rule)),
        }
    };
    catalog::tables(catalog, mapping)
        .zip(&mapping.ids)
        .map(check)
        .collect()
}

pub(super) async fn prepare(
    connection: &mut PgConnection,
    mapping: &Mapping,
) -> Result<ColumnTypes> {
    let types = inspect(&catalog::read(connection, mapping).await?, mapping)?;
    let sql = "SELECT quote_ident(session_user), \
               has_table_privilege($1, 'SELECT') AND has_table_privilege($1, 'DELETE')";
    match sqlx::query_as(sql)
        .bind(TABLE)
        .fetch_one(connection)
        .await?
    {
        (_, true) => Ok(types),
        (user, false) => {
            let user: String = user;
            Err(Error::setup(
                format!("the user {user} may not read and delete the rows of {TABLE}"),
                format!("GRANT SELECT, DELETE ON {TABLE} TO {user};"),
            ))
        }
    }
}

pub(super) async fn follow(
    mut connection: PgConnection,
    mapping: &Mapping,
    feed: &Feed,
) -> Result<Infallible> {
    let connection = &mut connection;
    feed.begin(&history(connection).await?);
    let mut schemas = catalog::fingerprints(&catalog::read(connection, mapping).await?, mapping);
    let resumed = feed.resume_positions(&schemas);
    feed.push_gap(
        Changes::not_resumed(&resumed),
        mark(connection).await?.position,
    );

    let (mut checked, mut checked_at) = (0, Instant::now());
    loop {
        let position = log_position(connection).await?;
        while take_page(connection, mapping, feed).await? {}
        if position != checked && checked_at.elapsed() >= CHECKPOINT_INTERVAL {
            let catalog = catalog::read(connection, mapping).await?;
            let now = catalog::fingerprints(&catalog, mapping);
            if now != schemas {
                feed.push(
                    Changes::altered(&schemas, &now),
                    mark(connection).await?.position,
                );
                schemas = now;
            }
            if feed.take_inspection(inspect(&catalog, mapping)) {
                feed.checkpoint(position, &schemas);
            }
            (checked, checked_at) = (position, Instant::now());
        }
        sleep(POLL).await;
    }
}

/// Once this is past a marker, every commit that ended before the marker was made is visible.
async fn log_position(connection: &mut PgConnection) -> Result<u64> {
    let query = sqlx::query_scalar("SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint");
    in_time(query.fetch_one(connection))
        .await
        .map(i64::cast_unsigned)
}

/// Invalidates some rows and deletes them. Tells whether there may be more.
async fn take_page(connection: &mut PgConnection, mapping: &Mapping, feed: &Feed) -> Result<bool> {
    let select =
        format!("SELECT id, rule, body FROM {TABLE} WHERE rule = ANY($1) ORDER BY id LIMIT {PAGE}");
    let query = sqlx::query_as(AssertSqlSafe(select)).bind(&mapping.ids);
    let rows: Vec<(i64, String, Option<String>)> =
        in_time(query.fetch_all(&mut *connection)).await?;
    if rows.is_empty() {
        return Ok(false);
    }
    let changes = triggers::changes(rows.iter().map(|(_, rule, body)| (rule, body)), mapping);
    feed.push(changes, log_position(connection).await? + 1);
    feed.drained().await;

    // This waits for a writer that is pruning the same rows. It holds no lock that one waits for.
    let delete = format!("DELETE FROM {TABLE} WHERE id = ANY($1)");
    let ids: Vec<i64> = rows.iter().map(|(id, ..)| *id).collect();
    in_time(
        sqlx::query(AssertSqlSafe(delete))
            .bind(ids)
            .execute(connection),
    )
    .await?;
    Ok(rows.len() == PAGE)
}
