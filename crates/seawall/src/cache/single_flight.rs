//! Lets all readers of a key in this process share one fetch (promise C1).
//!
//! A *flight* is a fetch as its readers see it. Once it has started, an invalidation of its key
//! closes it to further readers, who begin another. At most two flights of a key run at once. A
//! third waits for one of them to end, and since it has not started, it serves all who come
//! meanwhile. So a key that is written often takes two permits at most (promise C8).

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::SetOnce;

use crate::Error;
use crate::key::{ErasedKey, Text};
use crate::origin::LoadRequest;
use crate::store::LogPosition;
use crate::value::CachedValue;

const MOST_RUNNING: usize = 2;
const NOT_STARTED: u64 = u64::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A caller has nothing to answer with.
    Miss,
    /// Only looks in Redis, and loads nothing.
    Peek,
    /// A caller has a value that an outage has left unconfirmed.
    Recheck,
    /// The value is about to expire, or is being served stale.
    Refresh,
    /// With the TTL to load it for, if that is not the cache's.
    Warm(Option<Duration>),
}

pub(crate) enum Outcome {
    /// From Redis, with no wait for a load. It may be due for a refresh, or have expired within
    /// `stale_while_revalidate`.
    Found {
        cached: CachedValue,
        needs_refresh: bool,
    },
    /// From a load in this process or another.
    Loaded(CachedValue),
    /// From a load in another process, which a `clear`, a tag or a dependency has outdated since.
    /// It answers the readers that need no later position of the log than its `stamp`.
    Outdated {
        cached: CachedValue,
        stamp: LogPosition,
        /// A position that is new enough for every reader who began before the flight started.
        needed: Option<LogPosition>,
    },
    /// The loader built it from a stale value, so it was not cached.
    BuiltFromStale(CachedValue),
    /// With the expired value that Redis had, if any.
    Failed(Error, Option<CachedValue>),
    /// A peek found nothing, a background fetch found no spare budget, or a batch was recursive.
    Skipped,
}

pub(crate) struct Flight {
    pub request: LoadRequest,
    pub purpose: Purpose,
    /// Whether it may wait for another process's load.
    pub may_wait: bool,
    pub outcome: SetOnce<Outcome>,
    // These change only under the lock of `Flights`.
    /// The number of the batch in which it started.
    batch: AtomicU64,
    is_invalidated: AtomicBool,
}

impl Flight {
    pub fn key(&self) -> &ErasedKey {
        &self.request.key
    }

    /// Whether it may have asked Redis or the database before this many batches had started.
    pub fn started_before(&self, batches: u64) -> bool {
        self.batch.load(Relaxed) < batches
    }

    /// Whether its key was invalidated after it started.
    pub fn is_invalidated(&self) -> bool {
        self.is_invalidated.load(Relaxed)
    }

    fn invalidate(&self) {
        let has_started = self.started_before(NOT_STARTED);
        self.is_invalidated.store(has_started, Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Flights {
    /// Each key's flights, the oldest first. Only the first few run.
    by_key: HashMap<Text, SmallVec<Arc<Flight>, 1>, foldhash::fast::RandomState>,
    /// New flights that may run. Whoever holds the lock must take these and have them fetched.
    pub to_fetch: Vec<Arc<Flight>>,
    batches_started: u64,
}

impl Flights {
    pub fn key_count(&self) -> usize {
        self.by_key.len()
    }

    pub fn of(&self, key: &ErasedKey) -> impl Iterator<Item = &Arc<Flight>> {
        let flights = self.by_key.get(&*key.text).into_iter().flatten();
        flights.filter(|flight| flight.key().fingerprint == key.fingerprint)
    }

    /// The key's oldest flight that has not been invalidated.
    pub fn open(&self, key: &ErasedKey) -> Option<&Arc<Flight>> {
        self.of(key).find(|flight| !flight.is_invalidated())
    }

    pub fn begin(&mut self, request: LoadRequest, purpose: Purpose, may_wait: bool) -> Arc<Flight> {
        let flights = self.by_key.entry(request.key.text.clone()).or_default();
        let flight = Arc::new(Flight {
            request,
            purpose,
            may_wait,
            outcome: SetOnce::new(),
            batch: NOT_STARTED.into(),
            is_invalidated: false.into(),
        });
        if flights.len() < MOST_RUNNING {
            self.to_fetch.push(Arc::clone(&flight));
        }
        flights.push(Arc::clone(&flight));
        flight
    }

    /// Removes a flight that has ended. If it returns another, the caller must have that fetched.
    #[must_use]
    pub fn remove(&mut self, flight: &Arc<Flight>) -> Option<Arc<Flight>> {
        let (text, mut flights) = self.by_key.remove_entry(&*flight.key().text)?;
        flights.retain(|other| !Arc::ptr_eq(other, flight));
        let next = flights.get(MOST_RUNNING - 1).cloned();
        if !flights.is_empty() {
            self.by_key.insert(text, flights);
        }
        next
    }

    pub fn start_batch<'a>(&mut self, batch: impl Iterator<Item = &'a Flight>) {
        batch.for_each(|flight| flight.batch.store(self.batches_started, Relaxed));
        self.batches_started += 1;
    }

    pub fn batches_started(&self) -> u64 {
        self.batches_started
    }

    pub fn invalidate(&mut self, text: &[u8]) {
        let flights = self.by_key.get(text).into_iter().flatten();
        flights.for_each(|flight| flight.invalidate());
    }

    pub fn invalidate_all(&mut self) {
        let flights = self.by_key.values().flatten();
        flights.for_each(|flight| flight.invalidate());
    }
}
