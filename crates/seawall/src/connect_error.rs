use std::error::Error as StdError;
use std::fmt;

use crate::BoxError;
use crate::error::unprinted_source;

/// Why connecting failed. Neither its message nor its `Debug` form shows a password.
///
/// The message includes that of the cause, and [`source`](StdError::source) gives only what lies
/// beyond it, so a printed chain says nothing twice.
#[derive(Debug)]
#[non_exhaustive]
pub enum ConnectError {
    /// The URL is malformed, or names something that this build cannot connect to.
    BadUrl {
        /// What is wrong with it.
        reason: String,
    },

    /// A setting of the builder is out of range.
    BadSetting {
        /// The builder method that takes it.
        name: &'static str,
        /// What is wrong with it.
        reason: String,
    },

    /// The server did not accept the user name or the password, or wants one.
    Credentials {
        /// The URL, without its password.
        server: String,
    },

    /// The server is not there, did not answer in time, or turned the connection down.
    Unreachable {
        /// The URL, without its password.
        server: String,
        /// What went wrong.
        source: BoxError,
    },

    /// The server is there, but works in a way that Seawall cannot use.
    Unsupported {
        /// The URL, without its password.
        server: String,
        /// What it does differently.
        reason: String,
    },

    /// The server is there, but locks on it would not be safe or cannot be set up.
    Unfit {
        /// The URL, without its password.
        server: String,
        /// What stands in the way.
        source: crate::LockError,
    },
}

impl ConnectError {
    pub(crate) fn bad_setting(name: &'static str, reason: &str) -> Self {
        let reason = reason.to_owned();
        Self::BadSetting { name, reason }
    }

    pub(crate) fn bad_url(reason: impl Into<String>) -> Self {
        Self::BadUrl {
            reason: reason.into(),
        }
    }
}

impl fmt::Display for ConnectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadUrl { reason } => write!(f, "bad URL: {reason}"),
            Self::BadSetting { name, reason } => write!(f, "bad setting `{name}`: {reason}"),
            Self::Credentials { server } => write!(f, "{server} refused the user name or password"),
            Self::Unreachable { server, source } => {
                write!(f, "cannot connect to {server}: {source}")
            }
            Self::Unsupported { server, reason } => {
                write!(f, "{server} is not supported: {reason}")
            }
            Self::Unfit { server, source } => {
                write!(f, "{server} cannot be used for locks: {source}")
            }
        }
    }
}

impl StdError for ConnectError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self {
            Self::Unreachable { source, .. } => unprinted_source(&**source),
            Self::Unfit { source, .. } => source.source(),
            _ => None,
        }
    }
}
