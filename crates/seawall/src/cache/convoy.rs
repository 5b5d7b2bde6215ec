//! The way through Redis: read, then claim a lease, then load or wait for the process that does.
//!
//! Flights that start together travel together, so each step costs one round trip for them all.
//! Whenever Redis fails, the flights that are left go straight to the loader.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};

use super::shared::Shared;
use super::trip::{Source, Trip};
use super::{Key, Value};
use crate::Error;
use crate::clock::Moment;
use crate::coherence::LogSnapshot;
use crate::store::{Claim, Claimed, Header, Store, StoreResult, Wait, Wake, identity};

/// After this many loads by others that were of no use (another `version`, a tag invalidated
/// each time), a flight loads without the lease rather than starve.
const MOST_LETDOWNS: u8 = 3;
const USUAL_PARTS: usize = 4;
const USUAL_PART: usize = 16;
/// Decoding more than this would keep a thread from other tasks for too long.
const PART_BYTES: usize = 48 * 1024;
/// After this many reads in a row have found nothing in Redis, the next is likely to be in vain.
const READS_IN_VAIN: usize = 4;

/// Sends for the flights that are boarding.
pub(super) fn call<K: Key, V: Value>(cache: &Arc<Shared<K, V>>) {
    let departure = Departure(Some(Arc::clone(cache)));
    cache.spawn(async move {
        // Lets the callers that are ready to run board too. It adds no timer and no delay.
        tokio::task::yield_now().await;
        if let Some(convoy) = departure.depart() {
            convoy.travel().await;
        }
    });
}

/// If its task never runs, it drops the boarding trips, which fails their waiters.
struct Departure<K, V>(Option<Arc<Shared<K, V>>>);

impl<K, V> Departure<K, V> {
    fn depart(mut self) -> Option<Convoy<K, V>> {
        self.take()
    }

    fn take(&mut self) -> Option<Convoy<K, V>> {
        let cache = self.0.take()?;
        let trips = cache.flights.lock().depart();
        Some(Convoy { cache, trips })
    }
}

impl<K, V> Drop for Departure<K, V> {
    fn drop(&mut self) {
        self.take();
    }
}

struct Convoy<K, V> {
    cache: Arc<Shared<K, V>>,
    /// Those that have neither landed nor gone their own way.
    trips: Vec<Trip<K, V>>,
}

impl<K: Key, V: Value> Convoy<K, V> {
    async fn travel(mut self) {
        let outcome = match self.store() {
            Some(store) => self.read_and_claim(&store).await,
            None => Ok(()),
        };
        self.load_the_rest(outcome);
    }

    /// A large convoy reads in parts, so that Redis and several threads can work on it at once.
    /// What they don't find is claimed together again, and so can share a query.
    async fn read_and_claim(&mut self, store: &Arc<dyn Store>) -> StoreResult<()> {
        // The claim finds entries too, so a few likely misses can save the read's round trip.
        let is_few = self.trips.len() <= USUAL_PARTS * USUAL_PART;
        if is_few && self.cache.reads_in_vain.load(Relaxed) >= READS_IN_VAIN {
            let (coherence, name) = (&self.cache.coherence, &self.cache.name);
            let basis = coherence
                .log_snapshot(store, store.run().await?, name)
                .await?;
            return self.claim(store, basis).await;
        }
        let by_count = self.trips.len().div_ceil(USUAL_PARTS).max(USUAL_PART);
        let by_bytes = PART_BYTES / self.cache.entry_bytes.load(Relaxed).max(1);
        let part_size = by_count.min(by_bytes).max(1);
        let mut parts = Vec::new();
        while self.trips.len() > part_size + part_size / 2 {
            let mut part = Self {
                cache: Arc::clone(&self.cache),
                trips: self.trips.split_off(self.trips.len() - part_size),
            };
            let store = Arc::clone(store);
            parts.push(tokio::spawn(async move {
                let outcome = part.read(&store).await.map(drop);
                (part.trips, outcome)
            }));
        }
        let mut basis = self.read(store).await;
        // A part that panicked has failed its own trips.
        for (trips, outcome) in join_all(parts).await.into_iter().rev().flatten() {
            self.trips.extend(trips);
            basis = outcome.and(basis);
        }
        self.claim(store, basis?).await
    }

    async fn read(&mut self, store: &Arc<dyn Store>) -> StoreResult<LogSnapshot> {
        let (coherence, name) = (&self.cache.coherence, &self.cache.name);
        let run = store.run().await?;
        let keys: Vec<&[u8]> = self.trips.iter().map(|t| &*t.flight.text).collect();
        let (basis, entries) = tokio::try_join!(
            coherence.log_snapshot(store, run, name),
            store.read(run, name, &keys)
        )?;
        self.cache.reads_in_vain.fetch_add(1, Relaxed);
        self.offer(store, &basis, &entries, Source::Stored).await?;
        Ok(basis)
    }

    /// Offers each trip its entry, if that still counts.
    async fn offer(
        &mut self,
        store: &Arc<dyn Store>,
        basis: &LogSnapshot,
        entries: &[Option<Vec<u8>>],
        source: Source,
    ) -> StoreResult<()> {
        let cache = &self.cache;
        if let Some(entry) = entries.iter().flatten().next() {
            cache.entry_bytes.store(entry.len(), Relaxed);
            cache.reads_in_vain.store(0, Relaxed);
        }
        let mut offers = Vec::new();
        for (trip, entry) in self.trips.iter_mut().zip(entries) {
            let decoded = entry.as_deref().and_then(Header::decode);
            let ours = decoded.filter(|(header, _)| header.version == cache.version);
            offers.extend(ours.map(|(header, encoded)| (trip, header, encoded)));
        }
        let stamps: Vec<_> = offers.iter().map(|(_, h, _)| (h.stamp, &*h.tags)).collect();
        let admitted = cache
            .coherence
            .admits(store, basis, &cache.name, &stamps)
            .await?;
        for ((trip, header, encoded), is_admitted) in offers.into_iter().zip(admitted) {
            if is_admitted {
                trip.offer(&header, encoded, basis.clock, source);
            }
        }

        for (trip, entry) in self.trips.iter_mut().zip(entries) {
            if let Some(entry) = entry.as_ref().filter(|_| !trip.has_landed()) {
                trip.rejected = identity(entry).to_vec();
            }
        }
        self.trips.retain(|trip| !trip.has_landed());
        Ok(())
    }

    /// The claim reads each entry again, in case it has arrived since.
    async fn claim(&mut self, store: &Arc<dyn Store>, basis: LogSnapshot) -> StoreResult<()> {
        while !self.trips.is_empty() {
            let claims = self.trips.iter().map(|trip| Claim {
                key: &trip.flight.text,
                rejected: &trip.rejected,
            });
            let claims: Vec<_> = claims.collect();
            let claimed = store.claim(basis.run, &self.cache.name, &claims).await?;

            let (mut to_load, mut entries) = (Vec::new(), Vec::new());
            for (mut trip, claimed) in std::mem::take(&mut self.trips).into_iter().zip(claimed) {
                match claimed {
                    Claimed::Lease(lease) => {
                        trip.lease = Some((lease, basis));
                        to_load.push(trip);
                    }
                    _ if trip.letdowns >= MOST_LETDOWNS => to_load.push(trip),
                    Claimed::Busy(wait) => self.cache.spawn(Self::wait(trip, wait)),
                    Claimed::Entry(entry) => {
                        // The first entry that a trip sees is not the result of a wait.
                        trip.letdowns += u8::from(!trip.rejected.is_empty());
                        self.trips.push(trip);
                        entries.push(Some(entry));
                    }
                }
            }
            self.cache.load(to_load);
            self.offer(store, &basis, &entries, Source::Stored).await?;
        }
        Ok(())
    }

    /// Waits for another flight's lease, and goes on as a convoy of one.
    fn wait(mut trip: Trip<K, V>, wait: Wait) -> BoxFuture<'static, ()> {
        let waiting = async move {
            let since = *trip.waiting_since.get_or_insert_with(Moment::now);
            let patience = trip.cache.patience(&trip.key);
            let failure = Arc::clone(trip.flight.failure());
            let wake = tokio::select! {
                biased;
                error = failure.wait() => return trip.fail(error.clone()),
                wake = wait.woken() => wake,
            };
            let pushed = match wake {
                Wake::Loaded(entry) => {
                    trip.letdowns += 1;
                    entry
                }
                Wake::Vacant if since.elapsed() < patience => None,
                Wake::Vacant => return trip.fail(Error::TimedOut(patience)),
            };
            let mut convoy = Self {
                cache: Arc::clone(&trip.cache),
                trips: vec![trip],
            };
            let outcome = convoy.take_or_claim(pushed).await;
            convoy.load_the_rest(outcome);
        };
        waiting.boxed()
    }

    async fn take_or_claim(&mut self, pushed: Option<Vec<u8>>) -> StoreResult<()> {
        let Some(store) = self.store() else {
            return Ok(());
        };
        let (coherence, name) = (&self.cache.coherence, &self.cache.name);
        let basis = coherence
            .log_snapshot(&store, store.run().await?, name)
            .await?;
        self.offer(&store, &basis, &[pushed], Source::Pushed)
            .await?;
        self.claim(&store, basis).await
    }

    fn load_the_rest(self, outcome: StoreResult<()>) {
        if let Err(cause) = outcome {
            tracing::debug!(cache = &*self.cache.name, %cause, "loading without Redis");
            // A Redis that refuses claims may still serve reads.
            self.cache.reads_in_vain.store(0, Relaxed);
        }
        self.cache.load(self.trips);
    }

    fn store(&self) -> Option<Arc<dyn Store>> {
        self.cache.coherence.usable_store().cloned()
    }
}
