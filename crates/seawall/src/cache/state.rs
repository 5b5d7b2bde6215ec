//! What a cache's handles and tasks share. It has no type parameters, so a program with many kinds
//! of cache holds the read path only once.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::expiry::Expiry;
use super::local::LocalTier;
use super::single_flight::Flights;
use crate::codec::{AnyValue, ValueFormat};
use crate::coherence::{Coherence, Subscriber};
use crate::gate::Gates;
use crate::key::ErasedKey;
use crate::origin::{CacheId, OriginClient};
use crate::rate_limiter::RateLimiter;
use crate::stats::Counters;
use crate::store::Subject;
use crate::{CacheStats, Invalidator};

type OfValue<T> = Option<Box<dyn Fn(&ErasedKey, &dyn Any) -> T + Send + Sync>>;
type OfKey<T> = Option<Box<dyn Fn(&ErasedKey) -> T + Send + Sync>>;

/// The user's functions, other than the loader.
#[derive(Default)]
pub(super) struct Hooks {
    pub ttl_for: OfValue<Duration>,
    pub expires_at: OfValue<SystemTime>,
    pub tags: OfValue<Vec<String>>,
    pub key_tags: OfKey<Vec<String>>,
    pub weigher: OfValue<usize>,
    pub fallback: OfKey<Option<AnyValue>>,
    pub pick_origin: OfKey<usize>,
}

pub(super) struct CacheState {
    pub name: Arc<str>,
    pub id: CacheId,
    pub coherence: Arc<Coherence>,
    pub invalidator: Invalidator,
    pub version: u32,
    pub is_strict: bool,
    pub format: ValueFormat,
    pub expiry: Expiry,
    pub hooks: Hooks,
    pub local: LocalTier,
    pub gates: Gates,
    /// While it is locked, no fetch completes and no key is invalidated. So a reader that finds
    /// neither a value nor a flight cannot have missed the one turning into the other.
    pub flights: Mutex<Flights>,
    /// Counts the batches of fetches, so that a reader can tell which flights started after it began.
    pub batches_started: AtomicU64,
    /// One for each origin. It is never empty.
    pub origins: Vec<Arc<OriginClient>>,
    pub counters: Arc<Counters>,
    /// Limits how many absences go to Redis.
    pub absences: RateLimiter,
    pub warnings: RateLimiter,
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
        self.hooks
            .pick_origin
            .as_ref()
            .map_or(0, |pick| pick(key) % self.origins.len())
    }

    pub fn origin(&self, key: &ErasedKey) -> &Arc<OriginClient> {
        &self.origins[self.origin_index(key)]
    }

    pub fn stats(&self) -> CacheStats {
        let (entries, bytes) = self.local.records_and_bytes();
        CacheStats {
            local_entries: entries as u64,
            local_bytes: bytes as u64,
            ..self.counters.stats()
        }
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
