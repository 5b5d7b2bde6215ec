use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::BoxError;

/// A cause that all the waiters of one load share.
pub type SharedError = Arc<dyn StdError + Send + Sync>;

/// Why a cache call failed. Errors are never cached.
///
/// The message includes that of the cause. So [`source`](StdError::source) gives the cause's own
/// source, and a printed chain says nothing twice.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// The loader returned an error; [`Error::loader_error`] gives it back with its type.
    Load(SharedError),

    /// The loader, or another function that the cache was given, panicked.
    Panicked,

    /// The loader ran past `load_timeout` and was dropped, or other processes' loads did.
    TimedOut(Duration),

    /// The origin's queue was full, or the load waited in it too long. Nothing was loaded.
    Overloaded {
        /// The origin's name.
        origin: Arc<str>,
    },

    /// The cache's breaker for this origin is open after a run of failures. Nothing was loaded.
    BreakerOpen {
        /// The origin's name.
        origin: Arc<str>,
    },

    /// The invalidation holds in this process, but Redis has not confirmed it, so others may
    /// still serve the old value. It is sent again until it arrives, so don't retry: either
    /// [accept it](Self::accept_deferred), or [wait for it](crate::Seawall::flush).
    Deferred {
        /// Why it could not be sent now.
        source: SharedError,
    },

    /// The key is too long, has no text form, or has another shape than the cache's keys have in
    /// other processes. Or a batch loader gave a row under a key that was not asked for.
    BadKey(String),

    /// The loaded value is too large, has too many tags, or has a part that the codec cannot carry.
    BadValue(String),

    /// A loader read the key that it is loading, directly or through other caches.
    Cycle {
        /// The cache's name.
        cache: Arc<str>,
    },

    /// A question that only Redis can answer, such as [`Seawall::fleet`](crate::Seawall::fleet),
    /// got no answer. Reads and invalidations never give this.
    Redis(SharedError),

    /// A statement on the outbox's table failed.
    Outbox(SharedError),

    /// [`Seawall::shutdown`](crate::Seawall::shutdown) was called, or the runtime has stopped.
    Closed,
}

impl Error {
    /// The loader's own error, if it is a `T` or was caused by one.
    pub fn loader_error<T: StdError + 'static>(&self) -> Option<&T> {
        let Self::Load(error) = self else {
            return None;
        };
        let cause: &(dyn StdError + 'static) = error.as_ref();
        let mut chain =
            std::iter::successors(Some(cause), |&error| match error.downcast_ref::<Self>() {
                Some(nested) => nested.cause(),
                None => error.source(),
            });
        chain.find_map(|error| error.downcast_ref())
    }

    /// Takes [`Deferred`](Self::Deferred) for a success, and passes any other error on. The write
    /// has been committed by then, so it should not fail only because Redis is away.
    ///
    /// ```
    /// # async fn example(products: seawall::Cache<u64, String>) -> Result<(), seawall::Error> {
    /// products.invalidate(&7).await.or_else(seawall::Error::accept_deferred)?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// This error, unless it is `Deferred`.
    pub fn accept_deferred(self) -> Result<(), Self> {
        match self {
            Self::Deferred { .. } => Ok(()),
            other => Err(other),
        }
    }

    /// Whether a query with fewer keys might succeed where one failed like this.
    pub(crate) fn may_be_caused_by_a_key(&self) -> bool {
        match self {
            Self::Load(_) => self
                .loader_error::<Self>()
                .is_none_or(Self::may_be_caused_by_a_key),
            Self::Panicked | Self::BadKey(_) | Self::BadValue(_) => true,
            _ => false,
        }
    }

    fn cause(&self) -> Option<&(dyn StdError + 'static)> {
        match self {
            Self::Load(cause)
            | Self::Deferred { source: cause }
            | Self::Redis(cause)
            | Self::Outbox(cause) => Some(&**cause),
            _ => None,
        }
    }

    pub(crate) fn load(error: impl Into<BoxError>) -> Self {
        Self::Load(error.into().into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Load(cause) => write!(f, "the loader failed: {cause}"),
            Self::Panicked => f.write_str("the loader panicked"),
            Self::TimedOut(limit) => write!(f, "no load finished within {limit:?}"),
            Self::Overloaded { origin } => write!(f, "origin `{origin}` is overloaded"),
            Self::BreakerOpen { origin } => {
                write!(f, "origin `{origin}` is failing, and its breaker is open")
            }
            Self::Deferred { source } => write!(
                f,
                "the invalidation will be sent when Redis is back: {source}"
            ),
            Self::BadKey(reason) => write!(f, "bad key: {reason}"),
            Self::BadValue(reason) => write!(f, "cannot cache the value: {reason}"),
            Self::Cycle { cache } => write!(
                f,
                "a loader of the cache `{cache}` read the key that it is loading"
            ),
            Self::Redis(cause) => write!(f, "cannot ask Redis: {cause}"),
            Self::Outbox(cause) => write!(f, "the outbox's database failed: {cause}"),
            Self::Closed => f.write_str("Seawall has been shut down"),
        }
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.cause()?.source()
    }
}

/// The first of a cause's sources that its message doesn't include. Drivers such as sqlx print
/// their source and also return it.
pub(crate) fn unprinted_source<'a>(
    cause: &'a (dyn StdError + 'static),
) -> Option<&'a (dyn StdError + 'static)> {
    let printed = cause.to_string();
    std::iter::successors(cause.source(), |&source| source.source())
        .find(|source| !printed.contains(&source.to_string()))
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
