//! What every kind of database gives a follower.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::column::ColumnTypes;
use crate::error::{Error, Result};
use crate::feed::Feed;
use crate::rule::Rule;

/// How long the database may take to answer before its connection counts as lost.
pub(crate) const ANSWER_LIMIT: Duration = Duration::from_secs(30);

/// The rules of one follower.
pub(crate) struct Mapping {
    pub rules: Vec<Rule>,
    /// The id of each.
    pub ids: Vec<String>,
    /// Whether to read what triggers write even if the database has a log.
    pub uses_triggers: bool,
}

/// A place in a database's log.
#[derive(Clone, Debug)]
pub(crate) struct Head {
    pub history: String,
    pub position: u64,
}

#[async_trait]
pub(crate) trait Source: Send + Sync {
    /// Names the database for people. It holds no password.
    fn name(&self) -> String;

    /// Names the log. It changes whenever commits may have been lost, as in a failover.
    async fn history(&self) -> Result<String>;

    /// A position that is past every commit that ended before this call.
    async fn head(&self) -> Result<Head>;

    /// Checks that the mapping can be followed, and sets up what that needs.
    async fn prepare(&self, mapping: &Mapping) -> Result<ColumnTypes>;

    /// Reads the log until the connection fails. Dropping the future closes the connection.
    async fn follow(&self, mapping: &Mapping, feed: &Feed) -> Result<Infallible>;

    /// The statements that install the mapping's triggers.
    async fn trigger_sql(&self, mapping: &Mapping) -> Result<String>;
}

/// Makes no connection yet.
pub(crate) fn open(url: &str) -> Result<Arc<dyn Source>> {
    let scheme = url.split_once(':').map_or("", |(scheme, _)| scheme);
    match scheme {
        #[cfg(feature = "postgres")]
        "postgres" | "postgresql" => Ok(Arc::new(crate::postgres::Postgres::new(url)?)),
        #[cfg(feature = "mysql")]
        "mysql" | "mariadb" => Ok(Arc::new(crate::mysql::MySql::new(url)?)),
        #[cfg(feature = "sqlite")]
        "sqlite" => Ok(Arc::new(crate::sqlite::Sqlite::new(url)?)),
        _ => Err(Error::Invalid(
            "the database's URL must begin with postgres://, mysql:// or sqlite:, and the cargo \
             feature of that name must be on"
                .into(),
        )),
    }
}

/// Fails a call that the database leaves unanswered.
pub(crate) async fn in_time<T, E: Into<Error>>(
    call: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    match tokio::time::timeout(ANSWER_LIMIT, call).await {
        Ok(outcome) => outcome.map_err(Into::into),
        Err(_) => Err(Error::database(format!("no answer for {ANSWER_LIMIT:?}"))),
    }
}

/// A name in double quotes, as PostgreSQL and SQLite take it.
pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
