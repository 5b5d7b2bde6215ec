//! The outbox's table. Its statements are the same on every database: all that comes from outside
//! is written as hexadecimal digits, so there is nothing to bind or to escape.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sqlx::{AssertSqlSafe, ColumnIndex, Database, Decode, Executor, Pool, Row as _, Type};

use crate::store::Change;
use crate::{Error, process};

const TABLE: &str = "seawall_outbox_v1";
const COLUMNS: &str = "namespace VARCHAR(200) NOT NULL, id VARCHAR(32) NOT NULL, \
    body TEXT NOT NULL, repeat_after_ms BIGINT NOT NULL, due_at_ms BIGINT NOT NULL, \
    PRIMARY KEY (namespace, id)";

/// With one more key of the largest size, the digits of this much still fit MySQL's `TEXT`.
pub(super) const BODY_BYTES: usize = 15 * 1024;
pub(super) const PAGE: usize = 200;

/// A database that can hold the outbox: sqlx's `Postgres`, `MySql`, `Sqlite` or `Any`.
///
/// *Needs the cargo feature `postgres`, `mysql` or `sqlite`.*
pub trait OutboxDatabase: Database {
    #[doc(hidden)]
    fn run(connection: &mut Self::Connection, sql: String)
    -> BoxFuture<'_, sqlx::Result<Vec<Row>>>;
}

impl<DB: Database> OutboxDatabase for DB
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
    for<'r> String: Decode<'r, DB> + Type<DB>,
    for<'r> Vec<u8>: Decode<'r, DB> + Type<DB>,
    for<'r> i64: Decode<'r, DB> + Type<DB>,
    usize: ColumnIndex<DB::Row>,
{
    fn run(connection: &mut DB::Connection, sql: String) -> BoxFuture<'_, sqlx::Result<Vec<Row>>> {
        let decode = |row: &DB::Row| {
            Ok(Row {
                id: row.try_get(0)?,
                // `Any` takes MySQL's `TEXT` for bytes.
                body: (row.try_get(1)).or_else(|_| row.try_get(1).map(String::into_bytes))?,
                repeat_after: Duration::from_millis(row.try_get::<i64, _>(2)?.max(0) as u64),
            })
        };
        let rows = connection.fetch_all(sqlx::raw_sql(AssertSqlSafe(sql)));
        rows.map(move |rows| rows?.iter().map(decode).collect())
            .boxed()
    }
}

#[derive(Debug)]
pub struct Row {
    /// Begins with the time, so that a relay can go on from the last one it has seen.
    pub(super) id: String,
    body: Vec<u8>,
    pub(super) repeat_after: Duration,
}

impl Row {
    pub(super) fn new(change: &Change, repeat_after: Duration) -> Self {
        Self {
            id: format!("{:016x}{}", unix_time().as_micros(), process::random_id()),
            body: hex::encode(change.encode()).into_bytes(),
            repeat_after,
        }
    }

    /// `None` if it is damaged, or from a later version.
    pub(super) fn changes(&self) -> Option<Vec<Change>> {
        hex::decode(&self.id).ok()?;
        Change::decode_all(&hex::decode(&self.body).ok()?)
    }
}

pub(super) async fn insert<DB: OutboxDatabase>(
    connection: &mut DB::Connection,
    namespace: &str,
    rows: &[Row],
) -> Result<(), Error> {
    let namespace = hex::encode(namespace);
    let tuple = |row: &Row| {
        let (body, lag) = (String::from_utf8_lossy(&row.body), millis(row.repeat_after));
        format!("('{namespace}', '{}', '{body}', {lag}, 0)", row.id)
    };
    // Well under any database's limit on a statement.
    for rows in rows.chunks(16) {
        let tuples = rows.iter().map(tuple).collect::<Vec<_>>().join(", ");
        let sql = format!("INSERT INTO {TABLE} VALUES {tuples}");
        DB::run(connection, sql).await.map_err(failed)?;
    }
    Ok(())
}

type Run = Box<dyn Fn(String) -> BoxFuture<'static, sqlx::Result<Vec<Row>>> + Send + Sync>;

/// One namespace's rows.
pub(super) struct Table {
    run: Run,
    ours: String,
}

impl Table {
    pub fn new<DB: OutboxDatabase>(pool: Pool<DB>, namespace: &str) -> Self {
        let run: Run = Box::new(move |sql| run_on(pool.clone(), sql).boxed());
        let ours = format!("namespace = '{}'", hex::encode(namespace));
        Self { run, ours }
    }

    /// Needs no right to create tables once this one exists.
    pub async fn create(&self) -> Result<(), Error> {
        let probe = || (self.run)(format!("SELECT id FROM {TABLE} WHERE 1 = 0"));
        if probe().await.is_ok() {
            return Ok(());
        }
        match (self.run)(format!("CREATE TABLE IF NOT EXISTS {TABLE} ({COLUMNS})")).await {
            // PostgreSQL fails all but one of the processes that create it at the same time.
            Err(cause) if probe().await.is_err() => Err(failed(cause)),
            _ => Ok(()),
        }
    }

    pub async fn due_after(&self, id: &str) -> Result<Vec<Row>, Error> {
        let (ours, now) = (&self.ours, millis(unix_time()));
        let id = id.replace(|c: char| !c.is_ascii_alphanumeric(), "z");
        let sql = format!(
            "SELECT id, body, repeat_after_ms FROM {TABLE} \
             WHERE {ours} AND id > '{id}' AND due_at_ms <= {now} ORDER BY id LIMIT {PAGE}"
        );
        (self.run)(sql).await.map_err(failed)
    }

    /// Deletes rows that have been sent. One that is to be repeated stays until that is due.
    pub async fn settle(&self, rows: &[Row]) -> Result<(), Error> {
        let (ours, now) = (&self.ours, millis(unix_time()));
        let repeat = format!(
            "UPDATE {TABLE} SET due_at_ms = {now} + repeat_after_ms, repeat_after_ms = 0 \
             WHERE repeat_after_ms > 0"
        );
        let delete = format!("DELETE FROM {TABLE} WHERE repeat_after_ms = 0");
        // A statement a row: given a list, MySQL scans, and waits for rows not yet committed.
        let statement = |row: &&Row| {
            let is_last = row.repeat_after.is_zero();
            let action = if is_last { &delete } else { &repeat };
            format!("{action} AND {ours} AND id = '{}'", row.id)
        };
        // In one order everywhere, so that two processes cannot deadlock.
        let mut rows: Vec<&Row> = rows.iter().collect();
        rows.sort_by_key(|row| &row.id);
        for rows in rows.chunks(PAGE) {
            let statements: Vec<String> = rows.iter().map(statement).collect();
            (self.run)(statements.join(";")).await.map_err(failed)?;
        }
        Ok(())
    }
}

/// Several statements share one transaction, and so one write to the disk.
async fn run_on<DB: OutboxDatabase>(pool: Pool<DB>, sql: String) -> sqlx::Result<Vec<Row>> {
    if !sql.contains(';') {
        return DB::run(&mut *pool.acquire().await?, sql).await;
    }
    let mut transaction = pool.begin().await?;
    let rows = DB::run(&mut *transaction, sql).await?;
    transaction.commit().await?;
    Ok(rows)
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Rounded up, and small enough that two of them add up to a `BIGINT`.
fn millis(span: Duration) -> u128 {
    span.as_micros().div_ceil(1000).min(1 << 60)
}

fn failed(cause: sqlx::Error) -> Error {
    Error::Outbox(Arc::new(cause))
}
