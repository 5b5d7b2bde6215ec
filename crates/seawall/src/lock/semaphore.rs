use std::time::Duration;

use super::error::Result;
use super::guard::Guard;
use super::info::LockMode;
use super::named_lock::NamedLock;

/// A fixed number of permits, shared across processes. Made by
/// [`Locks::semaphore`](super::Locks::semaphore).
///
/// Permits are leased, so those of a crashed process come back. Claims are served in arrival
/// order: one for many permits holds up later ones for few.
///
/// Every method is cancel safe: a dropped future holds nothing and leaves the queue.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let locks = seawall::Locks::connect("memory://").await?;
/// let exports = locks.semaphore("exports", 3);
/// let _two = exports.acquire_many(2).await?;
/// let _third = exports.acquire().await?;
/// assert!(exports.try_acquire().await?.is_none());
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Semaphore {
    pub(super) lock: NamedLock,
    pub(super) limit: u32,
}

impl Semaphore {
    /// Gives this handle its own [`lease`](super::Mutex::lease) in place of the client's.
    #[must_use]
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lock.lease = Some(lease);
        self
    }

    /// Gives this handle its own [`max_hold`](super::LocksBuilder::max_hold) in place of the client's.
    #[must_use]
    pub fn max_hold(mut self, longest: Duration) -> Self {
        self.lock.max_hold = Some(longest);
        self
    }

    /// Waits for a permit.
    ///
    /// # Errors
    ///
    /// As [`Mutex::lock`](super::Mutex::lock), or [`Mismatch`](super::LockError::Mismatch) while
    /// others use the name with another number of permits.
    pub async fn acquire(&self) -> Result<Guard> {
        self.acquire_many(1).await
    }

    /// Takes a permit if one is free and nobody waits.
    ///
    /// # Errors
    ///
    /// As [`acquire`](Self::acquire) and [`Mutex::try_lock`](super::Mutex::try_lock).
    pub async fn try_acquire(&self) -> Result<Option<Guard>> {
        self.try_acquire_many(1).await
    }

    /// Waits for a permit, for at most `limit`.
    ///
    /// # Errors
    ///
    /// [`TimedOut`](super::LockError::TimedOut), or as [`acquire`](Self::acquire).
    pub async fn acquire_timeout(&self, limit: Duration) -> Result<Guard> {
        self.acquire_many_timeout(1, limit).await
    }

    /// Waits for `count` permits, which are taken and given back together.
    ///
    /// # Errors
    ///
    /// As [`acquire`](Self::acquire), or [`Invalid`](super::LockError::Invalid) if `count` is
    /// zero or more than the semaphore has.
    pub async fn acquire_many(&self, count: u32) -> Result<Guard> {
        self.lock.acquire(self.mode(count)).await
    }

    /// Takes `count` permits if they are free and nobody waits.
    ///
    /// # Errors
    ///
    /// As [`acquire_many`](Self::acquire_many) and [`Mutex::try_lock`](super::Mutex::try_lock).
    pub async fn try_acquire_many(&self, count: u32) -> Result<Option<Guard>> {
        self.lock.try_acquire(self.mode(count)).await
    }

    /// Waits for `count` permits, for at most `limit`.
    ///
    /// # Errors
    ///
    /// [`TimedOut`](super::LockError::TimedOut), or as [`acquire_many`](Self::acquire_many).
    pub async fn acquire_many_timeout(&self, count: u32, limit: Duration) -> Result<Guard> {
        self.lock.acquire_timeout(self.mode(count), limit).await
    }

    fn mode(&self, count: u32) -> LockMode {
        let limit = self.limit;
        LockMode::Permits { count, limit }
    }
}
