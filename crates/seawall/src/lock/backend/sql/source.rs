//! Where connections come from: the caller's pool, or a few of our own.
//!
//! A connection whose call failed or was cancelled is closed, which ends its transaction.

use async_trait::async_trait;
use parking_lot::Mutex;
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, ColumnIndex, Connection, Database, Decode, Executor, Pool, Row as _};
use tokio::sync::Semaphore;

use super::row::Row;

/// Two batches, the watchdog and the lookout.
const OWN_CONNECTIONS: usize = 4;

#[async_trait]
pub(super) trait Source: Send + Sync {
    /// Runs one or more statements, and returns the claims that they select.
    async fn run(&self, sql: String) -> sqlx::Result<Vec<Row>>;
}

/// Not a sqlx pool: that pings after every use, without a time limit.
pub(super) struct Own<DB: Database> {
    options: <DB::Connection as Connection>::Options,
    idle: Mutex<Vec<DB::Connection>>,
    room: Semaphore,
}

impl<DB: Database> Own<DB> {
    pub fn new(options: <DB::Connection as Connection>::Options) -> Self {
        Self {
            options: sqlx::ConnectOptions::disable_statement_logging(options),
            idle: Mutex::default(),
            room: Semaphore::new(OWN_CONNECTIONS),
        }
    }
}

#[async_trait]
impl<DB: Driver> Source for Own<DB> {
    async fn run(&self, sql: String) -> sqlx::Result<Vec<Row>> {
        let _room = self.room.acquire().await;
        let idle = self.idle.lock().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => DB::Connection::connect_with(&self.options).await?,
        };
        // What has broken one connection has most likely broken the idle ones too.
        let failed = scopeguard::guard(&self.idle, |idle| idle.lock().clear());
        let rows = DB::run(&mut connection, sql).await?;
        scopeguard::ScopeGuard::into_inner(failed)
            .lock()
            .push(connection);
        Ok(rows)
    }
}

#[async_trait]
impl<DB: Driver> Source for Pool<DB> {
    async fn run(&self, sql: String) -> sqlx::Result<Vec<Row>> {
        let close = |connection: PoolConnection<DB>| drop(connection.detach());
        let mut connection = scopeguard::guard(self.acquire().await?, close);
        let rows = DB::run(&mut connection, sql).await?;
        scopeguard::ScopeGuard::into_inner(connection);
        Ok(rows)
    }
}

/// Gathers what we need of a sqlx database under one name.
#[async_trait]
pub(super) trait Driver: Database {
    async fn run(connection: &mut Self::Connection, sql: String) -> sqlx::Result<Vec<Row>>;
}

#[async_trait]
impl<DB: Database> Driver for DB
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
    usize: ColumnIndex<DB::Row>,
    i64: for<'r> Decode<'r, DB>,
    Vec<u8>: for<'r> Decode<'r, DB>,
{
    async fn run(connection: &mut DB::Connection, sql: String) -> sqlx::Result<Vec<Row>> {
        let rows = connection.fetch_all(AssertSqlSafe(sql)).await?;
        // `pg_notify` and pragmas give rows of one column.
        let claims = rows.iter().filter(|row| row.len() > 1);
        claims.map(Row::decode).collect()
    }
}
