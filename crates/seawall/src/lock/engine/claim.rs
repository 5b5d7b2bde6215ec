use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::clock::Moment;
use crate::lock::LockMode;

/// One place in a lock's queue, as this process knows it.
///
/// A claim that has been invalid once stays invalid: whoever still wants the lock makes a new
/// one. So no late reply or message can bring a lost guard back.
pub(in crate::lock) struct Claim {
    /// Unique among the claims of one client.
    pub serial: u64,
    pub name: Arc<str>,
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    mode: LockMode,
    grant: Option<u64>,
    leased_until: Moment,
    /// The end of the longest hold.
    allowed_until: Moment,
    ended: bool,
    /// Whether a guard relies on the claim, and its loss has not been reported.
    is_guarded: bool,
}

impl State {
    fn deadline(&self) -> Moment {
        self.leased_until.min(self.allowed_until)
    }

    fn time_left(&self) -> Duration {
        if self.ended {
            return Duration::ZERO;
        }
        self.deadline().remaining()
    }
}

impl Claim {
    pub(super) fn new(serial: u64, name: Arc<str>, mode: LockMode, leased_until: Moment) -> Self {
        let state = State {
            mode,
            grant: None,
            leased_until,
            allowed_until: Moment::NEVER,
            ended: false,
            is_guarded: false,
        };
        Self {
            serial,
            name,
            state: Mutex::new(state),
            changed: Notify::new(),
        }
    }

    pub fn mode(&self) -> LockMode {
        self.state.lock().mode
    }

    /// The backend's number for the grant, once there is one.
    pub fn grant(&self) -> Option<u64> {
        self.state.lock().grant
    }

    pub fn is_valid(&self) -> bool {
        !self.time_left().is_zero()
    }

    /// Resolves once the claim is invalid.
    pub async fn lost(&self) {
        loop {
            let changed = self.changed.notified();
            match self.time_left() {
                Duration::ZERO => return,
                left => _ = timeout(left, changed).await,
            }
        }
    }

    pub(super) fn time_left(&self) -> Duration {
        self.state.lock().time_left()
    }

    pub(super) fn leased_until(&self) -> Moment {
        self.state.lock().leased_until
    }

    /// The time until which the holder may have believed the claim valid.
    pub(super) fn deadline(&self) -> Moment {
        self.state.lock().deadline()
    }

    /// Returns the former value.
    pub(super) fn set_guarded(&self, is_guarded: bool) -> bool {
        std::mem::replace(&mut self.state.lock().is_guarded, is_guarded)
    }

    pub(super) fn set_mode(&self, mode: LockMode) {
        self.state.lock().mode = mode;
    }

    pub(super) fn set_grant(&self, grant: u64) {
        let mut state = self.state.lock();
        state.grant = state.grant.max(Some(grant));
    }

    pub(super) fn extend(&self, leased_until: Moment) {
        let mut state = self.state.lock();
        if !state.time_left().is_zero() {
            state.leased_until = state.leased_until.max(leased_until);
        }
    }

    pub(super) fn allow_for(&self, longest_hold: Duration) {
        let mut state = self.state.lock();
        if !state.time_left().is_zero() {
            state.allowed_until = Moment::now() + longest_hold;
        }
    }

    pub(super) fn end(&self) {
        self.state.lock().ended = true;
        self.changed.notify_waiters();
        self.nudge();
    }

    /// Makes the claim's waiter look again, now or as soon as it next rests.
    pub fn nudge(&self) {
        self.changed.notify_one();
    }

    pub(super) async fn rest(&self, at_most: Duration) {
        _ = timeout(at_most, self.changed.notified()).await;
    }
}
