//! One place in a lock's queue, as this process knows it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::info::LockMode;
use super::lease::{LeaseTime, TimeLimits};
use crate::clock::Moment;

/// A claim that has been invalid once stays invalid, and whoever still wants the lock makes a new
/// one. So no late reply or message can make a lost guard valid again.
pub(super) struct Claim {
    /// Unique among the claims of one client.
    pub serial: u64,
    pub name: Arc<str>,
    pub limits: TimeLimits,
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    mode: LockMode,
    grant: Option<u64>,
    /// When the last request or renewal that the backend accepted was sent.
    renewed_at: Moment,
    /// Whether the backend drops the claim a lease after that.
    can_expire: bool,
    /// When `max_hold` is reached.
    hold_deadline: Moment,
    #[cfg(feature = "sql")]
    was_requested: bool,
    has_ended: bool,
    /// Whether a guard relies on the claim, and its loss has not been reported.
    is_guarded: bool,
}

impl Claim {
    pub fn new(
        serial: u64,
        name: Arc<str>,
        mode: LockMode,
        limits: TimeLimits,
        can_expire: bool,
    ) -> Self {
        let state = State {
            mode,
            grant: None,
            renewed_at: Moment::now(),
            can_expire,
            hold_deadline: Moment::NEVER,
            #[cfg(feature = "sql")]
            was_requested: false,
            has_ended: false,
            is_guarded: false,
        };
        Self {
            serial,
            name,
            limits,
            state: Mutex::new(state),
            changed: Notify::new(),
        }
    }

    pub fn lease(&self) -> LeaseTime {
        self.limits.lease
    }

    pub fn mode(&self) -> LockMode {
        self.state.lock().mode
    }

    /// The backend's number for the grant, once there is one.
    pub fn grant(&self) -> Option<u64> {
        self.state.lock().grant
    }

    pub fn renewed_at(&self) -> Moment {
        self.state.lock().renewed_at
    }

    pub fn is_valid(&self) -> bool {
        !self.time_left().is_zero()
    }

    /// How long the claim stays valid if nothing renews or ends it.
    pub fn time_left(&self) -> Duration {
        self.time_left_in(&self.state.lock())
    }

    /// When the lease or `max_hold` runs out, even if the claim was ended before that.
    pub fn deadline(&self) -> Moment {
        let state = self.state.lock();
        self.lease_deadline(&state).min(state.hold_deadline)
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

    /// Returns the former value.
    pub fn set_guarded(&self, is_guarded: bool) -> bool {
        std::mem::replace(&mut self.state.lock().is_guarded, is_guarded)
    }

    /// Returns whether a request for the claim may have reached the backend before.
    #[cfg(feature = "sql")]
    pub fn mark_requested(&self) -> bool {
        std::mem::replace(&mut self.state.lock().was_requested, true)
    }

    pub fn set_mode(&self, mode: LockMode) {
        self.state.lock().mode = mode;
    }

    /// A granted claim is renewed whether or not its task ever runs again to take the guard, so
    /// `max_hold` begins to count here. The task gets a lease on top of that in which to wake up.
    pub fn set_grant(&self, grant: u64) {
        let mut state = self.state.lock();
        if state.grant.is_none() {
            self.start_max_hold_after(self.lease().length(), &mut state);
        }
        state.grant = state.grant.max(Some(grant));
    }

    /// Counts `max_hold` from now, for a new guard.
    pub fn restart_max_hold(&self) {
        self.start_max_hold_after(Duration::ZERO, &mut self.state.lock());
    }

    /// Records that the backend accepted a request or a renewal that was sent at `sent`.
    pub fn extend(&self, sent: Moment) {
        let mut state = self.state.lock();
        if !self.time_left_in(&state).is_zero() {
            state.renewed_at = state.renewed_at.max(sent);
        }
    }

    /// Makes the claim invalid for good.
    pub fn end(&self) {
        self.state.lock().has_ended = true;
        self.changed.notify_waiters();
        self.wake();
    }

    #[cfg(feature = "redis")]
    pub fn has_ended(&self) -> bool {
        self.state.lock().has_ended
    }

    /// Makes the claim's waiter check it again, now or as soon as it next waits.
    pub fn wake(&self) {
        self.changed.notify_one();
    }

    /// Resolves after a call of [`wake`](Self::wake), or after `at_most`.
    pub async fn woken(&self, at_most: Duration) {
        _ = timeout(at_most, self.changed.notified()).await;
    }

    fn lease_deadline(&self, state: &State) -> Moment {
        state.renewed_at + self.lease().validity()
    }

    fn time_left_in(&self, state: &State) -> Duration {
        let deadline = match state {
            State {
                has_ended: true, ..
            } => Moment::PAST,
            State {
                can_expire: true, ..
            } => self.lease_deadline(state).min(state.hold_deadline),
            _ => state.hold_deadline,
        };
        deadline.remaining()
    }

    fn start_max_hold_after(&self, delay: Duration, state: &mut State) {
        if let Some(max_hold) = self.limits.max_hold
            && !self.time_left_in(state).is_zero()
        {
            state.hold_deadline = Moment::now() + delay + max_hold;
        }
    }
}
