//! The two sides of a lease: holding it, and waiting for its holder.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

/// How long a killed loader blocks its key. A live one renews four times in that span.
pub(crate) const LEASE_TIME: Duration = Duration::from_secs(2);

/// What the store needs to renew or end a lease.
pub(super) struct Grant {
    pub entry_key: Vec<u8>,
    pub lease_key: Vec<u8>,
    pub token: Vec<u8>,
}

/// A process's leases and waits, each under a number of its own.
#[derive(Default)]
pub(super) struct LeaseTable {
    pub held: Mutex<HashMap<u64, Arc<Grant>>>,
    /// Leases that were dropped without a fill, until the store has released them.
    pub abandoned: Mutex<Vec<Arc<Grant>>>,
    pub has_abandoned: Notify,
    /// The key of a lease that is waited for, or was last.
    pub awaited: watch::Sender<Vec<u8>>,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Wake>>>,
}

impl LeaseTable {
    pub(super) fn hold(self: &Arc<Self>, number: u64, grant: Grant) -> Lease {
        self.held.lock().insert(number, Arc::new(grant));
        Lease {
            number,
            leases: Arc::clone(self),
        }
    }

    /// Made before the claim is sent, because the wake can overtake the claim's reply.
    pub(super) fn wait(self: &Arc<Self>, number: u64) -> Wait {
        let (sender, wake) = oneshot::channel();
        self.waiting.lock().insert(number, sender);
        Wait {
            number,
            wake,
            at_most: LEASE_TIME,
            leases: Arc::clone(self),
        }
    }

    pub(super) fn wake(&self, number: u64, wake: Wake) {
        if let Some(waiter) = self.waiting.lock().remove(&number) {
            let _ = waiter.send(wake);
        }
    }

    pub(super) fn has_waiters(&self) -> bool {
        !self.waiting.lock().is_empty()
    }

    /// For when wakes may have been lost.
    pub(super) fn wake_all(&self) {
        self.waiting.lock().clear();
    }
}

/// The right to load one key for the fleet. Renewed while it lives, released when dropped.
pub(crate) struct Lease {
    number: u64,
    leases: Arc<LeaseTable>,
}

impl Lease {
    /// Stops the renewals, and leaves the release to the caller.
    pub(super) fn end(&self) -> Option<Arc<Grant>> {
        self.leases.held.lock().remove(&self.number)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(grant) = self.end() {
            self.leases.abandoned.lock().push(grant);
            self.leases.has_abandoned.notify_one();
        }
    }
}

pub(crate) enum Wake {
    /// The awaited load finished, with this entry unless it is too large to push.
    Loaded(Option<Vec<u8>>),
    /// The lease was given up or may have run out.
    Vacant,
}

/// A place among the waiters of another's lease.
pub(crate) struct Wait {
    number: u64,
    wake: oneshot::Receiver<Wake>,
    pub(super) at_most: Duration,
    leases: Arc<LeaseTable>,
}

impl Wait {
    pub(crate) async fn woken(mut self) -> Wake {
        match tokio::time::timeout(self.at_most, &mut self.wake).await {
            Ok(Ok(wake)) => wake,
            _ => Wake::Vacant,
        }
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.leases.waiting.lock().remove(&self.number);
    }
}
