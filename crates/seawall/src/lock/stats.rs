//! What a client's locks have done.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::clock::Moment;

/// One client's figures, counted from when it connected. Made by
/// [`Locks::stats`](super::Locks::stats).
///
/// An [`Owner`](super::Owner) that enters a lock again makes no new wait, grant or hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LockStats {
    /// Attempts to take a lock that have ended: granted, busy, failed or cancelled.
    pub waits: u64,
    /// The time that those took.
    pub wait_micros: u64,
    /// Those of the waits that got the lock.
    pub grants: u64,
    /// Those of the grants whose guards have been dropped.
    pub holds: u64,
    /// The time that those guards lived.
    pub hold_micros: u64,
    /// Grants whose lock was lost while their guard lived. A shutdown is no loss.
    pub losses: u64,
    /// The name of the last lock that was lost.
    pub last_lost: Option<String>,
    /// Tasks that wait for a lock now.
    pub waiting: u64,
    /// Grants whose guards exist now.
    pub held: u64,
}

#[derive(Default)]
pub(super) struct Counters {
    pub waits: TimerTotals,
    pub holds: TimerTotals,
    losses: Mutex<(u64, Option<Arc<str>>)>,
}

impl Counters {
    pub fn record_loss(&self, lock: &Arc<str>) {
        tracing::warn!(?lock, "a lock was lost");
        let (count, last) = &mut *self.losses.lock();
        (*count, *last) = (*count + 1, Some(lock.clone()));
    }

    pub fn stats(&self) -> LockStats {
        let (holds, hold_micros, held) = self.holds.read();
        let (waits, wait_micros, waiting) = self.waits.read();
        let (losses, last_lost) = self.losses.lock().clone();
        LockStats {
            waits,
            wait_micros,
            grants: holds + held,
            holds,
            hold_micros,
            losses,
            last_lost: last_lost.as_deref().map(Into::into),
            waiting,
            held,
        }
    }
}

/// Counts the waits, or the holds, and adds up their durations.
#[derive(Default)]
pub(super) struct TimerTotals {
    begun: AtomicU64,
    ended: AtomicU64,
    micros: AtomicU64,
}

impl TimerTotals {
    pub fn begin(&self) -> Moment {
        self.begun.fetch_add(1, Relaxed);
        Moment::now()
    }

    pub fn end(&self, began: Moment) {
        let micros = began.elapsed().as_micros() as u64;
        self.micros.fetch_add(micros, Relaxed);
        self.ended.fetch_add(1, Relaxed);
    }

    /// How many have ended, how long those took, and how many are still running.
    fn read(&self) -> (u64, u64, u64) {
        let ended = self.ended.load(Relaxed);
        let open = self.begun.load(Relaxed).saturating_sub(ended);
        (ended, self.micros.load(Relaxed), open)
    }
}
