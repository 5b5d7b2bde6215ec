use std::time::Duration;

use super::error::Result;
use super::target::Target;
use super::{Guard, LockMode};

/// A fixed number of permits, shared across processes. Made by
/// [`Locks::semaphore`](super::Locks::semaphore).
///
/// Permits are leased, so those of a crashed process come back. Claims are served in arrival
/// order: one for many permits holds up later ones for few.
///
/// Every method is cancel safe: a dropped future holds nothing and leaves the queue.
#[derive(Debug, Clone)]
pub struct Semaphore {
    pub(super) target: Target,
    pub(super) limit: u32,
}

impl Semaphore {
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
        self.target.acquire(self.mode(count)).await
    }

    /// Takes `count` permits if they are free and nobody waits.
    ///
    /// # Errors
    ///
    /// As [`acquire_many`](Self::acquire_many) and [`Mutex::try_lock`](super::Mutex::try_lock).
    pub async fn try_acquire_many(&self, count: u32) -> Result<Option<Guard>> {
        self.target.try_acquire(self.mode(count)).await
    }

    /// Waits for `count` permits, for at most `limit`.
    ///
    /// # Errors
    ///
    /// [`TimedOut`](super::LockError::TimedOut), or as [`acquire_many`](Self::acquire_many).
    pub async fn acquire_many_timeout(&self, count: u32, limit: Duration) -> Result<Guard> {
        self.target.acquire_timeout(self.mode(count), limit).await
    }

    fn mode(&self, count: u32) -> LockMode {
        let limit = self.limit;
        LockMode::Permits { count, limit }
    }
}
