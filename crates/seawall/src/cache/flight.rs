//! One search for a key at a time in this process, whoever waits for it (promise C1).
//!
//! A flight runs in a task of its own, so a cancelled caller harms no other. An invalidation
//! *detaches* it: later readers start a new one, and it may no longer fill the local tier.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::MutexGuard;
use tokio::sync::SetOnce;

use super::held::Held;
use super::loader::CallLoader;
use super::shared::Shared;
use super::trip::Trip;
use super::{Key, Value, convoy};
use crate::Error;
use crate::key::Text;
use crate::origin::{Depth, Urgency};
use crate::stats::Count;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// A caller has nothing to answer with.
    Miss,
    /// A caller has a value that an outage has put in doubt.
    Recheck,
    /// The entry is about to expire, or is being served stale.
    Refresh,
    /// With the TTL to load it for, if that is not the cache's.
    Warm(Option<Duration>),
}

impl Purpose {
    /// How much of a warm's TTL an entry must have left to be spared a load.
    pub fn warm_enough(ttl: Duration) -> Duration {
        ttl / 10 * 9
    }

    pub fn urgency(self) -> Urgency {
        match self {
            Self::Miss => Urgency::Caller,
            _ => Urgency::Background,
        }
    }
}

pub(super) enum Outcome<V> {
    Fresh(Held<V>),
    /// An expired value, which `stale_while_revalidate` allows.
    Stale(Held<V>),
    /// With the expired value that Redis had, if any.
    Failed(Error, Option<Held<V>>),
    /// A background flight found no spare budget.
    Declined,
}

pub(super) struct Flight<V> {
    pub text: Text,
    pub purpose: Purpose,
    /// The local tier's tick from before it sent anything.
    pub tick: u64,
    pub is_invalidated: AtomicBool,
    /// Whether it has landed without waiting for any load.
    pub is_redis_hit: AtomicBool,
    pub outcome: SetOnce<Outcome<V>>,
    convoy: u64,
    // Made when needed: most flights end at Redis.
    depth: OnceLock<Depth>,
    failure: OnceLock<Arc<SetOnce<Error>>>,
}

impl<V> Flight<V> {
    pub fn depth(&self) -> &Depth {
        self.depth.get_or_init(Depth::default)
    }

    /// Shared with the flights that readers without trust start beside this one. An error is never
    /// an old value, so they may have it; else each would try the database in turn.
    pub fn failure(&self) -> &Arc<SetOnce<Error>> {
        self.failure.get_or_init(Arc::default)
    }
}

pub(super) struct Flights<K, V> {
    attached: HashMap<Text, Arc<Flight<V>>>,
    /// The flights of the next convoy, which have sent nothing yet.
    boarding: Vec<Trip<K, V>>,
    next_convoy: u64,
}

impl<K, V> Flights<K, V> {
    pub fn new() -> Self {
        Self {
            attached: HashMap::default(),
            boarding: Vec::new(),
            next_convoy: 0,
        }
    }

    pub fn invalidate(&mut self, text: &[u8]) {
        if let Some(flight) = self.attached.remove(text) {
            flight.is_invalidated.store(true, Relaxed);
        }
    }

    /// Detaches a flight that has ended, and tells whether it was attached until now.
    pub fn retire(&mut self, flight: &Arc<Flight<V>>) -> bool {
        let attached = self.attached.get(&flight.text);
        let was_attached = attached.is_some_and(|attached| Arc::ptr_eq(attached, flight));
        if was_attached {
            self.attached.remove(&flight.text);
        }
        was_attached
    }

    pub fn depart(&mut self) -> Vec<Trip<K, V>> {
        self.next_convoy += 1;
        std::mem::take(&mut self.boarding)
    }
}

/// Holds the cache still: no flight lands and no key is invalidated meanwhile. So a reader that
/// finds neither an entry nor a flight cannot have missed one turning into the other.
pub(super) struct Desk<'a, K: Key, V: Value> {
    flights: MutexGuard<'a, Flights<K, V>>,
    /// After `flights`, so that it drops once they are unlocked.
    call: ConvoyCall<'a, K, V>,
}

struct ConvoyCall<'a, K: Key, V: Value> {
    cache: &'a Arc<Shared<K, V>>,
    is_needed: bool,
}

impl<'a, K: Key, V: Value> Desk<'a, K, V> {
    pub fn open(cache: &'a Arc<Shared<K, V>>) -> Self {
        let is_needed = false;
        Self {
            flights: cache.flights.lock(),
            call: ConvoyCall { cache, is_needed },
        }
    }

    pub fn attached(&self, text: &[u8]) -> Option<&Arc<Flight<V>>> {
        self.flights.attached.get(text)
    }

    /// Whether the flight's first request will be sent after now.
    pub fn is_boarding(&self, flight: &Flight<V>) -> bool {
        flight.convoy == self.flights.next_convoy
    }

    /// Starts a flight, in place of the key's attached one if it has one.
    pub fn start(
        &mut self,
        key: &K,
        text: &Text,
        purpose: Purpose,
        loader: Option<CallLoader<V>>,
    ) -> Arc<Flight<V>> {
        let cache = self.call.cache;
        let flight = Arc::new(Flight {
            text: text.clone(),
            purpose,
            tick: cache.local.marks.tick(),
            is_invalidated: AtomicBool::new(false),
            is_redis_hit: AtomicBool::new(false),
            outcome: SetOnce::new(),
            convoy: self.flights.next_convoy,
            depth: OnceLock::new(),
            failure: OnceLock::new(),
        });
        let trip = Trip::new(Arc::clone(cache), Arc::clone(&flight), key.clone(), loader);
        let attached = &mut self.flights.attached;
        if let Some(earlier) = attached.insert(text.clone(), Arc::clone(&flight))
            && !earlier.failure().initialized()
        {
            let _ = flight.failure.set(Arc::clone(earlier.failure()));
        }
        self.call.is_needed |= self.flights.boarding.is_empty();
        self.flights.boarding.push(trip);
        flight
    }

    /// Replaces an entry in the background, unless a flight is at it already.
    pub fn refresh(&mut self, key: &K, text: &Text, loader: Option<CallLoader<V>>) {
        if self.attached(text).is_none() {
            self.call.cache.counters.add(Count::Expiries, 1);
            self.start(key, text, Purpose::Refresh, loader);
        }
    }
}

impl<K: Key, V: Value> Drop for ConvoyCall<'_, K, V> {
    fn drop(&mut self) {
        if self.is_needed {
            convoy::call(self.cache);
        }
    }
}
