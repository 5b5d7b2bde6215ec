use std::fmt;
use std::sync::{Arc, Weak};

use super::backend::IfBusy;
use super::engine::{ByName, Engine, Hold, Named};
use super::error::{LockError, Result};
use super::target::Target;
use super::{Guard, LockMode, Mutex, RwLock};

/// An identity that may enter its own locks again.
///
/// Tasks move between threads, so re-entry is explicit: locks taken through one `Owner`, or its
/// clones, do not exclude each other. The lock is released when the last of the guards goes.
///
/// | The owner holds | and asks for | Result |
/// |---|---|---|
/// | a mutex or a write lock | anything | a guard with the same token |
/// | a read lock | a read lock | a guard with the same token, even if a writer waits |
/// | a read lock | a mutex or a write lock | [`LockError::Upgrade`] |
///
/// When an owner's last write guard goes while it has read guards, the lock is downgraded.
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
    holdings: Arc<Holdings>,
}

impl Owner {
    pub(super) fn new(engine: Arc<Engine>) -> Self {
        let holdings = Arc::default();
        Self { engine, holdings }
    }

    /// The mutex of this name, taken as this owner.
    pub fn mutex(&self, name: impl AsRef<str>) -> Mutex {
        Mutex(self.target(name.as_ref()))
    }

    /// The read-write lock of this name, taken as this owner.
    pub fn rwlock(&self, name: impl AsRef<str>) -> RwLock {
        RwLock(self.target(name.as_ref()))
    }

    fn target(&self, name: &str) -> Target {
        Target {
            engine: self.engine.clone(),
            name: name.into(),
            owner: Some(self.holdings.clone()),
        }
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owner").finish_non_exhaustive()
    }
}

/// What one owner holds, by name.
#[derive(Default)]
pub(super) struct Holdings(ByName<Holding>);

#[derive(Default)]
struct Holding {
    /// Taken while the backend is asked, so that two tasks of one owner make one claim.
    asking: tokio::sync::Mutex<()>,
    state: parking_lot::Mutex<State>,
}

#[derive(Default)]
struct State {
    hold: Weak<Hold>,
    exclusive_guards: usize,
}

/// One guard's part in its owner's holding.
pub(super) struct Entry {
    holding: Arc<Named<Holding>>,
    exclusive: bool,
}

impl Holdings {
    pub async fn enter(
        &self,
        target: &Target,
        mode: LockMode,
        if_busy: IfBusy,
    ) -> Result<Option<Guard>> {
        let holding = self.0.join(&target.name);
        if let Some(guard) = reenter(&holding, mode)? {
            return Ok(Some(guard));
        }
        let _asking = match (holding.asking.try_lock(), if_busy) {
            (Ok(asking), _) => asking,
            (Err(_), IfBusy::Wait) => holding.asking.lock().await,
            (Err(_), IfBusy::GiveUp) => return Ok(None),
        };
        if let Some(guard) = reenter(&holding, mode)? {
            return Ok(Some(guard));
        }
        let hold = Hold::acquire(&target.engine, &target.name, mode, if_busy).await?;
        Ok(hold.map(|hold| admit(&holding, &mut holding.state.lock(), Arc::new(hold), mode)))
    }
}

fn reenter(holding: &Arc<Named<Holding>>, mode: LockMode) -> Result<Option<Guard>> {
    let mut state = holding.state.lock();
    let Some(hold) = state.hold.upgrade() else {
        return Ok(None);
    };
    if !hold.claim().is_valid() {
        return Err(LockError::Lost);
    }
    if mode.is_exclusive() && state.exclusive_guards == 0 {
        return Err(LockError::Upgrade);
    }
    Ok(Some(admit(holding, &mut state, hold, mode)))
}

fn admit(
    holding: &Arc<Named<Holding>>,
    state: &mut State,
    hold: Arc<Hold>,
    mode: LockMode,
) -> Guard {
    let exclusive = mode.is_exclusive();
    state.hold = Arc::downgrade(&hold);
    state.exclusive_guards += usize::from(exclusive);
    let holding = holding.clone();
    Guard::new(hold, Some(Entry { holding, exclusive }))
}

impl Entry {
    /// Makes this a read guard's entry, and returns whether the owner now only reads.
    pub fn stop_writing(&mut self) -> bool {
        let mut state = self.holding.state.lock();
        state.exclusive_guards -= usize::from(std::mem::take(&mut self.exclusive));
        state.exclusive_guards == 0
    }

    /// Gives up the guard's share of `hold`, and returns the hold if that was the last.
    ///
    /// One step under the holding's lock: a task that re-enters meanwhile must not find a write
    /// lock without a writer, and take it for an upgrade.
    pub fn leave(self, hold: Arc<Hold>) -> Option<Hold> {
        let mut state = self.holding.state.lock();
        state.exclusive_guards -= usize::from(self.exclusive);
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
