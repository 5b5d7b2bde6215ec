//! Lets all readers of a key in this process share one fetch (promise C1).
//!
//! A *flight* is a fetch as its readers see it. Once it has started, an invalidation of its key
//! closes it to further readers, who begin another. At most two flights of a key run at once. A
//! third waits for one of them to end, and since it has not started, it serves all who come
//! meanwhile. So a key that is written often takes two permits at most (promise C8).

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::SetOnce;

use super::value::CachedValue;
use crate::Error;
use crate::key::{ErasedKey, Text};
use crate::origin::LoadRequest;

const MOST_RUNNING: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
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

pub(super) enum Outcome {
    /// From Redis, with no wait for a load. It may be due for a refresh, or have expired within
    /// `stale_while_revalidate`.
    Found {
        cached: CachedValue,
        needs_refresh: bool,
    },
    /// From a load in this process or another.
    Loaded(CachedValue),
    /// The loader built it from a stale value, so it was not cached.
    BuiltFromStale(CachedValue),
    /// With the expired value that Redis had, if any.
    Failed(Error, Option<CachedValue>),
    /// A peek found nothing, or a background fetch found no spare budget.
    Skipped,
}

pub(super) struct Flight {
    pub request: LoadRequest,
    pub purpose: Purpose,
    /// A private flight waits for no other load, and no other reader joins it.
    pub is_private: bool,
    pub outcome: SetOnce<Outcome>,
    // These change only under the lock of `Flights`.
    is_scheduled: AtomicBool,
    has_started: AtomicBool,
    is_invalidated: AtomicBool,
}

impl Flight {
    pub fn new(request: LoadRequest, purpose: Purpose, is_private: bool) -> Arc<Self> {
        Arc::new(Self {
            request,
            purpose,
            is_private,
            outcome: SetOnce::new(),
            is_scheduled: false.into(),
            has_started: false.into(),
            is_invalidated: false.into(),
        })
    }

    pub fn key(&self) -> &ErasedKey {
        &self.request.key
    }

    /// Whether it may have asked Redis or the database already.
    pub fn has_started(&self) -> bool {
        self.has_started.load(Relaxed)
    }

    /// Whether its key was invalidated after it started.
    pub fn is_invalidated(&self) -> bool {
        self.is_invalidated.load(Relaxed)
    }

    fn invalidate(&self) {
        self.is_invalidated.store(self.has_started(), Relaxed);
    }
}

/// Each key's flights, the oldest first.
#[derive(Default)]
pub(super) struct Flights(HashMap<Text, SmallVec<Arc<Flight>, 1>, foldhash::fast::RandomState>);

impl Flights {
    pub fn keys(&self) -> usize {
        self.0.len()
    }

    /// The key's flights that a reader can join.
    pub fn open(&self, key: &ErasedKey) -> impl Iterator<Item = &Arc<Flight>> {
        let flights = self.0.get(&*key.text).into_iter().flatten();
        flights.filter(|flight| {
            flight.key().fingerprint == key.fingerprint
                && !flight.is_invalidated()
                && !flight.is_private
        })
    }

    /// Adds a flight. If it returns one, the caller must have that fetched.
    #[must_use]
    pub fn add(&mut self, flight: Arc<Flight>) -> Option<Arc<Flight>> {
        let flights = self.0.entry(flight.key().text.clone()).or_default();
        flights.push(flight);
        schedule_next(flights)
    }

    /// Removes a flight that has ended. If it returns another, the caller must have that fetched.
    #[must_use]
    pub fn remove(&mut self, flight: &Arc<Flight>) -> Option<Arc<Flight>> {
        let (text, mut flights) = self.0.remove_entry(&*flight.key().text)?;
        flights.retain(|other| !Arc::ptr_eq(other, flight));
        let next = schedule_next(&flights);
        if !flights.is_empty() {
            self.0.insert(text, flights);
        }
        next
    }

    pub fn mark_started(&mut self, flight: &Flight) {
        flight.has_started.store(true, Relaxed);
    }

    pub fn invalidate(&mut self, text: &[u8]) {
        self.0
            .get(text)
            .into_iter()
            .flatten()
            .for_each(|flight| flight.invalidate());
    }

    pub fn invalidate_all(&mut self) {
        self.0
            .values()
            .flatten()
            .for_each(|flight| flight.invalidate());
    }
}

fn schedule_next(flights: &[Arc<Flight>]) -> Option<Arc<Flight>> {
    let is_scheduled = |flight: &Flight| flight.is_scheduled.load(Relaxed);
    let running = flights
        .iter()
        .filter(|flight| is_scheduled(flight) && !flight.is_private)
        .count();
    let may_run = |flight: &&Arc<Flight>| {
        !is_scheduled(flight) && (flight.is_private || running < MOST_RUNNING)
    };
    let next = flights.iter().find(may_run)?;
    next.is_scheduled.store(true, Relaxed);
    Some(Arc::clone(next))
}
