use seawall::LockError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0} is taken")]
    Taken(String),
    /// The slug is taken, by a link with the same target.
    #[error("{0} is taken")]
    Repeated(String),
    #[error("there is no such {0}")]
    NotFound(&'static str),
    #[error("the database failed")]
    Database(#[from] sqlx::Error),
    #[error("a lock in the database is not available")]
    Lock(#[from] LockError),
    #[error("the cache failed")]
    Cache(#[from] seawall::Error),
}

impl Error {
    /// Whether the input is at fault, so that the rest of a batch can go on.
    pub fn is_refusal(&self) -> bool {
        !matches!(self, Self::Database(_) | Self::Lock(_) | Self::Cache(_))
    }
}

/// Returns [`Error::Invalid`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::invalid!($($message)+));
        }
    };
}

macro_rules! invalid {
    ($($message:tt)+) => {
        $crate::error::Error::Invalid(format!($($message)+))
    };
}

pub(crate) use {invalid, require};

/// An error and its causes on one line, for the log.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    let mut messages: Vec<String> = causes.map(ToString::to_string).collect();
    // Some errors repeat their cause.
    messages.dedup_by(|cause, error| error.ends_with(&**cause));
    messages.join(": ")
}
