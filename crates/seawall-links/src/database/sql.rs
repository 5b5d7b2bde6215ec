use std::fmt::Write;

use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, Arguments, AssertSqlSafe, Encode, FromRow, Type};

use super::Dialect;

/// The length of a full list of values, far below each database's limit on parameters.
pub const ROWS_A_STATEMENT: usize = 500;

/// A statement with `?` for each value. Its text is made of literals only.
#[must_use]
pub struct Sql {
    text: String,
    arguments: AnyArguments,
    /// Lists of odd lengths would fill each connection with large prepared statements.
    recurs: bool,
}

pub trait Value<'v>: Encode<'v, Any> + Type<Any> {}
impl<'v, T: Encode<'v, Any> + Type<Any>> Value<'v> for T {}

pub trait Row: for<'r> FromRow<'r, AnyRow> {}
impl<T: for<'r> FromRow<'r, AnyRow>> Row for T {}

impl Sql {
    pub fn new(text: &'static str) -> Self {
        Self {
            text: text.into(),
            arguments: AnyArguments::default(),
            recurs: true,
        }
    }

    pub fn push(mut self, text: &'static str) -> Self {
        self.text.push_str(text);
        self
    }

    pub fn bind<'v>(mut self, value: impl Value<'v>) -> Self {
        let added = self.arguments.add(value);
        added.expect("numbers, text and bytes always encode");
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
        self.recurs &= count <= 2 || count == ROWS_A_STATEMENT;
        self
    }

    /// Adds `IN (...)`. There must be at least one value.
    pub fn among<'v>(self, values: impl IntoIterator<Item: Value<'v>>) -> Self {
        self.push(" IN (").each(values, "?", Self::bind).push(")")
    }

    /// Returns the number of rows touched.
    pub async fn run(self, connection: &mut AnyConnection) -> sqlx::Result<u64> {
        let done = self.query(connection).execute(connection).await?;
        Ok(done.rows_affected())
    }

    pub async fn all<T: Row>(self, connection: &mut AnyConnection) -> sqlx::Result<Vec<T>> {
        let rows = self.query(connection).fetch_all(connection).await?;
        rows.iter().map(T::from_row).collect()
    }

    pub async fn first<T: Row>(self, connection: &mut AnyConnection) -> sqlx::Result<Option<T>> {
        Ok(self.all(connection).await?.into_iter().next())
    }

    pub async fn one<T: Row>(self, connection: &mut AnyConnection) -> sqlx::Result<T> {
        let row = self.first(connection).await?;
        row.ok_or(sqlx::Error::RowNotFound)
    }

    fn query(self, connection: &AnyConnection) -> Query<'static, Any, AnyArguments> {
        let text = match Dialect::of(connection) {
            Dialect::Postgres => number_parameters(&self.text),
            _ => self.text,
        };
        sqlx::query_with(AssertSqlSafe(text), self.arguments).persistent(self.recurs)
    }
}

fn number_parameters(text: &str) -> String {
    let mut parts = text.split('?');
    let mut numbered = String::from(parts.next().unwrap_or_default());
    for (number, part) in (1..).zip(parts) {
        let _ = write!(numbered, "${number}{part}");
    }
    numbered
}
