use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use crate::BoxError;

/// A cause that all the waiters of one load share.
pub type SharedError = Arc<dyn StdError + Send + Sync>;

/// Why a cache call failed. Errors are never cached.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The loader returned an error; [`Error::loader_error`] gives it back with its type.
    #[error("the loader failed: {0}")]
    Load(#[source] SharedError),

    /// The loader, or another function that the cache was given, panicked.
    #[error("the loader panicked")]
    Panicked,

    /// The loader ran past `load_timeout` and was dropped, or other processes' loads did.
    #[error("no load finished within {0:?}")]
    TimedOut(Duration),

    /// The origin's queue was full, or the load waited in it too long. Nothing was loaded.
    #[error("origin `{origin}` is overloaded")]
    Overloaded {
        /// The origin's name.
        origin: Arc<str>,
    },

    /// The origin's breaker is open after a run of failures. Nothing was loaded.
    #[error("origin `{origin}` is failing, and its breaker is open")]
    BreakerOpen {
        /// The origin's name.
        origin: Arc<str>,
    },

    /// The invalidation holds in this process, but Redis has not confirmed it, so others may
    /// still serve the old value. It is sent again until it arrives: don't retry.
    #[error("the invalidation will be sent when Redis is back: {source}")]
    Deferred {
        /// Why it could not be sent now.
        source: SharedError,
    },

    /// The key is too long, or has no text form.
    #[error("bad key: {0}")]
    BadKey(String),

    /// The loaded value is too large, has too many tags, or cannot be encoded.
    #[error("cannot cache the value: {0}")]
    BadValue(String),

    /// A question that only Redis can answer, such as [`Seawall::fleet`](crate::Seawall::fleet),
    /// got no answer. Reads and invalidations never give this.
    #[error("cannot ask Redis: {0}")]
    Redis(#[source] SharedError),

    /// A statement on the outbox's table failed.
    #[error("the outbox's database failed: {0}")]
    Outbox(#[source] SharedError),

    /// [`Seawall::shutdown`](crate::Seawall::shutdown) was called, or the runtime has stopped.
    #[error("Seawall has been shut down")]
    Closed,
}

impl Error {
    /// The loader's own error, if it is a `T` or was caused by one.
    pub fn loader_error<T: StdError + 'static>(&self) -> Option<&T> {
        let Self::Load(error) = self else {
            return None;
        };
        let error: &(dyn StdError + 'static) = error.as_ref();
        std::iter::successors(Some(error), |&error| error.source())
            .find_map(|error| error.downcast_ref())
    }

    pub(crate) fn load(error: impl Into<BoxError>) -> Self {
        Self::Load(error.into().into())
    }
}

/// Why a cache or an invalidator could not be built.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// A setting is out of range, or conflicts with another.
    #[error("bad setting `{name}`: {reason}")]
    BadSetting {
        /// The builder method that takes it.
        name: &'static str,
        /// What is wrong with it.
        reason: String,
    },

    /// This `Seawall` already has a cache of that name.
    #[error("the cache `{0}` was built before; clone that handle instead")]
    AlreadyBuilt(String),
}

impl BuildError {
    /// Fails with `reason` unless `holds`.
    pub(crate) fn require(holds: bool, name: &'static str, reason: &str) -> Result<(), Self> {
        if holds {
            return Ok(());
        }
        let reason = reason.to_owned();
        Err(Self::BadSetting { name, reason })
    }
}
