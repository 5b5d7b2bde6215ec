use std::ops::Deref;
use std::time::Duration;

use super::error::Result;
use super::guard::Guard;
use super::info::LockMode;
use super::named_lock::NamedLock;

/// A lock for many readers or one writer, across processes. Made by
/// [`Locks::rwlock`](super::Locks::rwlock).
///
/// Claims are served in arrival order: a reader that comes after a waiting writer waits for it.
/// So a task that reads again while it holds a read guard must do so through an
/// [`Owner`](super::Owner).
///
/// Every method is cancel safe: a dropped future holds nothing and leaves the queue.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let locks = seawall::Locks::connect("memory://").await?;
/// let settings = locks.rwlock("settings");
/// let writing = settings.write().await?;
/// assert!(settings.try_read().await?.is_none());
/// let _reading = writing.downgrade().await?;
/// assert!(settings.try_read().await?.is_some());
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct RwLock(pub(super) NamedLock);

impl RwLock {
    /// Gives this handle its own [`lease`](super::Mutex::lease) in place of the client's.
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

    /// Waits for shared access.
    ///
    /// # Errors
    ///
    /// As [`Mutex::lock`](super::Mutex::lock).
    pub async fn read(&self) -> Result<Guard> {
        self.0.acquire(LockMode::Read).await
    }

    /// Takes shared access if no writer holds the lock or waits for it.
    ///
    /// # Errors
    ///
    /// As [`Mutex::try_lock`](super::Mutex::try_lock).
    pub async fn try_read(&self) -> Result<Option<Guard>> {
        self.0.try_acquire(LockMode::Read).await
    }

    /// Waits for shared access, for at most `limit`.
    ///
    /// # Errors
    ///
    /// [`TimedOut`](super::LockError::TimedOut), or as [`read`](Self::read).
    pub async fn read_timeout(&self, limit: Duration) -> Result<Guard> {
        self.0.acquire_timeout(LockMode::Read, limit).await
    }

    /// Waits for exclusive access.
    ///
    /// # Errors
    ///
    /// As [`Mutex::lock`](super::Mutex::lock), or [`Upgrade`](super::LockError::Upgrade) for an
    /// owner that reads.
    pub async fn write(&self) -> Result<WriteGuard> {
        self.0.acquire(LockMode::Write).await.map(WriteGuard)
    }

    /// Takes exclusive access if nobody holds the lock or waits for it.
    ///
    /// # Errors
    ///
    /// As [`Mutex::try_lock`](super::Mutex::try_lock).
    pub async fn try_write(&self) -> Result<Option<WriteGuard>> {
        Ok(self.0.try_acquire(LockMode::Write).await?.map(WriteGuard))
    }

    /// Waits for exclusive access, for at most `limit`.
    ///
    /// # Errors
    ///
    /// [`TimedOut`](super::LockError::TimedOut), or as [`write`](Self::write).
    pub async fn write_timeout(&self, limit: Duration) -> Result<WriteGuard> {
        let guard = self.0.acquire_timeout(LockMode::Write, limit).await?;
        Ok(WriteGuard(guard))
    }
}

/// A [`Guard`] for the exclusive side of a [`RwLock`], which can also be downgraded.
#[derive(Debug)]
#[must_use = "the lock is released when the guard is dropped"]
pub struct WriteGuard(Guard);

impl WriteGuard {
    /// Turns this into a read guard with the same token. No writer gets in between.
    ///
    /// Cancel safe: dropping the future releases the lock.
    ///
    /// # Errors
    ///
    /// [`Lost`](super::LockError::Lost) or [`Unavailable`](super::LockError::Unavailable). The lock
    /// is then released.
    pub async fn downgrade(mut self) -> Result<Guard> {
        self.0.downgrade().await?;
        Ok(self.0)
    }

    /// Releases the lock, and says whether it was held to the end. Cancel safe.
    ///
    /// # Errors
    ///
    /// As [`Guard::unlock`].
    pub async fn unlock(self) -> Result<()> {
        self.0.unlock().await
    }
}

impl Deref for WriteGuard {
    type Target = Guard;

    fn deref(&self) -> &Guard {
        &self.0
    }
}

/// Gives up only the ability to downgrade: the access stays exclusive.
impl From<WriteGuard> for Guard {
    fn from(guard: WriteGuard) -> Self {
        guard.0
    }
}
