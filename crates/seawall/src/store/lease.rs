//! The two sides of a lease: holding it, and waiting for its holder. Every store uses these.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::fast::FixedState;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{MissedTickBehavior, interval};

/// How long a killed loader blocks its key. A live one renews four times in that span.
pub(crate) const LEASE_TIME: Duration = Duration::from_secs(2);

/// What the store needs to renew or end a lease.
pub(super) struct Grant {
    pub entry_key: Vec<u8>,
    pub lease_key: Vec<u8>,
    pub token: Arc<[u8]>,
}

/// A process's leases and waits, each under a number of its own.
#[derive(Default)]
pub(super) struct LeaseTable {
    next_number: AtomicU64,
    held: Mutex<HashMap<u64, Arc<Grant>, FixedState>>,
    /// Leases that were dropped without a fill, until the store has released them.
    abandoned: Mutex<Vec<Arc<Grant>>>,
    has_abandoned: Notify,
    waiting: Mutex<HashMap<u64, oneshot::Sender<LeaseEnd>, FixedState>>,
}

impl LeaseTable {
    pub(super) fn new_numbers(&self, count: usize) -> Range<u64> {
        let first = self.next_number.fetch_add(count as u64, Relaxed);
        first..first + count as u64
    }

    pub(super) fn hold(self: &Arc<Self>, number: u64, grant: Grant) -> Lease {
        self.held.lock().insert(number, Arc::new(grant));
        Lease {
            number,
            table: Some(Arc::clone(self)),
        }
    }

    pub(super) fn holds_any(&self) -> bool {
        !self.held.lock().is_empty()
    }

    /// Call it before the claim is sent, because the lease's end can overtake the claim's reply.
    pub(super) fn wait(self: &Arc<Self>, number: u64) -> LeaseWait {
        let (sender, end) = oneshot::channel();
        self.waiting.lock().insert(number, sender);
        LeaseWait {
            number,
            end,
            at_most: LEASE_TIME,
            table: Arc::clone(self),
        }
    }

    pub(super) fn wake(&self, number: u64, end: LeaseEnd) {
        if let Some(waiter) = self.waiting.lock().remove(&number) {
            let _ = waiter.send(end);
        }
    }

    pub(super) fn has_waiters(&self) -> bool {
        !self.waiting.lock().is_empty()
    }

    /// Makes every waiter claim again. Call it when pushes may have been lost.
    pub(super) fn wake_all(&self) {
        self.waiting.lock().clear();
    }

    /// Stops renewing all leases, and returns them to be released.
    pub(super) fn take_all(&self) -> Vec<Arc<Grant>> {
        let mut grants = std::mem::take(&mut *self.abandoned.lock());
        grants.extend(self.held.lock().drain().map(|(_, grant)| grant));
        grants
    }

    /// Renews the leases that are held and releases the abandoned ones, for as long as it runs.
    /// If either fails, the lease runs out, which costs a second load at worst.
    pub(super) async fn maintain<R: Future, E: Future>(
        &self,
        renew: impl Fn(Vec<Arc<Grant>>) -> R,
        release: impl Fn(Vec<Arc<Grant>>) -> E,
    ) {
        let mut renewals = interval(LEASE_TIME / 4);
        renewals.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                _ = renewals.tick() => {
                    let grants: Vec<_> = self.held.lock().values().cloned().collect();
                    if !grants.is_empty() {
                        renew(grants).await;
                    }
                }
                () = self.has_abandoned.notified() => {
                    let grants = std::mem::take(&mut *self.abandoned.lock());
                    release(grants).await;
                }
            }
        }
    }
}

/// The right to load one key for the fleet. It is renewed while it lives, and released when dropped.
pub(crate) struct Lease {
    number: u64,
    table: Option<Arc<LeaseTable>>,
}

impl Lease {
    /// Stops the renewals, and leaves the release to the caller.
    pub(super) fn into_grant(mut self) -> Option<Arc<Grant>> {
        self.table.take()?.held.lock().remove(&self.number)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(table) = &self.table else { return };
        let grant = table.held.lock().remove(&self.number);
        table.abandoned.lock().extend(grant);
        table.has_abandoned.notify_one();
    }
}

#[derive(Clone)]
pub(crate) enum LeaseEnd {
    /// The awaited load finished, with this entry unless it is too large to push.
    Loaded(Option<Vec<u8>>),
    /// The lease was given up, or may have run out.
    Released,
}

/// A place among the waiters of a lease that someone else holds.
pub(crate) struct LeaseWait {
    number: u64,
    end: oneshot::Receiver<LeaseEnd>,
    pub(super) at_most: Duration,
    table: Arc<LeaseTable>,
}

impl LeaseWait {
    pub(crate) async fn ended(mut self) -> LeaseEnd {
        match tokio::time::timeout(self.at_most, &mut self.end).await {
            Ok(Ok(end)) => end,
            _ => LeaseEnd::Released,
        }
    }
}

impl Drop for LeaseWait {
    fn drop(&mut self) {
        self.table.waiting.lock().remove(&self.number);
    }
}
