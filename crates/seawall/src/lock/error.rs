use super::info::LockMode;
use crate::SharedError;

pub(super) type Result<T, E = LockError> = std::result::Result<T, E>;

/// Why a lock could not be taken, kept or given back.
///
/// After any error from an acquire the caller holds nothing. Whatever the attempt may have left
/// in the backend is withdrawn in the background.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum LockError {
    /// The guard is no longer valid, and another holder may have the lock.
    #[error("the lock was lost")]
    Lost,

    /// The time limit of a `_timeout` call passed.
    #[error("timed out waiting for the lock")]
    TimedOut,

    /// An [`Owner`](super::Owner) that holds a read lock asked for the same lock exclusively.
    #[error("a read lock cannot be upgraded: its owner would wait for itself")]
    Upgrade,

    /// The name is in use as another kind of lock, or as a semaphore with another limit.
    #[error("the name is in use as {}", .in_use.kind())]
    Mismatch {
        /// The mode of a claim that was there first.
        in_use: LockMode,
    },

    /// An argument is out of range.
    #[error("{0}")]
    Invalid(&'static str),

    /// The backend or layout that the URL chose does not have this feature.
    #[error("{0}")]
    Unsupported(&'static str),

    /// A limit on the number of claims was reached.
    #[error("too many claims: {0}")]
    Full(&'static str),

    /// The Redis server's eviction policy is not known to keep held locks. An evicted lock would
    /// have two holders.
    #[error(
        "Redis may evict held locks (maxmemory-policy is {policy}): \
         change the policy, use another server, or set `allow_eviction`"
    )]
    Evicting {
        /// The server's `maxmemory-policy`, or `not reported`.
        policy: String,
    },

    /// The backend answered with an error: the request did not happen.
    #[error("the lock backend refused the request")]
    Refused(#[source] SharedError),

    /// The backend did not answer, so the outcome of the request is unknown. A `try_` call also
    /// fails with this while Redis pauses its grants after a restart or a failover.
    #[error("the lock backend is unavailable")]
    Unavailable(#[source] SharedError),

    /// [`Locks::shutdown`](super::Locks::shutdown) was called.
    #[error("the locks were shut down")]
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
