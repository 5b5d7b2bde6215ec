use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Claim;
use crate::clock::Moment;
use crate::lock::LockMode;
use crate::lock::error::{LockError, Result};

const MAX_CLAIMS: usize = 1_000_000;

/// All claims of one client: the watchdog's list of work, and a backend's way to wake waiters.
#[derive(Default)]
pub(in crate::lock) struct Claims {
    table: Mutex<Table>,
    doubted: Notify,
}

#[derive(Default)]
struct Table {
    by_serial: HashMap<u64, Arc<Claim>>,
    last_serial: u64,
    closed: bool,
}

impl Claims {
    /// Tells a waiter that it has the lock. It needs no round trip to go ahead: the grant did not
    /// shorten the lease of its last request.
    pub fn granted(&self, serial: u64, grant: u64) {
        if let Some(claim) = self.get(serial) {
            claim.set_grant(grant);
            claim.nudge();
        }
    }

    /// Makes a waiter ask again, where a message from the backend is no proof of a grant.
    pub fn hint(&self, serial: u64) {
        if let Some(claim) = self.get(serial) {
            claim.nudge();
        }
    }

    /// Has every claim checked at once, because messages or data may have been lost.
    pub fn doubt(&self) {
        let waiting = self
            .all()
            .into_iter()
            .filter(|claim| claim.grant().is_none());
        waiting.for_each(|claim| claim.nudge());
        self.doubted.notify_one();
    }

    pub(super) async fn doubted(&self) {
        self.doubted.notified().await;
    }

    pub(super) fn add(&self, name: &Arc<str>, mode: LockMode, until: Moment) -> Result<Arc<Claim>> {
        let mut table = self.table.lock();
        if table.closed {
            return Err(LockError::Closed);
        }
        if table.by_serial.len() >= MAX_CLAIMS {
            return Err(LockError::Full("one client may have 1,000,000"));
        }
        table.last_serial += 1;
        let claim = Arc::new(Claim::new(table.last_serial, name.clone(), mode, until));
        table.by_serial.insert(claim.serial, claim.clone());
        Ok(claim)
    }

    /// Returns whether the claim was still there.
    pub(super) fn remove(&self, claim: &Claim) -> bool {
        self.table.lock().by_serial.remove(&claim.serial).is_some()
    }

    pub(super) fn all(&self) -> Vec<Arc<Claim>> {
        self.table.lock().by_serial.values().cloned().collect()
    }

    /// How many claims have been made so far.
    pub(super) fn made(&self) -> u64 {
        self.table.lock().last_serial
    }

    /// Refuses new claims from now on, and returns the present ones.
    pub fn close(&self) -> Vec<Arc<Claim>> {
        self.table.lock().closed = true;
        self.all()
    }

    fn get(&self, serial: u64) -> Option<Arc<Claim>> {
        self.table.lock().by_serial.get(&serial).cloned()
    }
}
