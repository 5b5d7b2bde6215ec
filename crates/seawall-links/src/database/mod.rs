//! One way to talk to PostgreSQL, MySQL and SQLite.

mod backend;
mod settings;
mod sql;

use std::time::Duration;

use seawall::Locks;
use sqlx::{AssertSqlSafe, Executor};

use self::backend::{Backend, with_backend};
pub use self::backend::{Connection, Dialect, Pool, PooledConnection, Transaction};
pub use self::settings::CONNECTIONS_PER_POOL;
use self::settings::{Settings, Workload};
pub use self::sql::{ROWS_PER_STATEMENT, Sql, Value};

/// How long a process that is killed keeps its locks.
const LEASE: Duration = Duration::from_secs(5);

/// A set of tables that only one transaction at a time may write, in the whole fleet. Each set has
/// a table of one row, which the transaction locks before it reads anything.
///
/// A transaction that needs both sets locks them in this order, so that none can deadlock.
#[derive(Clone, Copy)]
pub enum Tables {
    Links,
    Visits,
}

#[derive(Clone)]
pub struct Database {
    pub pool: Pool,
    pub locks: Locks,
    settings: Settings,
}

impl Database {
    /// `may_create` says whether a missing SQLite file is created.
    pub async fn open(url: &str, may_create: bool) -> anyhow::Result<Self> {
        let settings = Settings::parse(url, may_create)?;
        settings.check_connection().await?;
        let locks = Locks::builder().namespace("links").lease(LEASE);
        Ok(Self {
            pool: settings.pool(Workload::General),
            locks: locks.connect(settings.url.as_str()).await?,
            settings,
        })
    }

    pub fn is_sqlite(&self) -> bool {
        matches!(self.pool, Backend::Sqlite(_))
    }

    /// Another pool, for work that must not wait behind the rest.
    pub fn separate_pool(&self) -> Pool {
        self.settings.pool(Workload::General)
    }

    /// The same database, through one connection that is set up for writing many rows.
    pub fn for_bulk(&self) -> Self {
        Self {
            pool: self.settings.pool(Workload::Bulk),
            ..self.clone()
        }
    }

    /// Gives back the disk space that SQLite's log took. If that fails, a later checkpoint does it.
    pub async fn end_bulk(self) {
        if let Backend::Sqlite(pool) = &self.pool {
            let _ = pool.execute("PRAGMA wal_checkpoint(TRUNCATE)").await;
        }
        self.pool.close().await;
    }

    pub async fn connection(&self) -> sqlx::Result<PooledConnection> {
        self.pool.acquire().await
    }

    /// Begins a transaction once every other one that writes these tables has ended. It then sees
    /// all that they wrote, at each database's default isolation level.
    pub async fn begin_writing(&self, tables: &[Tables]) -> sqlx::Result<Transaction> {
        let mut transaction = self.pool.begin().await?;
        if transaction.dialect() == Dialect::Postgres {
            // A process that freezes must not keep the lock.
            let limit = Sql::new("SET LOCAL idle_in_transaction_session_timeout = '30s'");
            limit.run(&mut transaction).await?;
        }
        for tables in tables {
            let lock = Sql::new(match tables {
                Tables::Links => "UPDATE link_state SET turn = turn + 1",
                Tables::Visits => "UPDATE visit_state SET turn = turn + 1",
            });
            lock.run(&mut transaction).await?;
        }
        Ok(transaction)
    }

    /// The name that keeps this database's keys in Redis apart from another's.
    pub async fn namespace(&self) -> sqlx::Result<String> {
        let read = Sql::new("SELECT namespace FROM link_state");
        let (namespace,) = read.one(&mut self.connection().await?).await?;
        Ok(namespace)
    }

    /// Releases the locks, unless the database doesn't answer.
    pub async fn close(&self) {
        let closing = async {
            self.locks.shutdown().await;
            self.pool.close().await;
        };
        let _ = tokio::time::timeout(LEASE, closing).await;
    }
}

/// Runs a statement that changes the schema. Its text must not come from a user.
pub async fn run_ddl(connection: &mut dyn Connection, statement: &str) -> sqlx::Result<()> {
    let statement = AssertSqlSafe(statement);
    with_backend!(connection.raw(), raw => raw.execute(statement).await.map(drop))
}
