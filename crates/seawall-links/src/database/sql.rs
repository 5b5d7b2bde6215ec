//! Statements that read the same on every database.

use std::fmt::Write;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use sqlx::mysql::MySqlRow;
use sqlx::postgres::PgRow;
use sqlx::query::Query;
use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, Encode, Executor, FromRow, RawSql, Type};

use super::Connection;
use super::backend::{Backend, with_backend};

/// The most rows or values in one statement. It is far below each database's limit on parameters.
pub const ROWS_PER_STATEMENT: usize = 500;

/// A statement with `?` for each value. Its text is made only of literals in the source code.
/// MySQL and SQLite get the values as parameters, and PostgreSQL gets them as escaped literals.
#[must_use]
pub struct Sql {
    text: String,
    values: Vec<Value>,
    /// Whether the connection should keep the prepared statement. Keeping lists of every length
    /// would fill it with large statements that are never used again.
    is_reusable: bool,
}

pub enum Value {
    Integer(Option<i64>),
    Text(String),
    Bytes(Vec<u8>),
}

/// What a result's row can be read as: a tuple of `i64`, `String`, `Vec<u8>` and options of them.
pub trait Row:
    for<'r> FromRow<'r, PgRow> + for<'r> FromRow<'r, MySqlRow> + for<'r> FromRow<'r, SqliteRow>
{
}

impl<T> Row for T where
    T: for<'r> FromRow<'r, PgRow> + for<'r> FromRow<'r, MySqlRow> + for<'r> FromRow<'r, SqliteRow>
{
}

type Rows = Backend<Vec<PgRow>, Vec<MySqlRow>, Vec<SqliteRow>>;

impl Sql {
    pub fn new(text: &'static str) -> Self {
        Self {
            text: text.into(),
            values: Vec::new(),
            is_reusable: true,
        }
    }

    pub fn push(mut self, text: &'static str) -> Self {
        self.text.push_str(text);
        self
    }

    pub fn bind(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self
    }

    /// Adds `pattern` for each item, with commas between, and lets `bind` supply its values.
    pub fn each<T>(
        mut self,
        items: impl IntoIterator<Item = T>,
        pattern: &'static str,
        mut bind: impl FnMut(Self, T) -> Self,
    ) -> Self {
        let mut count = 0;
        for item in items {
            let comma = if count > 0 { "," } else { "" };
            self = bind(self.push(comma).push(pattern), item);
            count += 1;
        }
        self.is_reusable &= count <= 2 || count == ROWS_PER_STATEMENT;
        self
    }

    /// Adds `IN (...)`. There must be at least one value.
    pub fn among(self, values: impl IntoIterator<Item: Into<Value>>) -> Self {
        self.push(" IN (").each(values, "?", Self::bind).push(")")
    }

    /// Returns the number of rows that the statement matched.
    pub async fn run(self, connection: &mut dyn Connection) -> sqlx::Result<u64> {
        Ok(match connection.raw() {
            Backend::Postgres(raw) => raw.execute(self.inlined()).await?.rows_affected(),
            Backend::MySql(raw) => raw.execute(self.prepared()).await?.rows_affected(),
            Backend::Sqlite(raw) => raw.execute(self.prepared()).await?.rows_affected(),
        })
    }

    pub async fn all<T: Row>(self, connection: &mut dyn Connection) -> sqlx::Result<Vec<T>> {
        with_backend!(self.fetch(connection).await?, rows => rows.iter().map(T::from_row).collect())
    }

    /// As [`all`](Self::all), for work that may take a millisecond longer if that saves processor
    /// time. sqlx hands over SQLite's rows from another thread, and wakes the reader for each one.
    /// On a busy core those switches of thread cost more than the query. So this asks for no
    /// wake-up, and collects the rows once a millisecond.
    pub async fn all_in_background<T: Row>(
        self,
        connection: &mut dyn Connection,
    ) -> sqlx::Result<Vec<T>> {
        let mut rows = pin!(self.all(connection));
        loop {
            if let Poll::Ready(rows) = rows.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                return rows;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    pub async fn first<T: Row>(self, connection: &mut dyn Connection) -> sqlx::Result<Option<T>> {
        Ok(self.all(connection).await?.into_iter().next())
    }

    pub async fn one<T: Row>(self, connection: &mut dyn Connection) -> sqlx::Result<T> {
        let row = self.first(connection).await?;
        row.ok_or(sqlx::Error::RowNotFound)
    }

    async fn fetch(self, connection: &mut dyn Connection) -> sqlx::Result<Rows> {
        Ok(match connection.raw() {
            Backend::Postgres(raw) => Backend::Postgres(raw.fetch_all(self.inlined()).await?),
            Backend::MySql(raw) => Backend::MySql(raw.fetch_all(self.prepared()).await?),
            Backend::Sqlite(raw) => Backend::Sqlite(raw.fetch_all(self.prepared()).await?),
        })
    }

    fn prepared<DB>(self) -> Query<'static, DB, DB::Arguments>
    where
        DB: sqlx::Database + sqlx::database::HasStatementCache,
        Option<i64>: for<'v> Encode<'v, DB> + Type<DB>,
        String: for<'v> Encode<'v, DB> + Type<DB>,
        Vec<u8>: for<'v> Encode<'v, DB> + Type<DB>,
    {
        let query = sqlx::query(AssertSqlSafe(self.text)).persistent(self.is_reusable);
        (self.values.into_iter()).fold(query, |query, value| match value {
            Value::Integer(integer) => query.bind(integer),
            Value::Text(text) => query.bind(text),
            Value::Bytes(bytes) => query.bind(bytes),
        })
    }

    /// The statement with its values written out as PostgreSQL literals. A pooler in transaction
    /// mode may run a prepared statement on a server connection that never prepared it.
    fn inlined(self) -> RawSql {
        let mut parts = self.text.split('?');
        let mut text = String::from(parts.next().unwrap_or_default());
        for (value, part) in self.values.iter().zip(parts) {
            write_literal(&mut text, value).expect("writing to a string cannot fail");
            text.push_str(part);
        }
        sqlx::raw_sql(AssertSqlSafe(text))
    }
}

/// Quotes text as PostgreSQL's own `quote_literal` does. An `E'…'` string means the same under
/// every setting of the server, and sqlx always speaks UTF-8.
fn write_literal(output: &mut String, value: &Value) -> std::fmt::Result {
    match value {
        Value::Integer(None) => write!(output, "NULL"),
        Value::Integer(Some(integer)) => write!(output, "({integer})"),
        Value::Text(text) => write!(
            output,
            "E'{}'",
            text.replace('\\', r"\\").replace('\'', "''")
        ),
        Value::Bytes(bytes) => write!(output, "decode('{}', 'hex')", hex::encode(bytes)),
    }
}

impl From<i64> for Value {
    fn from(integer: i64) -> Self {
        Self::Integer(Some(integer))
    }
}

impl From<Option<i64>> for Value {
    fn from(integer: Option<i64>) -> Self {
        Self::Integer(integer)
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes)
    }
}

impl<T: Clone + Into<Value>> From<&T> for Value {
    fn from(value: &T) -> Self {
        value.clone().into()
    }
}
