use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::backend::IfBusy;
use super::engine::Engine;
use super::error::Result;
use super::multi::sorted;
use super::target::{Target, check_name, within};
use super::{LockInfo, LockStats, LocksBuilder, MultiGuard, Mutex, Owner, RwLock, Semaphore};
use crate::ConnectError;

/// A client of one lock backend. Make one for the process, and clone it freely.
///
/// ```
/// # async fn sell(_token: u64) {}
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let locks = seawall::Locks::connect("memory://").await?; // or "redis://127.0.0.1:6379"
/// let guard = locks.mutex("tickets").lock().await?;
/// guard.run(sell(guard.token())).await?; // stops the work if the lock is lost
/// guard.unlock().await?; // dropping the guard releases it too
/// # Ok(()) }
/// ```
///
/// A name is any text of 1 to 1,024 bytes. Use each name for one kind of lock.
#[derive(Clone)]
pub struct Locks {
    pub(super) engine: Arc<Engine>,
}

impl Locks {
    /// Connects with the default settings. The URL chooses the backend.
    ///
    /// # Errors
    ///
    /// If the URL is not understood, or the backend cannot be reached or is unfit for locks.
    pub async fn connect(url: &str) -> Result<Self, ConnectError> {
        Self::builder().connect(url).await
    }

    /// Starts from the default settings.
    pub fn builder() -> LocksBuilder {
        LocksBuilder::default()
    }

    /// The mutex of this name. Making a handle sends nothing.
    pub fn mutex(&self, name: impl AsRef<str>) -> Mutex {
        Mutex(self.target(name.as_ref()))
    }

    /// The read-write lock of this name.
    pub fn rwlock(&self, name: impl AsRef<str>) -> RwLock {
        RwLock(self.target(name.as_ref()))
    }

    /// The semaphore of this name. All its users must agree on the number of `permits`.
    pub fn semaphore(&self, name: impl AsRef<str>, permits: u32) -> Semaphore {
        Semaphore {
            target: self.target(name.as_ref()),
            limit: permits,
        }
    }

    /// A new identity, which may enter its own locks again.
    pub fn owner(&self) -> Owner {
        Owner::new(self.engine.clone())
    }

    /// Waits for the mutexes of all these names. Calls cannot deadlock with each other, whatever
    /// the order of their names.
    ///
    /// Cancel safe. On an error, those already taken are released.
    pub async fn lock_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<MultiGuard> {
        let all = MultiGuard::enter(self, sorted(names), IfBusy::Wait).await?;
        Ok(all.expect("a waiter never gives up"))
    }

    /// Takes the mutexes of all these names if all are free, and otherwise none.
    pub async fn try_lock_all(
        &self,
        names: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Option<MultiGuard>> {
        MultiGuard::enter(self, sorted(names), IfBusy::GiveUp).await
    }

    /// Waits for the mutexes of all these names, and fails with
    /// [`TimedOut`](super::LockError::TimedOut) after `limit`.
    pub async fn lock_all_timeout(
        &self,
        names: impl IntoIterator<Item: AsRef<str>>,
        limit: Duration,
    ) -> Result<MultiGuard> {
        let names = sorted(names);
        within(limit, |if_busy| MultiGuard::enter(self, names, if_busy)).await
    }

    /// Who holds the lock of this name, and who waits for it.
    pub async fn inspect(&self, name: &str) -> Result<LockInfo> {
        check_name(name)?;
        self.engine.backend.inspect(name).await
    }

    /// Every lock that is held or waited for, sorted by name.
    pub async fn list(&self) -> Result<Vec<LockInfo>> {
        let mut locks = self.engine.backend.list().await?;
        locks.retain(|lock| !lock.is_free());
        locks.sort_by(|a, b| a.name.cmp(&b.name));
        locks.dedup_by(|a, b| a.name == b.name);
        Ok(locks)
    }

    /// Takes the lock from its holders, and returns how many there were.
    ///
    /// Their next renewal is refused, which makes their guards invalid. The lock goes to the next
    /// waiter when they let go, or when their lease has run out: never while a guard is valid.
    pub async fn force_unlock(&self, name: &str) -> Result<usize> {
        check_name(name)?;
        self.engine.backend.revoke(name).await
    }

    /// What this client has waited for, held and lost.
    pub fn stats(&self) -> LockStats {
        self.engine.counters.stats()
    }

    /// Makes this client's guards invalid, fails its waiters, and releases all their claims.
    ///
    /// Returns once the backend has confirmed that, and the releases of guards dropped earlier, or
    /// after one lease if it cannot be reached.
    pub async fn shutdown(&self) {
        self.engine.shutdown().await;
    }

    pub(super) fn target(&self, name: &str) -> Target {
        Target {
            engine: self.engine.clone(),
            name: name.into(),
            owner: None,
        }
    }
}

impl fmt::Debug for Locks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locks").finish_non_exhaustive()
    }
}
