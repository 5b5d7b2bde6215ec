//! Waits and holds, which count themselves however they end.

use std::sync::Arc;

use super::Claim;
use crate::clock::Moment;
use crate::lock::stats::Counters;

pub(super) struct Wait<'a>(&'a Counters, Moment);

impl<'a> Wait<'a> {
    pub fn begin(counters: &'a Counters) -> Self {
        Self(counters, counters.waits.begin())
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.0.waits.end(self.1);
    }
}

pub(super) struct Stay {
    pub claim: Arc<Claim>,
    counters: Arc<Counters>,
    began: Moment,
}

impl Stay {
    pub fn begin(counters: &Arc<Counters>, claim: Arc<Claim>) -> Self {
        claim.set_guarded(true);
        Self {
            claim,
            counters: counters.clone(),
            began: counters.holds.begin(),
        }
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        self.counters.holds.end(self.began);
        if self.claim.set_guarded(false) && !self.claim.is_valid() {
            self.counters.note_loss(&self.claim.name);
        }
    }
}
