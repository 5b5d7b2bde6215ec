use std::time::Duration;

use super::error::Result;
use super::target::Target;
use super::{Guard, LockMode};

/// A lock that one guard holds at a time, across processes. Made by
/// [`Locks::mutex`](super::Locks::mutex).
///
/// Processes are served in arrival order, and so are the tasks within each. A process passes the
/// mutex among its own tasks without a round trip, for a short turn.
///
/// Every method is cancel safe: a dropped future holds nothing and leaves the queue.
#[derive(Debug, Clone)]
pub struct Mutex(pub(super) Target);

impl Mutex {
    /// Waits for the lock.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](super::LockError::Unavailable) if the backend cannot be reached. A task
    /// that is already queued rides out an outage of up to a lease. The other
    /// [`LockError`](super::LockError)s are for a bad name, a name in use as another kind of lock,
    /// a limit, a backend that refuses or may evict, and a shutdown.
    pub async fn lock(&self) -> Result<Guard> {
        self.0.acquire(LockMode::Mutex).await
    }

    /// Takes the lock if nobody holds it or waits for it.
    ///
    /// # Errors
    ///
    /// As [`lock`](Self::lock), or [`Lost`](super::LockError::Lost) if the grant came too late to use.
    pub async fn try_lock(&self) -> Result<Option<Guard>> {
        self.0.try_acquire(LockMode::Mutex).await
    }

    /// Waits for the lock, for at most `limit`.
    ///
    /// # Errors
    ///
    /// [`TimedOut`](super::LockError::TimedOut), or as [`lock`](Self::lock).
    pub async fn lock_timeout(&self, limit: Duration) -> Result<Guard> {
        self.0.acquire_timeout(LockMode::Mutex, limit).await
    }
}
