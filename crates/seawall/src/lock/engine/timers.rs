//! Timers that add a wait or a hold to the statistics when they are dropped, however it has ended.

use std::sync::Arc;

use crate::clock::Moment;
use crate::lock::claim::Claim;
use crate::lock::stats::Counters;

pub(super) struct WaitTimer<'a>(&'a Counters, Moment);

impl<'a> WaitTimer<'a> {
    pub fn start(counters: &'a Counters) -> Self {
        Self(counters, counters.waits.begin())
    }
}

impl Drop for WaitTimer<'_> {
    fn drop(&mut self) {
        self.0.waits.end(self.1);
    }
}

/// Also records the loss of the lock, if the renewer has not noticed it yet.
pub(super) struct HoldTimer {
    pub claim: Arc<Claim>,
    pub counters: Arc<Counters>,
    began: Moment,
}

impl HoldTimer {
    pub fn start(counters: &Arc<Counters>, claim: Arc<Claim>) -> Self {
        claim.set_guarded(true);
        Self {
            claim,
            counters: counters.clone(),
            began: counters.holds.begin(),
        }
    }
}

impl Drop for HoldTimer {
    fn drop(&mut self) {
        self.counters.holds.end(self.began);
        if self.claim.set_guarded(false) && !self.claim.is_valid() {
            self.counters.record_loss(&self.claim.name);
        }
    }
}
