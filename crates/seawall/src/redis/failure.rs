use std::sync::Arc;
use std::time::Duration;

use redis::{ErrorKind, RedisError};

/// Why a call to Redis gave no result.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The call was not sent.
    #[error("no connection to Redis: {0}")]
    Down(Arc<Failure>),

    /// The outcome is unknown.
    #[error("Redis did not answer within {0:?}")]
    TimedOut(Duration),

    /// The outcome is unknown.
    #[error("{0}")]
    Broken(RedisError),

    /// The server answered with an error, or with something unexpected.
    #[error("{0}")]
    Refused(RedisError),
}

impl Failure {
    /// A failure for a connection that cannot be made or used, although its socket works.
    pub(super) fn broken(reason: impl Into<String>) -> Self {
        Self::Broken(std::io::Error::other(reason.into()).into())
    }

    /// Whether the server is expected to take the same call soon.
    pub(crate) fn is_transient(&self) -> bool {
        const CODES: [&str; 8] = [
            "ASK",
            "BUSY",
            "CLUSTERDOWN",
            "LOADING",
            "MOVED",
            "NOREPLICAS",
            "READONLY",
            "TRYAGAIN",
        ];
        self.code().is_some_and(|code| CODES.contains(&code))
    }

    /// The first word of the server's error, such as `OOM` or `NOSCRIPT`.
    pub(crate) fn code(&self) -> Option<&str> {
        match self {
            Self::Refused(error) => error.code(),
            _ => None,
        }
    }

    pub(super) fn is_about_credentials(&self) -> bool {
        let (Self::Broken(error) | Self::Refused(error)) = self else {
            return false;
        };
        error.kind() == ErrorKind::AuthenticationFailed
            || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"))
    }
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        if error.is_io_error() {
            Self::Broken(error)
        } else {
            Self::Refused(error)
        }
    }
}
