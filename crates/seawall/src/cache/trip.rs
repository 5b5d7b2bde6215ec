//! The working side of a flight: takes an entry from Redis or from the loader, and lands it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::expiry::{refresh_moment, refresh_window};
use super::flight::{Desk, Flight, Outcome, Purpose};
use super::held::{Arrival, Held};
use super::loader::CallLoader;
use super::shared::Shared;
use super::{Key, Value};
use crate::Error;
use crate::clock::Moment;
use crate::coherence::LogSnapshot;
use crate::origin::Loaded;
use crate::store::{Fill, Header, Keep, Lease, LogPosition, ServerClock};

/// Lands with an error if it is dropped, so that no waiter hangs.
pub(super) struct Trip<K, V> {
    pub cache: Arc<Shared<K, V>>,
    pub flight: Arc<Flight<V>>,
    pub key: K,
    pub loader: Option<CallLoader<V>>,
    /// The identity of the entry in Redis that is of no use.
    pub rejected: Vec<u8>,
    /// How many loads by others have come to nothing for this trip.
    pub letdowns: u8,
    pub waiting_since: Option<Moment>,
    /// With the basis from before the load.
    pub lease: Option<(Lease, LogSnapshot)>,
    backup: Option<Arrival<V>>,
}

/// How an entry came from Redis.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Stored,
    /// From the load that the trip waited for, so it is as fresh as any can be.
    Pushed,
}

impl<K: Key, V: Value> Trip<K, V> {
    pub fn new(
        cache: Arc<Shared<K, V>>,
        flight: Arc<Flight<V>>,
        key: K,
        loader: Option<CallLoader<V>>,
    ) -> Self {
        Self {
            cache,
            flight,
            key,
            loader,
            rejected: Vec::new(),
            letdowns: 0,
            waiting_since: None,
            lease: None,
            backup: None,
        }
    }

    /// Lands with an entry whose stamp has been checked, if it serves the flight's purpose.
    pub fn offer(&mut self, header: &Header, encoded: &[u8], clock: ServerClock, source: Source) {
        let Some(arrival) = self.decode(header, encoded, clock) else {
            return self.cache.undecodable.call_once(|| {
                let advice =
                    "if its type has changed, raise `version`; JSON cannot hold NaN or infinity";
                tracing::warn!(
                    cache = &*self.cache.name,
                    "a value in Redis does not decode, and is loaded again: {advice}"
                );
            });
        };
        let (held, now) = (&arrival.held, Moment::now());
        let needed = match self.flight.purpose {
            Purpose::Miss | Purpose::Recheck => Duration::ZERO,
            Purpose::Warm(Some(ttl)) if held.value.is_some() => Purpose::warm_enough(ttl),
            _ => refresh_window(held.ttl(), took(header)),
        };
        let may_be_stale = self.flight.purpose == Purpose::Miss;
        let outcome = if source == Source::Pushed || now + needed < held.expires_at {
            Outcome::Fresh(held.clone())
        } else if may_be_stale && now < self.cache.expiry.revalidating_until(held) {
            Outcome::Stale(held.clone())
        } else {
            self.backup = Some(arrival);
            return;
        };
        self.flight
            .is_redis_hit
            .store(source == Source::Stored, Relaxed);
        self.land(Some(&arrival), outcome);

        // Without a local tier no later read would find that a refresh is due.
        if may_be_stale && !self.cache.local.is_enabled && arrival.refresh_at <= now {
            Desk::open(&self.cache).refresh(&self.key, &self.flight.text, self.loader.take());
        }
    }

    /// Lands with the loader's result. Redis is told first, so that a process which exits as
    /// soon as it has its answer leaves no lease behind.
    pub async fn finish(mut self, loaded: Result<Loaded<V>, Error>) {
        let (lease, basis) = self.lease.take().unzip();
        let (arrival, entry) = match loaded.and_then(|loaded| self.encode(loaded, basis)) {
            Ok((arrival, entry)) => (Ok(arrival), Some(entry)),
            Err(error) => (Err(error), None),
        };
        if let Err(error) = &arrival
            && !self.is_declined(error)
        {
            let _ = self.flight.failure().set(error.clone());
        }
        if let (Some(lease), Some(store)) = (lease, self.cache.coherence.usable_store()) {
            let kept = |(entry, arrival): (Vec<u8>, &Arrival<V>)| {
                let keep = self.keep(&arrival.held);
                (entry, keep)
            };
            let entry = entry.zip(arrival.as_ref().ok()).map(kept);
            // The value is good whether or not Redis takes it.
            let _ = store.fill(vec![Fill { lease, entry }]).await;
        }
        match arrival {
            Ok(arrival) => self.land(Some(&arrival), Outcome::Fresh(arrival.held.clone())),
            Err(error) => self.fail(error),
        }
    }

    fn decode(&self, header: &Header, encoded: &[u8], clock: ServerClock) -> Option<Arrival<V>> {
        let value = match header.codec {
            Some(codec) => Some(Arc::new(codec.decode(encoded)?)),
            None => None,
        };
        let held = Held {
            value,
            loaded_at: clock.local(header.loaded_at),
            expires_at: clock.local(header.expires_at),
            tags: (!header.tags.is_empty()).then(|| Arc::new(header.tags.clone())),
        };
        Some(arrival(held, encoded.len(), took(header)))
    }

    /// Values are encoded without Redis too: that weighs them, and shows a bad one at once.
    fn encode(
        &self,
        loaded: Loaded<V>,
        basis: Option<LogSnapshot>,
    ) -> Result<(Arrival<V>, Vec<u8>), Error> {
        let cache = &self.cache;
        let warmed = match self.flight.purpose {
            Purpose::Warm(ttl) => ttl,
            _ => None,
        };
        let held = cache.describe(&self.key, loaded.value, warmed)?;
        let on_server = |moment| basis.map_or(0, |basis| basis.clock.server(moment));
        let header = Header {
            codec: held.value.as_ref().map(|_| cache.codec),
            version: cache.version,
            stamp: basis.map_or(LogPosition::default(), |basis| basis.stamp),
            loaded_at: on_server(held.loaded_at),
            expires_at: on_server(held.expires_at),
            load_micros: loaded.took.as_micros().try_into().unwrap_or(u32::MAX),
            tags: held.tags().to_vec(),
        };
        let mut entry = header.encode();
        let header_bytes = entry.len();
        if let Some(value) = &held.value {
            cache.codec.encode(&**value, &mut entry)?;
        }
        Ok((
            arrival(held, entry.len() - header_bytes, loaded.took),
            entry,
        ))
    }

    fn keep(&self, held: &Held<V>) -> Keep {
        if held.value.is_none() && !self.cache.may_store_absence(&self.flight.text) {
            return Keep::Not;
        }
        self.cache.expiry.keep(held)
    }
}

impl<K, V> Trip<K, V> {
    pub fn has_landed(&self) -> bool {
        self.flight.outcome.initialized()
    }

    pub fn fail(&mut self, error: Error) {
        if self.is_declined(&error) {
            return self.land(None, Outcome::Declined);
        }
        let is_invalidated = self.flight.is_invalidated.load(Relaxed);
        let backup = self.backup.take().filter(|_| !is_invalidated);
        self.land(
            None,
            Outcome::Failed(error, backup.map(|backup| backup.held)),
        );
    }

    fn is_declined(&self, error: &Error) -> bool {
        self.flight.purpose != Purpose::Miss && matches!(error, Error::Overloaded { .. })
    }

    fn land(&self, arrival: Option<&Arrival<V>>, outcome: Outcome<V>) {
        let (cache, flight) = (&self.cache, &self.flight);
        let mut flights = cache.flights.lock();
        if let (true, Some(arrival)) = (flights.retire(flight), arrival) {
            cache.local.insert(&flight.text, arrival, flight.tick);
        }
        drop(flights);
        let _ = flight.outcome.set(outcome);
    }
}

impl<K, V> Drop for Trip<K, V> {
    fn drop(&mut self) {
        if !self.has_landed() {
            let is_panic = std::thread::panicking();
            self.fail(if is_panic {
                Error::Panicked
            } else {
                Error::Closed
            });
        }
    }
}

fn arrival<V>(held: Held<V>, value_bytes: usize, load_took: Duration) -> Arrival<V> {
    Arrival {
        encoded_bytes: value_bytes + size_of_val(held.tags()),
        refresh_at: refresh_moment(&held, load_took),
        held,
    }
}

fn took(header: &Header) -> Duration {
    Duration::from_micros(header.load_micros.into())
}
