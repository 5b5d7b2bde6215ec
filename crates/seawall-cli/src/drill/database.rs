//! A worker's access to the table. Queries are counted here, below whichever cache made them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{Stream, TryStreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sqlx::any::{AnyPoolOptions, AnyRow};
use sqlx::{AnyPool, AssertSqlSafe, Executor, Row};
use tokio::sync::RwLock;
use tokio::time::sleep;

use super::history::{Query, now};
use super::table::Location;

/// The connections of all workers together.
pub const CONNECTIONS: u32 = 32;
/// A lookup by primary key is too cheap to be worth caching. So under attack, each query keeps
/// its connection for this much longer, as the joins behind a real page would.
pub const QUERY_COST: Duration = Duration::from_millis(20);
/// Added for each key of a query, so that a batch is not free.
pub const KEY_COST: Duration = Duration::from_micros(100);
/// A query that waits this long for a connection fails.
pub const CONNECTION_WAIT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub struct Product {
    pub id: u64,
    pub name: String,
    pub version: u64,
}

pub struct Database {
    pool: AnyPool,
    table: String,
    under_attack: AtomicBool,
    queries: Mutex<Vec<Query>>,
    /// Each running query holds the read side, so that `close` can wait for them all.
    running: RwLock<()>,
}

impl Database {
    /// Opens every connection now, so that no attack pays for it.
    pub async fn connect(table: &Location, connections: u32) -> sqlx::Result<Arc<Self>> {
        sqlx::any::install_default_drivers();
        let pool = AnyPoolOptions::new()
            .max_connections(connections)
            .test_before_acquire(false)
            .connect_lazy(&table.url)?;
        try_join_all((0..connections).map(|_| pool.acquire())).await?;
        Ok(Arc::new(Self {
            pool,
            table: table.name.clone(),
            under_attack: AtomicBool::new(false),
            queries: Mutex::default(),
            running: RwLock::default(),
        }))
    }

    pub fn begin_attack(&self) {
        self.under_attack.store(true, Relaxed);
    }

    pub async fn find(&self, ids: &[u64]) -> sqlx::Result<Vec<Product>> {
        let _running = self.running.read().await;
        let under_attack = self.under_attack.load(Relaxed);
        let _guard = QueryGuard::begin(self, ids.len(), under_attack);
        let list = ids
            .iter()
            .map(u64::to_string)
            .collect::<Vec<_>>()
            .join(", ");
        let sql = format!(
            "SELECT id, name, version FROM {} WHERE id IN ({list})",
            self.table
        );
        if !under_attack {
            return self
                .pool
                .fetch_all(AssertSqlSafe(sql))
                .await?
                .iter()
                .map(product)
                .collect();
        }
        let connection = tokio::time::timeout(CONNECTION_WAIT, self.pool.acquire()).await;
        let mut connection = connection.unwrap_or(Err(sqlx::Error::PoolTimedOut))?;
        let rows = connection.fetch_all(AssertSqlSafe(sql)).await?;
        sleep(QUERY_COST + KEY_COST * ids.len() as u32).await;
        rows.iter().map(product).collect()
    }

    /// Every id, for a gate.
    pub fn scan(&self) -> impl Stream<Item = sqlx::Result<u64>> + use<> {
        let rows = self
            .pool
            .fetch(AssertSqlSafe(format!("SELECT id FROM {}", self.table)));
        rows.and_then(async |row| number(&row, "id"))
    }

    pub async fn update(&self, id: u64, version: u64) -> sqlx::Result<()> {
        let sql = format!(
            "UPDATE {} SET version = {version} WHERE id = {id}",
            self.table
        );
        self.execute(sql).await
    }

    pub async fn execute(&self, sql: String) -> sqlx::Result<()> {
        self.pool.execute(AssertSqlSafe(sql)).await.map(drop)
    }

    /// Waits for the queries that are running, and returns all that were made.
    pub async fn close(&self) -> Vec<Query> {
        let _alone = self.running.write().await;
        self.pool.close().await;
        std::mem::take(&mut self.queries.lock())
    }
}

/// Records a query however it ends, even if its caller gives up on it.
struct QueryGuard<'a>(&'a Database, Query);

impl<'a> QueryGuard<'a> {
    fn begin(database: &'a Database, keys: usize, under_attack: bool) -> Self {
        let query = Query {
            span: now()..0,
            keys,
            under_attack,
        };
        Self(database, query)
    }
}

impl Drop for QueryGuard<'_> {
    fn drop(&mut self) {
        self.1.span.end = now();
        self.0.queries.lock().push(self.1.clone());
    }
}

fn product(row: &AnyRow) -> sqlx::Result<Product> {
    Ok(Product {
        id: number(row, "id")?,
        name: row.try_get("name")?,
        version: number(row, "version")?,
    })
}

fn number(row: &AnyRow, column: &str) -> sqlx::Result<u64> {
    row.try_get(column).map(i64::cast_unsigned)
}
