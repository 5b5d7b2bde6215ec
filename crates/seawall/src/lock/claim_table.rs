//! All claims of one client. The engine renews them from here, and a backend wakes their waiters.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::claim::Claim;
use super::error::{LockError, Result};
use super::info::LockMode;
use super::lease::{LeaseTime, TimeLimits};
use crate::clock::Moment;

const MAX_CLAIMS: usize = 1_000_000;

#[derive(Default)]
pub(super) struct ClaimTable {
    state: Mutex<State>,
    renewal_requests: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    by_serial: HashMap<u64, Arc<Claim>>,
    last_serial: u64,
    shortest_lease: Option<LeaseTime>,
    recheck_requested_at: Option<Moment>,
    is_closed: bool,
}

impl ClaimTable {
    pub fn add(
        &self,
        name: &Arc<str>,
        mode: LockMode,
        limits: TimeLimits,
        can_expire: bool,
    ) -> Result<Arc<Claim>> {
        let mut state = self.state.lock();
        if state.is_closed {
            return Err(LockError::Closed);
        }
        if state.by_serial.len() >= MAX_CLAIMS {
            return Err(LockError::Full("one client may have 1,000,000"));
        }
        if state
            .shortest_lease
            .is_none_or(|lease| limits.lease < lease)
        {
            state.shortest_lease = Some(limits.lease);
            // The renewers may be sleeping for longer than this claim can wait.
            self.renewal_requests.send_replace(());
        }
        state.last_serial += 1;
        let claim = Claim::new(state.last_serial, name.clone(), mode, limits, can_expire);
        let claim = Arc::new(claim);
        state.by_serial.insert(claim.serial, claim.clone());
        Ok(claim)
    }

    /// Returns whether the claim was still there.
    pub fn remove(&self, claim: &Claim) -> bool {
        self.state.lock().by_serial.remove(&claim.serial).is_some()
    }

    #[cfg(feature = "redis")]
    pub fn contains(&self, serial: u64) -> bool {
        self.get(serial).is_some()
    }

    /// Whether the claim is gone, or its release has begun, or the backend has lost or revoked it.
    #[cfg(feature = "redis")]
    pub fn has_ended(&self, serial: u64) -> bool {
        self.get(serial).is_none_or(|claim| claim.has_ended())
    }

    /// Tells a waiter that it has the lock. It can go ahead without a round trip, because the
    /// lease from its last request still runs.
    pub fn grant(&self, serial: u64, grant: u64) {
        if let Some(claim) = self.get(serial) {
            claim.set_grant(grant);
            claim.wake();
        }
    }

    /// Makes a waiter ask the backend again. This is for a message that is no proof of a grant.
    pub fn wake(&self, serial: u64) {
        if let Some(claim) = self.get(serial) {
            claim.wake();
        }
    }

    /// Has every claim checked with the backend at once, because messages or data may have been lost.
    pub fn recheck_all(&self) {
        let mut state = self.state.lock();
        state.recheck_requested_at = Some(Moment::now());
        let waiting = state.by_serial.values().filter(|c| c.grant().is_none());
        waiting.for_each(|claim| claim.wake());
        self.renewal_requests.send_replace(());
    }

    /// When [`recheck_all`](Self::recheck_all) was last called.
    pub fn recheck_requested_at(&self) -> Option<Moment> {
        self.state.lock().recheck_requested_at
    }

    /// Changes whenever a renewer should look at the claims before its next round is due.
    pub fn renewal_requests(&self) -> watch::Receiver<()> {
        self.renewal_requests.subscribe()
    }

    /// The shortest lease of any claim so far.
    pub fn shortest_lease(&self) -> Option<LeaseTime> {
        self.state.lock().shortest_lease
    }

    /// The claims that have been granted.
    pub fn granted(&self) -> Vec<Arc<Claim>> {
        let mut claims = self.all();
        claims.retain(|claim| claim.grant().is_some());
        claims
    }

    /// How many claims have been made so far.
    pub fn total_made(&self) -> u64 {
        self.state.lock().last_serial
    }

    /// Refuses new claims from now on, and returns the present ones.
    pub fn close(&self) -> Vec<Arc<Claim>> {
        self.state.lock().is_closed = true;
        self.all()
    }

    fn all(&self) -> Vec<Arc<Claim>> {
        self.state.lock().by_serial.values().cloned().collect()
    }

    fn get(&self, serial: u64) -> Option<Arc<Claim>> {
        self.state.lock().by_serial.get(&serial).cloned()
    }
}
