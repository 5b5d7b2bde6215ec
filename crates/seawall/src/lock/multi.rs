use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use super::backend::IfBusy;
use super::engine::Engine;
use super::error::{LockError, Result};
use super::guard::{Guard, run_while};
use super::info::LockMode;
use super::named_lock::{NamedLock, check_name};

const MAX_NAMES: usize = 10_000;

/// Holds several mutexes, and is valid while all of them are. Made by [`Locks::lock_all`](crate::Locks::lock_all).
#[derive(Debug)]
#[must_use = "the locks are released when the guard is dropped"]
pub struct MultiGuard {
    /// Sorted by name.
    guards: Vec<Guard>,
}

impl MultiGuard {
    /// Every caller takes the names in sorted order, so no two can wait for each other.
    pub(super) async fn acquire(
        engine: &Arc<Engine>,
        names: BTreeSet<String>,
        if_busy: IfBusy,
    ) -> Result<Option<Self>> {
        if !(1..=MAX_NAMES).contains(&names.len()) {
            return Err(LockError::Invalid("lock_all takes 1 to 10,000 names"));
        }
        names.iter().try_for_each(|name| check_name(name))?;

        let mut all = Self { guards: Vec::new() };
        for name in &names {
            let lock = NamedLock::new(engine, name, None);
            let Some(guard) = lock.request(LockMode::Mutex, if_busy).await? else {
                _ = all.unlock().await;
                return Ok(None);
            };
            all.guards.push(guard);
        }
        all.is_valid().then_some(Some(all)).ok_or(LockError::Lost)
    }

    /// The fencing token for `name`, if that is one of the locks.
    pub fn token(&self, name: &str) -> Option<u64> {
        let found = self.guards.binary_search_by_key(&name, Guard::name);
        found.ok().map(|index| self.guards[index].token())
    }

    /// Each name with its fencing token, sorted by name.
    pub fn tokens(&self) -> impl Iterator<Item = (&str, u64)> {
        self.guards
            .iter()
            .map(|guard| (guard.name(), guard.token()))
    }

    /// Whether all the locks are still held: see [`Guard::is_valid`].
    pub fn is_valid(&self) -> bool {
        self.guards.iter().all(Guard::is_valid)
    }

    /// Resolves when any of the locks is lost. Cancel safe.
    pub async fn lost(&self) {
        let mut losses: FuturesUnordered<_> = self.guards.iter().map(Guard::lost).collect();
        losses.next().await;
    }

    /// Runs `work` while all the locks are held: see [`Guard::run`]. It is as cancel safe as `work`.
    ///
    /// # Errors
    ///
    /// [`LockError::Lost`] if any lock was lost before the work had ended.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        run_while(|| self.is_valid(), self.lost(), work).await
    }

    /// Releases all the locks. Cancel safe: the releases go on in the background.
    ///
    /// # Errors
    ///
    /// As [`Guard::unlock`]; [`LockError::Lost`] if any lock had been lost.
    pub async fn unlock(self) -> Result<()> {
        let outcomes = join_all(self.guards.into_iter().map(Guard::unlock)).await;
        let errors = outcomes.into_iter().filter_map(Result::err);
        let worst = errors.max_by_key(|error| matches!(error, LockError::Lost));
        worst.map_or(Ok(()), Err)
    }
}

pub(super) fn sorted(names: impl IntoIterator<Item: AsRef<str>>) -> BTreeSet<String> {
    names.into_iter().map(|name| name.as_ref().into()).collect()
}
