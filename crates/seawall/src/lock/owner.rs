use std::fmt;
use std::sync::Arc;

use super::engine::Engine;
use super::mutex::Mutex;
use super::named_lock::NamedLock;
use super::reentry::OwnedLocks;
use super::rwlock::RwLock;

/// An identity that may enter its own locks again.
///
/// Tasks move between threads, so re-entry is explicit: locks taken through one `Owner`, or its
/// clones, do not exclude each other. The lock is released when the last of the guards is dropped.
///
/// | The owner holds | and asks for | Result |
/// |---|---|---|
/// | a mutex or a write lock | anything | a guard with the same token |
/// | a read lock | a read lock | a guard with the same token, even if a writer waits |
/// | a read lock | a mutex or a write lock | [`LockError::Upgrade`](crate::LockError::Upgrade) |
///
/// If an owner drops its last write guard while it has read guards, the lock is downgraded. A guard
/// from re-entry keeps the `lease` and `max_hold` of the first.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let locks = seawall::Locks::connect("memory://").await?;
/// let owner = locks.owner();
/// let outer = owner.mutex("account:7").lock().await?;
/// let inner = owner.mutex("account:7").lock().await?;
/// assert_eq!(outer.token(), inner.token());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Owner {
    engine: Arc<Engine>,
    owned: Arc<OwnedLocks>,
}

impl Owner {
    pub(super) fn new(engine: Arc<Engine>) -> Self {
        let owned = Arc::default();
        Self { engine, owned }
    }

    /// The mutex of this name, taken as this owner.
    pub fn mutex(&self, name: impl AsRef<str>) -> Mutex {
        Mutex(self.named(name.as_ref()))
    }

    /// The read-write lock of this name, taken as this owner.
    pub fn rwlock(&self, name: impl AsRef<str>) -> RwLock {
        RwLock(self.named(name.as_ref()))
    }

    fn named(&self, name: &str) -> NamedLock {
        NamedLock::new(&self.engine, name, Some(self.owned.clone()))
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owner").finish_non_exhaustive()
    }
}
