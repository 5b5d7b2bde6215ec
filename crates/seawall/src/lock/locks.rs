use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::backend::IfBusy;
use super::engine::Engine;
use super::error::Result;
use super::info::LockInfo;
use super::multi::{MultiGuard, sorted};
use super::mutex::Mutex;
use super::named_lock::{NamedLock, check_name, with_timeout};
use super::owner::Owner;
use super::rwlock::RwLock;
use super::semaphore::Semaphore;
use super::stats::LockStats;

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
///
/// Every method is cancel safe unless it says otherwise. A cancelled
/// [`shutdown`](Self::shutdown) goes on in the background.
#[derive(Clone)]
pub struct Locks {
    pub(super) engine: Arc<Engine>,
}

impl Locks {
    /// The mutex of this name. Making a handle sends nothing.
    pub fn mutex(&self, name: impl AsRef<str>) -> Mutex {
        Mutex(self.named(name.as_ref()))
    }

    /// The read-write lock of this name.
    pub fn rwlock(&self, name: impl AsRef<str>) -> RwLock {
        RwLock(self.named(name.as_ref()))
    }

    /// The semaphore of this name. All its users must agree on the number of `permits`.
    pub fn semaphore(&self, name: impl AsRef<str>, permits: u32) -> Semaphore {
        Semaphore {
            lock: self.named(name.as_ref()),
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
    /// # Errors
    ///
    /// As [`Mutex::lock`]; [`Invalid`](super::LockError::Invalid) unless there are 1 to 10,000
    /// names; [`Lost`](super::LockError::Lost) if one was lost while it waited for another. Those
    /// already taken are then released.
    pub async fn lock_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<MultiGuard> {
        let all = MultiGuard::acquire(&self.engine, sorted(names), IfBusy::Wait).await?;
        Ok(all.expect("a waiter never gives up"))
    }

    /// Takes the mutexes of all these names if all are free, and otherwise none.
    ///
    /// # Errors
    ///
    /// As [`lock_all`](Self::lock_all).
    pub async fn try_lock_all(
        &self,
        names: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Option<MultiGuard>> {
        MultiGuard::acquire(&self.engine, sorted(names), IfBusy::GiveUp).await
    }

    /// Waits for the mutexes of all these names, for at most `limit`.
    ///
    /// # Errors
    ///
    /// [`TimedOut`](super::LockError::TimedOut), or as [`lock_all`](Self::lock_all).
    pub async fn lock_all_timeout(
        &self,
        names: impl IntoIterator<Item: AsRef<str>>,
        limit: Duration,
    ) -> Result<MultiGuard> {
        let names = sorted(names);
        with_timeout(limit, |if_busy| {
            MultiGuard::acquire(&self.engine, names, if_busy)
        })
        .await
    }

    /// Who holds the lock of this name, and who waits for it.
    ///
    /// # Errors
    ///
    /// [`Invalid`](super::LockError::Invalid) for a bad name;
    /// [`Unavailable`](super::LockError::Unavailable) or [`Refused`](super::LockError::Refused)
    /// from the backend.
    pub async fn inspect(&self, name: &str) -> Result<LockInfo> {
        check_name(name)?;
        self.engine.backend().inspect(name).await
    }

    /// Every lock that is held or waited for, sorted by name.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](super::LockError::Unavailable) or [`Refused`](super::LockError::Refused)
    /// from the backend. [`Unsupported`](super::LockError::Unsupported) on another client's layout
    /// in Redis.
    pub async fn list(&self) -> Result<Vec<LockInfo>> {
        let mut locks = self.engine.backend().list().await?;
        locks.retain(|lock| !lock.is_free());
        locks.sort_by(|a, b| a.name.cmp(&b.name));
        locks.dedup_by(|a, b| a.name == b.name);
        Ok(locks)
    }

    /// Takes the lock from its holders, and returns how many there were.
    ///
    /// Their next renewal is refused, which makes their guards invalid. The lock goes to the next
    /// waiter when they let go, or when their lease has run out: never while a guard is valid.
    ///
    /// Not cancel safe: it may be left half done. On ZooKeeper this call itself waits, for up to a
    /// lease, and then removes a holder that hangs.
    ///
    /// # Errors
    ///
    /// As [`inspect`](Self::inspect). After `Unavailable` it may have happened or not.
    pub async fn force_unlock(&self, name: &str) -> Result<usize> {
        check_name(name)?;
        self.engine.backend().revoke(name).await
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

    fn named(&self, name: &str) -> NamedLock {
        NamedLock::new(&self.engine, name, None)
    }
}

impl fmt::Debug for Locks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locks").finish_non_exhaustive()
    }
}
