use crate::BoxError;

/// Why connecting failed. Neither its message nor its `Debug` form shows a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The URL is malformed, or names something that this build cannot connect to.
    #[error("bad URL: {reason}")]
    BadUrl {
        /// What is wrong with it.
        reason: String,
    },

    /// A setting of the builder is out of range.
    #[error("bad setting `{name}`: {reason}")]
    BadSetting {
        /// The builder method that takes it.
        name: &'static str,
        /// What is wrong with it.
        reason: String,
    },

    /// The server did not accept the user name or the password, or wants one.
    #[error("{server} refused the user name or password")]
    Credentials {
        /// The URL, without its password.
        server: String,
    },

    /// The server is not there, did not answer in time, or turned the connection down.
    #[error("cannot connect to {server}: {source}")]
    Unreachable {
        /// The URL, without its password.
        server: String,
        /// What went wrong.
        source: BoxError,
    },

    /// The server is there, but works in a way that Seawall cannot use.
    #[error("{server} is not supported: {reason}")]
    Unsupported {
        /// The URL, without its password.
        server: String,
        /// What it does differently.
        reason: String,
    },

    /// The server is there, but locks on it would not be safe or cannot be set up.
    #[error("{server} cannot be used for locks")]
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
