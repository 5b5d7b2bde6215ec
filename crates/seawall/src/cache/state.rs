//! What a cache's handles and tasks share. It has no type parameters, so a program with many kinds
//! of cache holds the read path only once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::local::LocalTier;
use super::single_flight::Flights;
use crate::Invalidator;
use crate::clock::Moment;
use crate::codec::AnyValue;
use crate::coherence::{Coherence, Subscriber};
use crate::gate::Gates;
use crate::key::ErasedKey;
use crate::origin::{CacheId, OriginClient};
use crate::stats::{Count, Counters, ReadKind};
use crate::store::Subject;
use crate::value::{Converter, Expiry, OfKey};

pub(crate) struct CacheState {
    pub name: Arc<str>,
    pub id: CacheId,
    pub coherence: Arc<Coherence>,
    pub invalidator: Invalidator,
    pub is_strict: bool,
    pub converter: Converter,
    pub fallback: OfKey<Option<AnyValue>>,
    pub local: LocalTier,
    pub gates: Gates,
    /// While it is locked, no fetch completes and no key is invalidated. So a reader that finds
    /// neither a value nor a flight cannot have missed the one turning into the other.
    pub(super) flights: Mutex<Flights>,
    /// One for each origin. It is never empty.
    pub origins: Vec<Arc<OriginClient>>,
    pub pick_origin: OfKey<usize>,
    pub counters: Arc<Counters>,
    /// The size of an entry that was read lately.
    pub entry_bytes: AtomicUsize,
    /// How many reads in a row have found nothing in Redis.
    pub empty_reads: AtomicUsize,
    /// Whether Redis may hold entries that a `clear` or a loss of data has outdated.
    pub has_outdated_entries: AtomicBool,
}

impl CacheState {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.invalidator.wall.runtime().spawn(task);
    }

    pub fn origin_index(&self, key: &ErasedKey) -> usize {
        let pick = self.pick_origin.as_ref();
        pick.map_or(0, |pick| pick(key) % self.origins.len())
    }

    pub fn origin(&self, key: &ErasedKey) -> &Arc<OriginClient> {
        &self.origins[self.origin_index(key)]
    }

    /// Counts a read and returns `true` if the gate denies the key and no self-check is due. It is not
    /// inlined, so that the filter's code is not repeated for each type of cache.
    #[inline(never)]
    pub fn try_deny(&self, text: &[u8], now: Moment) -> bool {
        let is_denied = self.gates.denies_unchecked(text, now);
        if is_denied {
            self.counters
                .add_read(&[Count::GateDenials], ReadKind::Unknown, text);
        }
        is_denied
    }

    pub fn expiry(&self) -> &Expiry {
        &self.converter.settings.expiry
    }

    fn begin_generation(&self, is_clear: bool) {
        self.local.begin_generation(is_clear);
        self.has_outdated_entries.store(true, Relaxed);
        self.invalidator.registration.expire();
    }
}

impl Subscriber for CacheState {
    fn apply(&self, subject: &Subject) {
        match subject {
            Subject::Keys(keys) => {
                for text in keys {
                    let mut flights = self.flights.lock();
                    flights.invalidate(text);
                    self.local.remove(text);
                }
            }
            // The tag table takes care of these.
            Subject::Tags(_) => {}
            Subject::Everything => {
                self.begin_generation(true);
                self.flights.lock().invalidate_all();
            }
        }
    }

    fn mark_unconfirmed(&self) {
        self.begin_generation(false);
    }
}
