//! What a cache's handles and tasks share.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Once};
use std::time::Duration;

use parking_lot::Mutex;

use super::expiry::Expiry;
use super::flight::Flights;
use super::held::Held;
use super::loader::Loader;
use super::local::Local;
use super::trip::Trip;
use super::{Key, Value};
use crate::clock::Moment;
use crate::coherence::{Coherence, Subscriber};
use crate::gate::Gates;
use crate::monitor::MonitoredCache;
use crate::origin::Errand;
use crate::rate_limiter::RateLimiter;
use crate::stats::Counters;
use crate::store::{LEASE_TIME, MAX_TAGS, Subject, Tag};
use crate::{CacheStats, Codec, Error, Invalidator};

/// How much of Redis one process may fill with one cache's absences in each `absent_ttl`.
const ABSENT_BYTES: usize = 4 * 1024 * 1024;
/// What an absence takes in Redis beyond its key.
const ABSENCE_BYTES: usize = 200;

type OfValue<K, V, T> = Option<Box<dyn Fn(&K, &V) -> T + Send + Sync>>;
type OfKey<K, T> = Option<Box<dyn Fn(&K) -> T + Send + Sync>>;

/// The user's functions, other than the loader.
pub(super) struct Hooks<K, V> {
    pub ttl_for: OfValue<K, V, Option<Duration>>,
    pub tags: OfValue<K, V, Vec<Tag>>,
    pub fallback: OfKey<K, Option<V>>,
}

pub(super) struct Shared<K, V> {
    pub name: Arc<str>,
    pub coherence: Arc<Coherence>,
    pub invalidator: Invalidator,
    pub codec: Codec,
    pub version: u32,
    pub expiry: Expiry,
    pub hooks: Hooks<K, V>,
    pub local: Local<V>,
    pub gates: Gates<K>,
    pub flights: Mutex<Flights<K, V>>,
    pub loader: Loader<K, V>,
    /// The size of an entry that was read lately.
    pub entry_bytes: AtomicUsize,
    /// How many reads there have been since Redis last had an entry.
    pub reads_in_vain: AtomicUsize,
    pub undecodable: Once,
    pub absence_pace: RateLimiter,
    pub counters: Arc<Counters>,
}

impl<K: Key, V: Value> Shared<K, V> {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.invalidator.wall.runtime().spawn(task);
    }

    /// Sends the trips to the loader, each in a task of its own.
    pub fn load(&self, trips: Vec<Trip<K, V>>) {
        if trips.is_empty() {
            return;
        }
        for mut trip in trips {
            let errand = Errand {
                key: trip.key.clone(),
                text: trip.flight.text.clone(),
                urgency: trip.flight.purpose.urgency(),
                depth: trip.flight.depth().clone(),
            };
            let load = self.loader.order(errand, trip.loader.take());
            self.spawn(async move { trip.finish(load.await).await });
        }
        self.loader.dispatch().for_each(|task| self.spawn(task));
    }

    /// How long a flight waits for other processes: time for one loader to hang, and the next
    /// to succeed.
    pub fn patience(&self, key: &K) -> Duration {
        let doorway = self.loader.doorway(key);
        let loads = doorway.load_timeout.saturating_mul(2);
        let queue = doorway.budget.origin.queue_timeout;
        loads.saturating_add(queue).saturating_add(LEASE_TIME)
    }

    /// Gives a value that has just been loaded its lifetime and its tags.
    pub fn describe(
        &self,
        key: &K,
        value: Option<Arc<V>>,
        warmed: Option<Duration>,
    ) -> Result<Held<V>, Error> {
        let Hooks { ttl_for, tags, .. } = &self.hooks;
        let loaded_at = Moment::now();
        let (ttl, tags) = match &value {
            Some(value) => {
                let own = ttl_for.as_ref().and_then(|ttl_for| ttl_for(key, value));
                let tags = tags.as_ref().map(|tags| tags(key, value));
                (self.expiry.of_value(own, warmed), tags)
            }
            None => {
                let tags = tags.as_ref().map(|_| vec![Tag::absence(&self.name)]);
                (self.expiry.of_absence(), tags)
            }
        };
        if let Some(count) = tags.as_ref().map(Vec::len).filter(|&n| n > MAX_TAGS) {
            let reason = format!("it has {count} tags, and the limit is {MAX_TAGS}");
            return Err(Error::BadValue(reason));
        }
        Ok(Held {
            value,
            loaded_at,
            expires_at: loaded_at + ttl,
            tags: tags.filter(|tags| !tags.is_empty()).map(Arc::new),
        })
    }

    /// Caps the absences in Redis, so that a flood of unknown keys cannot push values out.
    pub fn may_store_absence(&self, text: &[u8]) -> bool {
        let per_ttl = ABSENT_BYTES / (ABSENCE_BYTES + text.len());
        let span = self.expiry.absent_ttl / per_ttl as u32;
        self.absence_pace.allows(Moment::now(), span)
    }
}

impl<K: Key, V: Value> Subscriber for Shared<K, V> {
    fn apply(&self, subject: &Subject) {
        match subject {
            Subject::Keys(keys) => {
                for text in keys {
                    let mut flights = self.flights.lock();
                    flights.invalidate(text);
                    self.local.remove(text);
                }
            }
            Subject::Tags(tags) => self.local.marks.invalidate(tags),
            Subject::Everything => self.local.marks.clear(),
        }
    }

    fn mark_unconfirmed(&self) {
        self.local.marks.mark_unconfirmed();
    }
}

impl<K: Key, V: Value> MonitoredCache for Shared<K, V> {
    fn stats(&self) -> CacheStats {
        let (entries, bytes) = self.local.records_and_bytes();
        CacheStats {
            local_entries: entries as u64,
            local_bytes: bytes as u64,
            ..self.counters.stats()
        }
    }

    fn counters(&self) -> &Counters {
        &self.counters
    }

    fn is_gate_open(&self) -> bool {
        self.gates.is_open(Moment::now())
    }

    fn reads_from(&self, origin: &str) -> bool {
        let mut doorways = self.loader.doorways.iter();
        doorways.any(|doorway| *doorway.budget.origin.name == *origin)
    }
}
