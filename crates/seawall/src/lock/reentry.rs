//! What one [`Owner`](crate::Owner) holds, so that it can enter its own locks again.

use std::sync::{Arc, Weak};

use super::backend::IfBusy;
use super::by_name::{ByName, Named};
use super::engine::{Engine, Hold, Request};
use super::error::{LockError, Result};
use super::info::LockMode;

/// The locks that one owner holds or waits for.
#[derive(Default)]
pub(super) struct OwnedLocks(ByName<OwnedLock>);

#[derive(Default)]
struct OwnedLock {
    /// Locked while the backend is asked, so that two tasks of one owner make only one claim.
    acquiring: tokio::sync::Mutex<()>,
    state: parking_lot::Mutex<State>,
}

#[derive(Default)]
struct State {
    hold: Weak<Hold>,
    exclusive_guards: usize,
}

/// Counts one guard among those that its owner has on a lock.
pub(super) struct OwnerShare {
    lock: Arc<Named<OwnedLock>>,
    is_exclusive: bool,
}

impl OwnedLocks {
    /// Shares the owner's hold of the lock if it has one, and otherwise acquires the lock.
    pub async fn acquire(
        &self,
        engine: &Engine,
        request: Request<'_>,
    ) -> Result<Option<(Arc<Hold>, OwnerShare)>> {
        let (lock, mode) = (self.0.get_or_create(request.name), request.mode);
        if let Some(reentered) = reenter(&lock, mode)? {
            return Ok(Some(reentered));
        }
        let _acquiring = match (lock.acquiring.try_lock(), request.if_busy) {
            (Ok(acquiring), _) => acquiring,
            (Err(_), IfBusy::Wait) => lock.acquiring.lock().await,
            (Err(_), IfBusy::GiveUp) => return Ok(None),
        };
        if let Some(reentered) = reenter(&lock, mode)? {
            return Ok(Some(reentered));
        }
        let hold = engine.acquire(request).await?;
        Ok(hold.map(|hold| add_guard(&lock, &mut lock.state.lock(), Arc::new(hold), mode)))
    }
}

fn reenter(
    lock: &Arc<Named<OwnedLock>>,
    mode: LockMode,
) -> Result<Option<(Arc<Hold>, OwnerShare)>> {
    let mut state = lock.state.lock();
    let Some(hold) = state.hold.upgrade() else {
        return Ok(None);
    };
    if !hold.claim().is_valid() {
        return Err(LockError::Lost);
    }
    if mode.is_exclusive() && state.exclusive_guards == 0 {
        return Err(LockError::Upgrade);
    }
    Ok(Some(add_guard(lock, &mut state, hold, mode)))
}

fn add_guard(
    lock: &Arc<Named<OwnedLock>>,
    state: &mut State,
    hold: Arc<Hold>,
    mode: LockMode,
) -> (Arc<Hold>, OwnerShare) {
    let (lock, is_exclusive) = (lock.clone(), mode.is_exclusive());
    state.hold = Arc::downgrade(&hold);
    state.exclusive_guards += usize::from(is_exclusive);
    (hold, OwnerShare { lock, is_exclusive })
}

impl OwnerShare {
    /// Counts the guard as a read guard from now on, and returns whether the owner now only reads.
    pub fn stop_writing(&mut self) -> bool {
        let mut state = self.lock.state.lock();
        state.exclusive_guards -= usize::from(std::mem::take(&mut self.is_exclusive));
        state.exclusive_guards == 0
    }

    /// Gives up the guard's share of `hold`, and returns the hold if that was the last share.
    ///
    /// All of it happens under the state's mutex. Otherwise a task that re-enters meanwhile could
    /// find a write lock without a write guard, and fail as if it had asked for an upgrade.
    pub fn leave(self, hold: Arc<Hold>) -> Option<Hold> {
        let mut state = self.lock.state.lock();
        state.exclusive_guards -= usize::from(self.is_exclusive);
        let shared = match Arc::try_unwrap(hold) {
            Ok(last) => return Some(last),
            Err(shared) => shared,
        };
        if state.exclusive_guards == 0 {
            shared.downgrade_in_background();
        }
        None
    }
}
