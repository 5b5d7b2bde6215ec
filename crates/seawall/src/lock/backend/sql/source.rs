//! Where connections come from: the caller's pool, or a few of our own.
//!
//! A connection whose call failed or was cancelled is closed, which ends its transaction.

use async_trait::async_trait;
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use sqlx::any::AnyQueryResult;
use sqlx::pool::PoolConnection;
use sqlx::{
    AssertSqlSafe, Column, ColumnIndex, Connection, Database, Decode, Either, Executor, Pool,
    Row as _,
};
use tokio::sync::Semaphore;

use super::row::Row;
use crate::lock::backend::PeriodState;

/// Enough for two batches, the renewer and the poller.
const OWN_CONNECTIONS: usize = 4;

/// One or more statements to send in one message.
pub(super) struct Call<'a> {
    pub sql: String,
    /// A statement that must have run on the connection before. All calls of a source have the same.
    pub preparation: Option<&'a str>,
}

impl From<String> for Call<'_> {
    fn from(sql: String) -> Self {
        Self {
            sql,
            preparation: None,
        }
    }
}

/// What the statements of a call have selected and changed.
#[derive(Default)]
pub(super) struct Output {
    pub claims: Vec<Row>,
    pub period: Option<PeriodState>,
    pub grant: Option<u64>,
    pub rows_changed: u64,
}

#[async_trait]
pub(super) trait Source: Send + Sync {
    async fn run(&self, call: Call<'_>) -> sqlx::Result<Output>;

    /// A source for the same database that shares no connection with this one.
    fn separate(&self) -> Box<dyn Source>;

    /// Whether calls may have a `preparation`. Nothing is left behind on the application's connections.
    fn can_prepare(&self) -> bool {
        false
    }
}

/// This is not a sqlx pool, because that pings a connection after every use, without a time limit.
pub(super) struct OwnConnections<DB: Database> {
    options: <DB::Connection as Connection>::Options,
    /// Each with whether it has been prepared.
    idle: Mutex<Vec<(DB::Connection, bool)>>,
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
    async fn run(&self, call: Call<'_>) -> sqlx::Result<Output> {
        let _permit = self.permits.acquire().await;
        let idle = self.idle.lock().pop();
        let (mut connection, is_prepared) = match idle {
            Some(idle) => idle,
            None => (DB::Connection::connect_with(&self.options).await?, false),
        };
        let sql = match call.preparation {
            Some(preparation) if !is_prepared => format!("{preparation}; {}", call.sql),
            _ => call.sql,
        };
        // What has broken one connection has most likely broken the idle ones too.
        let failed = scopeguard::guard(&self.idle, |idle| idle.lock().clear());
        let output = DB::run(&mut connection, sql).await?;
        scopeguard::ScopeGuard::into_inner(failed)
            .lock()
            .push((connection, is_prepared || call.preparation.is_some()));
        Ok(output)
    }

    fn separate(&self) -> Box<dyn Source> {
        Box::new(Self::new(self.options.clone()))
    }

    fn can_prepare(&self) -> bool {
        true
    }
}

#[async_trait]
impl<DB: Driver> Source for Pool<DB> {
    async fn run(&self, call: Call<'_>) -> sqlx::Result<Output> {
        let close = |connection: PoolConnection<DB>| drop(connection.detach());
        let mut connection = scopeguard::guard(self.acquire().await?, close);
        let output = DB::run(&mut connection, call.sql).await?;
        scopeguard::ScopeGuard::into_inner(connection);
        Ok(output)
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
    async fn run(connection: &mut Self::Connection, sql: String) -> sqlx::Result<Output>;
}

#[async_trait]
impl<DB: Database> Driver for DB
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
    DB::QueryResult: Into<AnyQueryResult>,
    usize: ColumnIndex<DB::Row>,
    i64: for<'r> Decode<'r, DB>,
    Vec<u8>: for<'r> Decode<'r, DB>,
{
    async fn run(connection: &mut DB::Connection, sql: String) -> sqlx::Result<Output> {
        let mut results = connection.fetch_many(AssertSqlSafe(sql));
        let mut output = Output::default();
        while let Some(result) = results.try_next().await? {
            let row = match result {
                Either::Left(done) => {
                    output.rows_changed += done.into().rows_affected();
                    continue;
                }
                Either::Right(row) => row,
            };
            let number = |column: usize| {
                row.try_get_unchecked::<i64, _>(column)
                    .map(i64::cast_unsigned)
            };
            // The name of its first column tells what a row is.
            match row.columns().first().map(Column::name) {
                Some("name") => output.claims.push(Row::decode(&row)?),
                Some("granted") => output.grant = Some(number(0)?),
                Some("now_micros") => {
                    output.period = Some(PeriodState {
                        now_ms: number(0)? / 1000,
                        used_until_ms: number(1)? / 1000,
                    });
                }
                _ => {}
            }
        }
        Ok(output)
    }
}
