//! Where connections come from: the caller's pool, or a few of our own.
//!
//! A connection whose call failed or was cancelled is closed, which ends its transaction.

use async_trait::async_trait;
use parking_lot::Mutex;
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, ColumnIndex, Connection, Database, Decode, Executor, Pool, Row as _};
use tokio::sync::Semaphore;

use super::row::Row;
use crate::lock::backend::PeriodState;

/// Enough for two batches, the renewer and the poller.
const OWN_CONNECTIONS: usize = 4;

/// The rows that some statements have selected.
#[derive(Default)]
pub(super) struct Selected {
    pub claims: Vec<Row>,
    pub period: Option<PeriodState>,
}

#[async_trait]
pub(super) trait Source: Send + Sync {
    /// Runs one or more statements.
    async fn run(&self, sql: String) -> sqlx::Result<Selected>;

    /// A source for the same database that shares no connection with this one.
    fn separate(&self) -> Box<dyn Source>;
}

/// This is not a sqlx pool, because that pings a connection after every use, without a time limit.
pub(super) struct OwnConnections<DB: Database> {
    options: <DB::Connection as Connection>::Options,
    idle: Mutex<Vec<DB::Connection>>,
    permits: Semaphore,
}

impl<DB: Database> OwnConnections<DB> {
    pub fn new(options: <DB::Connection as Connection>::Options) -> Self {
        Self {
            options: sqlx::ConnectOptions::disable_statement_logging(options),
            idle: Mutex::default(),
            permits: Semaphore::new(OWN_CONNECTIONS),
        }
    }
}

#[async_trait]
impl<DB: Driver> Source for OwnConnections<DB> {
    async fn run(&self, sql: String) -> sqlx::Result<Selected> {
        let _permit = self.permits.acquire().await;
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

    fn separate(&self) -> Box<dyn Source> {
        Box::new(Self::new(self.options.clone()))
    }
}

#[async_trait]
impl<DB: Driver> Source for Pool<DB> {
    async fn run(&self, sql: String) -> sqlx::Result<Selected> {
        let close = |connection: PoolConnection<DB>| drop(connection.detach());
        let mut connection = scopeguard::guard(self.acquire().await?, close);
        let rows = DB::run(&mut connection, sql).await?;
        scopeguard::ScopeGuard::into_inner(connection);
        Ok(rows)
    }

    /// The pool's options are kept, since its `after_connect` may choose the schema.
    fn separate(&self) -> Box<dyn Source> {
        let options = self.options().clone().min_connections(0).max_connections(1);
        Box::new(options.connect_lazy_with((*self.connect_options()).clone()))
    }
}

/// Collects the trait bounds that a sqlx database must meet.
#[async_trait]
pub(super) trait Driver: Database {
    async fn run(connection: &mut Self::Connection, sql: String) -> sqlx::Result<Selected>;
}

#[async_trait]
impl<DB: Database> Driver for DB
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
    usize: ColumnIndex<DB::Row>,
    i64: for<'r> Decode<'r, DB>,
    Vec<u8>: for<'r> Decode<'r, DB>,
{
    async fn run(connection: &mut DB::Connection, sql: String) -> sqlx::Result<Selected> {
        let rows = connection.fetch_all(AssertSqlSafe(sql)).await?;
        let mut selected = Selected::default();
        for row in &rows {
            match row.len() {
                // `pg_notify` and pragmas give rows of one column.
                1 => {}
                2 => {
                    let time = |column: usize| row.try_get_unchecked::<i64, _>(column);
                    selected.period = Some(PeriodState {
                        now_ms: time(0)? as u64 / 1000,
                        used_until_ms: time(1)? as u64 / 1000,
                    });
                }
                _ => selected.claims.push(Row::decode(row)?),
            }
        }
        Ok(selected)
    }
}
