use std::time::Duration;

use super::error::Result;
use super::guard::Guard;
use super::info::LockMode;
use super::named_lock::NamedLock;

/// A lock that one guard holds at a time, across processes. Made by
/// [`Locks::mutex`](super::Locks::mutex).
///
/// Processes are served in arrival order, and so are the tasks within each. A process passes the
/// mutex among its own tasks without a round trip, for a short turn.
///
/// Every method is cancel safe: a dropped future holds nothing and leaves the queue.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let locks = seawall::Locks::connect("memory://").await?;
/// let import = locks.mutex("import").max_hold(Duration::from_secs(600));
/// let guard = import.lock().await?;
/// assert!(import.try_lock().await?.is_none());
/// drop(guard);
/// assert!(import.try_lock().await?.is_some());
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Mutex(pub(super) NamedLock);

impl Mutex {
    /// Gives this handle its own [`lease`](super::LocksBuilder::lease) in place of the client's.
    ///
    /// A Redis that restarts empty pauses its grants only for the lease of its first caller. If that is
    /// shorter than this one, a holder that is cut off can overlap with the next.
    ///
    /// Locking then fails with [`Invalid`](super::LockError::Invalid) if the lease is out of range,
    /// and with [`Unsupported`](super::LockError::Unsupported) on ZooKeeper.
    #[must_use]
    pub fn lease(mut self, lease: Duration) -> Self {
        self.0.lease = Some(lease);
        self
    }

    /// Gives this handle its own [`max_hold`](super::LocksBuilder::max_hold) in place of the client's.
    #[must_use]
    pub fn max_hold(mut self, longest: Duration) -> Self {
        self.0.max_hold = Some(longest);
        self
    }

    /// Waits for the lock.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](super::LockError::Unavailable) if the backend cannot be reached. A task
    /// that is already queued keeps waiting through an outage of up to a lease. The other
    /// [`LockError`](super::LockError)s are for a bad name, a name in use as another kind of lock,
    /// a limit, a backend that refuses or may evict, and a shutdown.
    pub async fn lock(&self) -> Result<Guard> {
        self.0.acquire(LockMode::Mutex).await
    }

    /// Takes the lock if nobody holds it or waits for it. A guard that this client has dropped does
    /// not count, even if its release is still on the way.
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
