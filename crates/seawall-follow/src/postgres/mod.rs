//! PostgreSQL, followed by logical replication or by triggers.

mod catalog;
mod connection;
mod pgoutput;
mod publication;
mod replication;
mod snapshot;
mod socket;
mod trigger_sql;
mod triggers;

use std::convert::Infallible;
use std::time::Duration;

use async_trait::async_trait;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Connection, PgConnection, PgPool};

use crate::column::ColumnTypes;
use crate::error::{Error, Result};
use crate::feed::Feed;
use crate::source::{Head, Mapping, Source, in_time};

/// The prefix of the messages that mark a place in the log.
const MARKER: &str = "seawall";

/// A restart may lose commits that readers have seen, and so may a failover, which leads to a
/// server that started at another time.
const HISTORY: &str = "format('postgres %s %s', extract(epoch FROM pg_postmaster_start_time()), \
    (SELECT oid FROM pg_database WHERE datname = current_database()))";

pub(crate) struct Postgres {
    options: PgConnectOptions,
    /// For markers. The reader of the log has connections of its own.
    pool: PgPool,
}

impl Postgres {
    pub fn new(url: &str) -> Result<Self> {
        let url = seawall::sqlx_url(url).map_err(Error::bad_url)?;
        let options: PgConnectOptions = url.parse().map_err(Error::bad_url)?;
        let options = match options.get_application_name() {
            Some(_) => options,
            None => options.application_name("seawall-follow"),
        };
        let pool = PgPoolOptions::new()
            .max_connections(4)
            .acquire_timeout(Duration::from_secs(10))
            .after_connect(|connection, _| Box::pin(set_up(connection)))
            .connect_lazy_with(options.clone());
        Ok(Self { options, pool })
    }

    /// A connection that stays on one server, which a pool's may not.
    async fn connect(&self) -> Result<PgConnection> {
        let mut connection = in_time(PgConnection::connect_with(&self.options)).await?;
        in_time(set_up(&mut connection)).await?;
        let sql = "SELECT pg_is_in_recovery(), current_setting('server_version_num')::int";
        match in_time(sqlx::query_as(sql).fetch_one(&mut connection)).await? {
            (true, _) => Err(Error::setup(
                "the server is a standby",
                "give the URL of the primary",
            )),
            (_, ..140_000_i32) => Err(Error::setup(
                "the server is older than PostgreSQL 14",
                "upgrade it",
            )),
            _ => Ok(connection),
        }
    }
}

/// A marker must reach the local log at once, and not wait for a standby. A statement that needs a
/// lock must not queue for long, since the application's writes would queue behind it.
async fn set_up(connection: &mut PgConnection) -> sqlx::Result<()> {
    let sql = "SET synchronous_commit = local; SET lock_timeout = '1s'; SET jit = off";
    sqlx::Executor::execute(connection, sql).await.map(drop)
}

async fn history(connection: &mut PgConnection) -> Result<String> {
    let query = sqlx::query_scalar(sqlx::AssertSqlSafe(format!("SELECT {HISTORY}")));
    in_time(query.fetch_one(connection)).await
}

/// Commits a marker, and gives its place in the log. The commit also flushes the commits before it
/// that were made with `synchronous_commit = off`, which the log would otherwise not show yet.
async fn mark(connection: &mut PgConnection) -> Result<Head> {
    let sql = format!(
        "SELECT {HISTORY}, (pg_logical_emit_message(true, '{MARKER}', '') - '0/0')::bigint"
    );
    let query = sqlx::query_as(sqlx::AssertSqlSafe(sql));
    let (history, position): (String, i64) = in_time(query.fetch_one(connection)).await?;
    Ok(Head {
        history,
        position: position as u64,
    })
}

#[async_trait]
impl Source for Postgres {
    fn name(&self) -> String {
        let options = &self.options;
        let database = options.get_database().unwrap_or(options.get_username());
        format!("{}:{}/{database}", options.get_host(), options.get_port())
    }

    async fn history(&self) -> Result<String> {
        history(&mut *self.pool.acquire().await?).await
    }

    async fn head(&self) -> Result<Head> {
        mark(&mut *self.pool.acquire().await?).await
    }

    async fn prepare(&self, mapping: &Mapping) -> Result<ColumnTypes> {
        let mut connection = self.connect().await?;
        // Without markers there is no checkpoint, so a user who may not make one is refused here.
        mark(&mut connection).await?;
        if mapping.uses_triggers {
            return triggers::prepare(&mut connection, mapping).await;
        }
        replication::prepare(self, &mut connection, mapping).await
    }

    async fn follow(&self, mapping: &Mapping, feed: &Feed) -> Result<Infallible> {
        let connection = self.connect().await?;
        if mapping.uses_triggers {
            return triggers::follow(connection, mapping, feed).await;
        }
        replication::follow(self, connection, mapping, feed).await
    }

    async fn trigger_sql(&self, mapping: &Mapping) -> Result<String> {
        trigger_sql::write(&mut self.connect().await?, mapping).await
    }
}
