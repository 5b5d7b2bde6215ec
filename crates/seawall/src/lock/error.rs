use std::error::Error as StdError;
use std::fmt;

use super::info::LockMode;
use crate::SharedError;
use crate::error::unprinted_source;

pub(super) type Result<T, E = LockError> = std::result::Result<T, E>;

/// Why a lock could not be taken, kept or given back.
///
/// After any error from an acquire the caller holds nothing. Whatever the attempt may have left
/// in the backend is withdrawn in the background.
///
/// The message includes that of the cause, and [`source`](StdError::source) gives only what lies
/// beyond it, so a printed chain says nothing twice.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum LockError {
    /// The guard is no longer valid, and another holder may have the lock.
    Lost,

    /// The time limit of a `_timeout` call passed.
    TimedOut,

    /// An [`Owner`](super::Owner) that holds a read lock asked for the same lock exclusively.
    Upgrade,

    /// The name is in use as another kind of lock, or as a semaphore with another limit.
    Mismatch {
        /// The mode of a claim that was there first.
        in_use: LockMode,
    },

    /// An argument is out of range.
    Invalid(&'static str),

    /// The backend or layout that the URL chose does not have this feature.
    Unsupported(&'static str),

    /// A limit on the number of claims was reached.
    Full(&'static str),

    /// The Redis server's eviction policy is not known to keep held locks. An evicted lock would
    /// have two holders.
    Evicting {
        /// The server's `maxmemory-policy`, or `not reported`.
        policy: String,
    },

    /// The backend answered with an error: the request did not happen.
    Refused(SharedError),

    /// The backend did not answer, so the outcome of the request is unknown. A `try_` call also
    /// fails with this while Redis pauses its grants after a restart or a failover.
    Unavailable(SharedError),

    /// [`Locks::shutdown`](super::Locks::shutdown) was called.
    Closed,
}

impl LockError {
    pub(super) fn malformed() -> Self {
        let cause = crate::BoxError::from("its data is not in the form that Seawall writes");
        Self::Refused(cause.into())
    }

    /// Whether sending the same request again may help.
    pub(super) fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }
}

impl fmt::Display for LockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lost => f.write_str("the lock was lost"),
            Self::TimedOut => f.write_str("timed out waiting for the lock"),
            Self::Upgrade => {
                f.write_str("a read lock cannot be upgraded: its owner would wait for itself")
            }
            Self::Mismatch { in_use } => write!(f, "the name is in use as {}", in_use.kind()),
            Self::Invalid(reason) | Self::Unsupported(reason) => f.write_str(reason),
            Self::Full(limit) => write!(f, "too many claims: {limit}"),
            Self::Evicting { policy } => write!(
                f,
                "Redis may evict held locks (maxmemory-policy is {policy}): \
                 change the policy, use another server, or set `allow_eviction`"
            ),
            Self::Refused(cause) => write!(f, "the lock backend refused the request: {cause}"),
            Self::Unavailable(cause) => write!(f, "the lock backend is unavailable: {cause}"),
            Self::Closed => f.write_str("the locks were shut down"),
        }
    }
}

impl StdError for LockError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self {
            Self::Refused(cause) | Self::Unavailable(cause) => unprinted_source(&**cause),
            _ => None,
        }
    }
}
