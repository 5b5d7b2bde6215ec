//! Follows SQLite through a table that triggers write to.
//!
//! SQLite has one writer at a time, so the table's ids are in the order of commits and it can be
//! read as a log. The triggers prune it themselves. A follower never writes to the database, and so
//! never holds the lock that the application's writes need.

mod catalog;
mod trigger_sql;

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;

use async_trait::async_trait;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};
use sqlx::{AssertSqlSafe, Connection, SqliteConnection, SqlitePool};

use self::catalog::{fingerprints, inspect};
use crate::changes::Changes;
use crate::column::ColumnTypes;
use crate::error::{Error, Result};
use crate::feed::Feed;
use crate::source::{Head, Mapping, Source};
use crate::triggers::{self, PAGE, POLL, TABLE};

/// A position is the last row's id, with the schema's version in this many bits below it.
const SCHEMA_BITS: u32 = 20;

pub(crate) struct Sqlite {
    options: SqliteConnectOptions,
    pool: SqlitePool,
}

impl Sqlite {
    pub fn new(url: &str) -> Result<Self> {
        let options: SqliteConnectOptions = url.parse().map_err(Error::bad_url)?;
        let options = options.create_if_missing(false).pragma("query_only", "ON");
        let pool = SqlitePoolOptions::new().max_connections(2);
        Ok(Self {
            pool: pool.connect_lazy_with(options.clone()),
            options,
        })
    }

    /// It differs once another file has been put in this one's place.
    fn file_identity(&self) -> Result<String> {
        let file = std::fs::metadata(self.options.get_filename()).map_err(|cause| {
            Error::Invalid(format!("cannot follow the file {:?}: {cause}", self.name()))
        })?;
        let created = file
            .created()
            .ok()
            .and_then(|at| at.duration_since(std::time::UNIX_EPOCH).ok());
        Ok(format!(
            "sqlite {} {}",
            file.ino(),
            created.unwrap_or_default().as_micros()
        ))
    }

    async fn connect(&self) -> Result<SqliteConnection> {
        self.file_identity()?;
        Ok(SqliteConnection::connect_with(&self.options).await?)
    }
}

#[async_trait]
impl Source for Sqlite {
    fn name(&self) -> String {
        self.options.get_filename().display().to_string()
    }

    async fn history(&self) -> Result<String> {
        self.file_identity()
    }

    async fn head(&self) -> Result<Head> {
        Ok(Head {
            history: self.file_identity()?,
            position: position(&mut *self.pool.acquire().await?).await?,
        })
    }

    async fn prepare(&self, mapping: &Mapping) -> Result<ColumnTypes> {
        let mut connection = self.connect().await?;
        let types = inspect(&mut connection, mapping).await?;
        let query = sqlx::query_scalar("PRAGMA journal_mode");
        let mode: String = query.fetch_one(&mut connection).await?;
        if mode != "wal" {
            tracing::warn!(
                "outside WAL mode, a writer without a busy timeout can meet the follower's reads"
            );
        }
        Ok(types)
    }

    async fn follow(&self, mapping: &Mapping, feed: &Feed) -> Result<Infallible> {
        let history = self.file_identity()?;
        let connection = &mut self.connect().await?;
        feed.begin(&history);
        let mut schemas = fingerprints(connection, mapping).await?;
        // A checkpoint that is read first is past the head only if a backup has been restored.
        let mut resumed = feed.resume_positions(&schemas);
        let head = position(connection).await?;
        if resumed.iter().flatten().any(|&position| position > head) {
            // That checkpoint would seem to cover a gap that ends at the head.
            feed.push(Changes::all(0..resumed.len()), u64::MAX);
            resumed.fill(None);
        }
        // Later writes use the lost ids again, but a restore also changes the schema's version.
        for position in &mut resumed {
            position.take_if(|position| schema_version(*position) != schema_version(head));
        }
        feed.push_gap(Changes::not_resumed(&resumed), head);
        let mut read = resumed.into_iter().flatten().min().unwrap_or(head);
        let (mut inspected, mut is_sound) = (None, false);

        while self.file_identity()? == history {
            let head = position(connection).await?;
            let version = schema_version(head);
            if inspected != Some(version) {
                let now = fingerprints(connection, mapping).await?;
                feed.push(Changes::altered(&schemas, &now), head);
                is_sound = feed.take_inspection(inspect(connection, mapping).await);
                schemas = now;
            }
            if head != read || inspected != Some(version) {
                read_rows(connection, mapping, feed, read, head).await?;
                if is_sound {
                    feed.checkpoint(head, &schemas);
                }
            }
            (read, inspected) = (head, Some(version));
            tokio::time::sleep(POLL / 2).await;
        }
        Err(Error::database("its file has been replaced"))
    }

    async fn trigger_sql(&self, mapping: &Mapping) -> Result<String> {
        trigger_sql::write(&mut self.connect().await?, mapping).await
    }
}

async fn position(connection: &mut SqliteConnection) -> Result<u64> {
    let sql = "SELECT schema_version, EXISTS (SELECT 1 FROM sqlite_schema WHERE name = ?) FROM pragma_schema_version";
    let (version, has_table): (i64, bool) = sqlx::query_as(sql)
        .bind(TABLE)
        .fetch_one(&mut *connection)
        .await?;
    let last_id = sqlx::query_scalar(AssertSqlSafe(format!(
        "SELECT coalesce(max(id), 0) FROM {TABLE}"
    )));
    let id: i64 = if has_table {
        last_id.fetch_one(connection).await?
    } else {
        0
    };
    Ok((id as u64) << SCHEMA_BITS | (version as u64 % (1 << SCHEMA_BITS)))
}

fn schema_version(position: u64) -> u64 {
    position % (1 << SCHEMA_BITS)
}

/// Pushes the changes between two positions.
async fn read_rows(
    connection: &mut SqliteConnection,
    mapping: &Mapping,
    feed: &Feed,
    from: u64,
    to: u64,
) -> Result<()> {
    let (mut id, last) = ((from >> SCHEMA_BITS) as i64, (to >> SCHEMA_BITS) as i64);
    while id != last {
        let sql = format!(
            "SELECT id, rule, CAST(body AS BLOB) FROM {TABLE} WHERE id > ? AND id <= ? ORDER BY id LIMIT {PAGE}"
        );
        let query = sqlx::query_as(AssertSqlSafe(sql)).bind(id).bind(last);
        let rows: Vec<(i64, String, Option<Vec<u8>>)> = query.fetch_all(&mut *connection).await?;
        // Ids have no holes, unless rows were pruned unread or a backup was restored.
        match rows.last() {
            Some(&(end, ..)) if end == id + rows.len() as i64 => id = end,
            _ => {
                feed.push(Changes::all(0..mapping.rules.len()), u64::MAX);
                return Ok(());
            }
        }
        feed.push(
            triggers::changes(rows.iter().map(|(_, rule, body)| (rule, body)), mapping),
            to,
        );
        feed.room().await;
    }
    Ok(())
}
