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

    /// The server is of a kind on which Seawall cannot keep its promises.
    #[error("{0}")]
    Unsupported(String),
}

impl Failure {
    /// A failure for a connection that cannot be made or used, although its socket works.
    pub(crate) fn broken(reason: impl Into<String>) -> Self {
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

    /// Whether a cluster wants the call sent again, to another node or once its slot has moved.
    pub(super) fn is_redirect(&self) -> bool {
        matches!(self.code(), Some("MOVED" | "ASK" | "TRYAGAIN"))
    }

    /// The first word of the server's error, such as `OOM` or `NOSCRIPT`.
    pub(crate) fn code(&self) -> Option<&str> {
        let Self::Refused(error) = self else {
            return None;
        };
        error
            .detail()
            .and_then(code_in_script_error)
            .or(error.code())
    }

    /// Whether the call's keys had to share a slot. Proxies word this in several ways.
    pub(super) fn is_cross_slot(&self) -> bool {
        self.code().is_some_and(|code| {
            code == "CROSSSLOT" || code == "ERR" && self.to_string().contains("same slot")
        })
    }

    pub(super) fn is_about_credentials(&self) -> bool {
        let (Self::Broken(error) | Self::Refused(error)) = self else {
            return false;
        };
        error.kind() == ErrorKind::AuthenticationFailed
            || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"))
    }
}

/// Redis 6 wraps the error of a script's command in its own, as in
/// `ERR Error running script (call to f_…): @user_script:9: @user_script: 9: -READONLY You can't…`.
fn code_in_script_error(detail: &str) -> Option<&str> {
    let (_, after_place) = detail.rsplit_once("@user_script:")?;
    let (_, inner) = after_place.split_once(": ")?;
    let code = inner.trim_start_matches('-').split(' ').next()?;
    (code.len() > 1 && code.bytes().all(|byte| byte.is_ascii_uppercase())).then_some(code)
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
