use std::time::Duration;

use seawall::BoxError;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a follower did not start, or has not caught up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A rule or the database's URL is not understood, or names something that cannot be followed.
    #[error("{0}")]
    Invalid(String),

    /// The database is not set up for following.
    #[error("{problem}. To mend it: {remedy}")]
    Setup {
        /// What is wrong.
        problem: String,
        /// The statement or the step that mends it.
        remedy: String,
    },

    /// The database could not be reached, or a statement failed.
    #[error("the database failed: {0}")]
    Database(BoxError),

    /// No follower confirmed the commits in time. They are still invalidated once one can.
    #[error("no follower caught up within {waited:?}: {reason}")]
    NotCaughtUp {
        /// How long the call waited.
        waited: Duration,
        /// What it was waiting for.
        reason: String,
    },

    /// Seawall has been shut down, or Redis is away.
    #[error(transparent)]
    Seawall(#[from] seawall::Error),
}

impl Error {
    pub(crate) fn setup(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Setup {
            problem: problem.into(),
            remedy: remedy.into(),
        }
    }

    pub(crate) fn database(cause: impl Into<BoxError>) -> Self {
        Self::Database(cause.into())
    }

    pub(crate) fn bad_url(cause: impl std::fmt::Display) -> Self {
        Self::Invalid(format!("bad URL of the database: {cause}"))
    }

    pub(crate) fn unknown_table(table: &str) -> Self {
        Self::Invalid(format!(
            "the database has no table {table:?}, or this user may not see it"
        ))
    }
}

impl From<std::io::Error> for Error {
    fn from(cause: std::io::Error) -> Self {
        Self::database(cause)
    }
}

#[cfg(any(feature = "postgres", feature = "sqlite"))]
impl From<sqlx::Error> for Error {
    fn from(cause: sqlx::Error) -> Self {
        Self::database(cause)
    }
}

#[cfg(feature = "mysql")]
impl From<mysql_async::Error> for Error {
    fn from(cause: mysql_async::Error) -> Self {
        Self::database(cause)
    }
}
