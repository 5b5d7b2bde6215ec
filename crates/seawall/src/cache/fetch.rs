//! Gets a value that this process lacks: read, validate, claim the lease, wait or load, fill.
//!
//! Fetches that begin together form a batch, and share each round trip. They run in tasks of their
//! own, so a caller that is cancelled or slow to poll harms no other. Whenever Redis fails, the
//! fetches that are left go straight to the loader.
//!
//! # Races
//!
//! In each of these a writer W commits a change to the row and invalidates it, while a fetch F is
//! under way. No reader that begins after W has returned may get the old row (promise C2).
//!
//! **A slow load.**
//! 1. F takes the lease, and its loader reads the old row.
//! 2. W revokes the lease and deletes the entry.
//! 3. F fills Redis. Its lease is gone, so nothing is stored.
//!
//! **A slow reply.**
//! 1. Redis or the loader sends F the old row.
//! 2. This process applies W's invalidation, which marks F's flight. Later readers do not join it.
//! 3. F completes. It answers its earlier readers, and leaves the local tier alone.
//!
//! **A `clear`, a tag or a dependency**, none of which deletes an entry or revokes a lease.
//! 1. F takes a snapshot of the log's position, and its loader reads the old row.
//! 2. W appends to the log.
//! 3. F stores the old row, stamped with the position from step 1.
//! 4. Whoever reads that entry compares its stamp with W's position, and takes it for a miss.
//!
//! **A shard that W cannot reach**, where the entry and the lease therefore stay.
//! 1. W appends to the log, which records that it missed the shard.
//! 2. F takes a snapshot, which has that record, and reads the old entry or waits for the old load.
//! 3. The shard is repaired, and the record is removed.
//! 4. F still goes by its first snapshot, and takes the old entry for a miss.
//!
//! **A conditional loader**, which is shown the expired value and may answer that it is unchanged.
//! 1. F reads the expired entry, and waits for the lease.
//! 2. W deletes the entry.
//! 3. F takes the lease, reads again, and finds nothing to show. A later W would revoke the lease.
//!
//! **A process without trust**, which may have missed W altogether.
//! 1. F sends its read, and Redis replies with the old row.
//! 2. W deletes the entry, and returns without waiting for this process.
//! 3. A reader begins here. It joins only a flight that starts after it began, so not F's.
//!
//! **A tag that is written faster than its value loads** must not keep a waiter waiting (promise C8).
//! 1. A reader notes the log's position, and F waits for another process's load.
//! 2. That load's entry is outdated when it arrives. F completes with it all the same.
//! 3. If its stamp is before the reader's position, the reader waits for the next load. That one
//!    begins after the reader did, so the reader takes its value even if it is outdated too.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};

use super::local::Validity;
use super::single_flight::{Flight, Flights, Outcome, Purpose};
use super::state::CacheState;
use crate::batch::Batcher;
use crate::clock::Moment;
use crate::coherence::LogSnapshot;
use crate::origin::LoadRequest;
use crate::store::{
    Claim, Claimed, Header, LEASE_TIME, Lease, LeaseEnd, LeaseWait, LogPosition, Store,
    StoreResult, identity,
};
use crate::value::{CachedValue, FetchStart, Loaded, refresh_moment, refresh_window};
use crate::{Error, Footing};

/// If a fetch has waited this often for another process's load and could use none of the results,
/// it loads the key without the lease. This happens while two `version`s run, and seldom otherwise.
pub(super) const MOST_UNUSABLE_RESULTS: u8 = 3;
/// A batch reads in parts, so that Redis and several threads work on it at once.
const USUAL_PARTS: usize = 2;
const SMALLEST_PART: usize = 16;
/// Decoding more than this in one part would keep a thread from other tasks for too long.
const PART_BYTES: usize = 48 * 1024;
/// After this many reads in a row have found nothing, a small batch skips the read. The claim
/// finds entries too, but is slower at it.
const EMPTY_READS_TO_SKIP: usize = 4;
const LARGEST_SKIPPING_BATCH: usize = 64;

/// Starts one cache's fetches.
#[derive(Default)]
pub(super) struct Fetcher {
    pending: Batcher<Fetch>,
    /// Whether the last batch had several keys, so that more callers are likely to be on their way.
    is_busy: Arc<AtomicBool>,
}

/// The work for one flight. If it is dropped, the flight fails, so that no reader hangs.
struct Fetch {
    cache: Arc<CacheState>,
    flight: Arc<Flight>,
    start: FetchStart,
    /// The key's fingerprint in Redis.
    fingerprint: u64,
    /// The position of the last change that a writer could not delete on the key's shard.
    missed_through: LogPosition,
    /// The first bytes of the entry in Redis that is of no use.
    rejected: Vec<u8>,
    /// A valid entry that has expired, or is about to.
    expired: Option<CachedValue>,
    unusable_results: u8,
    /// When it first had to wait for a lease, with the position of the log that was known then.
    first_wait: Option<(Moment, Option<LogPosition>)>,
    /// With the snapshot from before the load.
    lease: Option<(Lease, LogSnapshot)>,
}

/// How an entry came from Redis.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Stored,
    /// From the load that the fetch waited for, so it is as fresh as any can be.
    Pushed,
}

impl Fetcher {
    /// Lets `plan` find and begin flights under one lock. Then it spawns a task that fetches the new
    /// ones, and any others that come before it runs.
    pub fn plan<R>(&self, cache: &Arc<CacheState>, plan: impl FnOnce(&mut Flights) -> R) -> R {
        let mut flights = cache.flights.lock();
        let planned = plan(&mut flights);
        let (new, has_other_flights) = (
            std::mem::take(&mut flights.to_fetch),
            flights.key_count() > 1,
        );
        drop(flights);
        let new = new.into_iter().map(|flight| Fetch::new(cache, flight));
        let Some(pending) = self.pending.push(new) else {
            return planned;
        };
        let is_busy = Arc::clone(&self.is_busy);
        cache.spawn(async move {
            if has_other_flights || is_busy.load(Relaxed) {
                // This lets the callers that are ready to run add their keys. It sets no timer.
                tokio::task::yield_now().await;
            }
            let batch = pending.take_all();
            is_busy.store(batch.len() > 1, Relaxed);
            fetch(batch).await;
        });
        planned
    }
}

/// Each step completes some of the batch's fetches, or hands them to another task.
async fn fetch(mut batch: Vec<Fetch>) {
    let Some(cache) = batch.first().map(|fetch| Arc::clone(&fetch.cache)) else {
        return;
    };
    let flights = batch.iter().map(|fetch| &*fetch.flight);
    cache.flights.lock().start_batch(flights);
    let start = FetchStart {
        generation: cache.local.generation(),
        tag_sequence: Some(cache.coherence.tags.sequence()),
    };
    batch.iter_mut().for_each(|fetch| fetch.start = start);
    if let Some(store) = cache.coherence.usable_store() {
        let through_redis = async {
            check_key_shapes(&cache, &**store, &mut batch).await;
            let snapshot = read(&cache, store, &mut batch).await?;
            claim(&cache, &**store, snapshot, &mut batch).await
        };
        // It is boxed so that the task of a cache without Redis stays small.
        note_failure(&cache, Box::pin(through_redis).await);
    } else if !cache.coherence.has_store() {
        let shape = batch[0].flight.key().shape();
        cache.invalidator.registration.learn(&shape);
    }
    load(&cache, batch).await;
}

/// Fails the fetches whose key has another shape than the keys that the fleet uses for this cache.
async fn check_key_shapes(cache: &CacheState, store: &dyn Store, batch: &mut Vec<Fetch>) {
    let mut last_fitting = None;
    for fetch in batch.iter_mut() {
        let shape = fetch.flight.key().shape();
        fetch.fingerprint = fetch.flight.key().stored_fingerprint(&shape);
        if last_fitting.as_ref() != Some(&shape) {
            match cache.invalidator.registration.register(store, &shape).await {
                Ok(()) => last_fitting = Some(shape),
                Err(conflict) => fetch.fail(conflict),
            }
        }
    }
    batch.retain(Fetch::is_pending);
}

async fn read(
    cache: &Arc<CacheState>,
    store: &Arc<dyn Store>,
    batch: &mut Vec<Fetch>,
) -> StoreResult<LogSnapshot> {
    let is_peek = |fetch: &Fetch| fetch.flight.purpose == Purpose::Peek;
    let expects_nothing = cache.empty_reads.load(Relaxed) >= EMPTY_READS_TO_SKIP;
    if expects_nothing && batch.len() <= LARGEST_SKIPPING_BATCH && !batch.iter().any(is_peek) {
        return cache
            .coherence
            .current_snapshot(&**store, &cache.name)
            .await;
    }

    let by_count = batch.len().div_ceil(USUAL_PARTS).max(SMALLEST_PART);
    let part_size = by_count
        .min(PART_BYTES / cache.entry_bytes.load(Relaxed).max(1))
        .max(1);
    let mut parts = Vec::new();
    while batch.len() > part_size + part_size / 2 {
        let (cache, store) = (Arc::clone(cache), Arc::clone(store));
        let mut part = batch.split_off(batch.len() - part_size);
        parts.push(tokio::spawn(async move {
            (read_part(&cache, &*store, &mut part).await, part)
        }));
    }
    let mut snapshot = read_part(cache, &**store, batch).await;
    // The misses of all parts go on together, so that they can share a query. A part that panicked
    // has failed its own fetches.
    for (outcome, part) in join_all(parts).await.into_iter().rev().flatten() {
        batch.extend(part);
        snapshot = outcome.and(snapshot);
    }
    // A peek that has found nothing ends here. Dropping it tells its reader so.
    batch.retain(|fetch| !is_peek(fetch));
    snapshot
}

async fn read_part(
    cache: &CacheState,
    store: &dyn Store,
    part: &mut Vec<Fetch>,
) -> StoreResult<LogSnapshot> {
    let run = store.run().await?;
    let keys: Vec<&[u8]> = part.iter().map(|fetch| &*fetch.flight.key().text).collect();
    let (snapshot, entries) = tokio::try_join!(
        biased;
        cache.coherence.log_snapshot(store, run, &cache.name),
        store.read(run, &cache.name, &keys)
    )?;
    cache.empty_reads.fetch_add(1, Relaxed);
    validate(cache, store, &snapshot, part, entries, Source::Stored).await?;
    Ok(snapshot)
}

/// Completes each fetch whose entry is valid and fresh enough. The others note theirs as rejected.
async fn validate(
    cache: &CacheState,
    store: &dyn Store,
    snapshot: &LogSnapshot,
    batch: &mut Vec<Fetch>,
    entries: Vec<Option<Vec<u8>>>,
    source: Source,
) -> StoreResult<()> {
    if let Some(entry) = entries.iter().flatten().next() {
        cache.entry_bytes.store(entry.len(), Relaxed);
        cache.empty_reads.store(0, Relaxed);
    }
    let (converter, mut candidates) = (&cache.converter, Vec::with_capacity(batch.len()));
    for (fetch, entry) in batch.iter_mut().zip(&entries) {
        fetch.note_missed_deletions(snapshot);
        let is_for_this_key = |header: &Header| {
            header
                .fingerprints
                .is_none_or(|written| written.key == fetch.fingerprint)
        };
        let decoded = entry.as_deref().and_then(Header::decode);
        let ours = decoded
            .filter(|(header, _)| {
                header.version == converter.settings.version && is_for_this_key(header)
            })
            .filter(|(header, _)| !header.stamp.is_before(fetch.missed_through));
        candidates.extend(ours.map(|(header, encoded)| (fetch, header, encoded)));
    }
    let headers: Vec<_> = candidates.iter().map(|(_, header, _)| header).collect();
    let are_valid = cache
        .coherence
        .validate(store, snapshot, &cache.name, &headers)
        .await?;
    let now = Moment::now();
    for ((fetch, header, encoded), is_valid) in candidates.into_iter().zip(are_valid) {
        let is_worth_decoding = is_valid || fetch.first_wait.is_some();
        let (key, start) = (fetch.flight.key(), fetch.start);
        let decode = || converter.decode_entry(key, (&header, encoded), snapshot.clock, start);
        match is_worth_decoding.then(decode).flatten() {
            Some(cached) if is_valid => {
                let load_took = Duration::from_micros(header.load_micros.into());
                fetch.use_entry(cached, load_took, source, now);
            }
            Some(cached) if source == Source::Pushed || now < cached.expires_at => {
                let outdated = Outcome::Outdated {
                    cached,
                    stamp: header.stamp,
                    needed: fetch.first_wait.and_then(|(_, needed)| needed),
                };
                fetch.complete(outdated, None);
            }
            _ => {}
        }
    }

    for (fetch, entry) in batch.iter_mut().zip(&entries) {
        if let Some(entry) = entry.as_ref().filter(|_| fetch.is_pending()) {
            fetch.rejected = identity(entry).to_vec();
        }
    }
    batch.retain(Fetch::is_pending);
    Ok(())
}

/// Asks for each key's lease. The claim reads the entry again, in case one has arrived since.
/// What is left in the batch afterwards is to be loaded.
async fn claim(
    cache: &CacheState,
    store: &dyn Store,
    snapshot: LogSnapshot,
    batch: &mut Vec<Fetch>,
) -> StoreResult<()> {
    while !batch.is_empty() {
        let claims: Vec<_> = batch.iter().map(Fetch::claim).collect();
        let claimed = store.claim(snapshot.run, &cache.name, &claims).await?;

        let (mut to_load, mut entries) = (Vec::new(), Vec::new());
        for (mut fetch, claimed) in std::mem::take(batch).into_iter().zip(claimed) {
            fetch.note_missed_deletions(&snapshot);
            match claimed {
                Claimed::Unreachable(_) => to_load.push(fetch),
                Claimed::Lease(lease) => {
                    fetch.lease = Some((lease, snapshot.clone()));
                    to_load.push(fetch);
                }
                _ if fetch.unusable_results >= MOST_UNUSABLE_RESULTS => to_load.push(fetch),
                Claimed::Busy(_) if !fetch.flight.may_wait => to_load.push(fetch),
                Claimed::Busy(lease) => {
                    let needed = cache
                        .coherence
                        .past_own_changes(snapshot.stamp, snapshot.clock.sent);
                    let (since, _) = *fetch.first_wait.get_or_insert((Moment::now(), needed));
                    cache.spawn(wait(fetch, lease, since));
                }
                Claimed::Entry(entry) => {
                    // If the fetch had rejected an entry, another process has loaded once more since.
                    fetch.unusable_results += u8::from(!fetch.rejected.is_empty());
                    batch.push(fetch);
                    entries.push(Some(entry));
                }
            }
        }
        if cache.expiry().shows_expired && !to_load.is_empty() {
            // The loader is shown the expired entry, so that is read again now that the lease is held.
            for fetch in &mut to_load {
                (fetch.expired, fetch.first_wait) = (None, None);
            }
            note_failure(cache, read_part(cache, store, &mut to_load).await.map(drop));
        }
        if batch.is_empty() {
            *batch = to_load;
            break;
        }
        request_loads(cache, to_load)
            .into_iter()
            .for_each(|load| cache.spawn(load));
        validate(cache, store, &snapshot, batch, entries, Source::Stored).await?;
    }
    Ok(())
}

/// Waits for the lease's holder. If that pushes no usable entry, the fetch claims again.
fn wait(mut fetch: Fetch, lease: LeaseWait, since: Moment) -> BoxFuture<'static, ()> {
    let waiting = async move {
        let cache = Arc::clone(&fetch.cache);
        // This is time for one loader to hang, and for the next to succeed.
        let longest_load = cache.origin(fetch.flight.key()).longest_load();
        let limit = longest_load.saturating_mul(2).saturating_add(LEASE_TIME);
        // The holder's loader may in turn be waiting for this process.
        let graph = cache.invalidator.wall.loader_graph();
        let end = tokio::select! {
            biased;
            end = lease.ended() => end,
            never = graph.share(&cache.coherence) => match never {},
        };
        let pushed = match end {
            LeaseEnd::Loaded(entry) => {
                fetch.unusable_results += 1;
                entry
            }
            LeaseEnd::Released if since.elapsed() < limit => None,
            LeaseEnd::Released => return fetch.fail(Error::TimedOut(limit)),
        };
        let mut batch = vec![fetch];
        if let Some(store) = cache.coherence.usable_store().map(|store| &**store) {
            let through_redis = async {
                let (coherence, pushed) = (&cache.coherence, vec![pushed]);
                let snapshot = coherence.current_snapshot(store, &cache.name).await?;
                validate(&cache, store, &snapshot, &mut batch, pushed, Source::Pushed).await?;
                claim(&cache, store, snapshot, &mut batch).await
            };
            note_failure(&cache, through_redis.await);
        }
        load(&cache, batch).await;
    };
    waiting.boxed()
}

fn note_failure(cache: &CacheState, outcome: StoreResult<()>) {
    if let Err(cause) = outcome {
        tracing::debug!(cache = &*cache.name, %cause, "loading without Redis");
        // A Redis that refuses claims may still serve reads.
        cache.empty_reads.store(0, Relaxed);
    }
}

/// Loads and fills each key. The last one does so in this task, and the others in their own.
async fn load(cache: &CacheState, batch: Vec<Fetch>) {
    let mut loads = request_loads(cache, batch);
    let last = loads.pop();
    loads.into_iter().for_each(|load| cache.spawn(load));
    if let Some(load) = last {
        load.await;
    }
}

fn request_loads(cache: &CacheState, mut batch: Vec<Fetch>) -> Vec<BoxFuture<'static, ()>> {
    batch.retain(|fetch| fetch.flight.purpose != Purpose::Peek);
    let origin_of = |fetch: &Fetch| cache.origin_index(fetch.flight.key());
    batch.sort_by_cached_key(origin_of);
    let mut results = Vec::with_capacity(batch.len());
    for same_origin in batch.chunk_by_mut(|a, b| origin_of(a) == origin_of(b)) {
        let origin = &cache.origins[origin_of(&same_origin[0])];
        results.extend(origin.load(same_origin.iter_mut().map(Fetch::load_request).collect()));
    }
    let load_and_fill =
        |(mut fetch, result): (Fetch, _)| async move { fetch.fill(result.await).await }.boxed();
    batch.into_iter().zip(results).map(load_and_fill).collect()
}

impl Fetch {
    fn new(cache: &Arc<CacheState>, flight: Arc<Flight>) -> Self {
        Self {
            cache: Arc::clone(cache),
            flight,
            start: FetchStart::default(),
            fingerprint: 0,
            missed_through: LogPosition::default(),
            rejected: Vec::new(),
            expired: None,
            unusable_results: 0,
            first_wait: None,
            lease: None,
        }
    }

    fn is_pending(&self) -> bool {
        !self.flight.outcome.initialized()
    }

    fn note_missed_deletions(&mut self, snapshot: &LogSnapshot) {
        let through = LogPosition {
            epoch: snapshot.stamp.epoch,
            position: snapshot.missed.last_for(&self.flight.key().text),
        };
        if self.missed_through.is_before(through) {
            self.missed_through = through;
        }
    }

    fn claim(&self) -> Claim<'_> {
        Claim {
            key: &self.flight.key().text,
            rejected: &self.rejected,
        }
    }

    /// Completes with a valid entry, if enough of its life is left for the flight's purpose.
    fn use_entry(&mut self, cached: CachedValue, load_took: Duration, source: Source, now: Moment) {
        let is_for_a_reader = matches!(self.flight.purpose, Purpose::Miss | Purpose::Peek);
        let least_life = match self.flight.purpose {
            Purpose::Miss | Purpose::Peek | Purpose::Recheck => Duration::ZERO,
            Purpose::Warm(Some(ttl)) if cached.value.is_some() => ttl / 10 * 9,
            _ => refresh_window(cached.ttl(), load_took),
        };
        let may_be_stale = is_for_a_reader && !self.flight.request.is_strict;
        let refresh_at = refresh_moment(&cached, load_took);
        if source == Source::Pushed {
            self.complete(Outcome::Loaded(cached), Some(refresh_at));
        } else if now + least_life < cached.expires_at
            || (may_be_stale && now < self.cache.expiry().revalidating_until(&cached))
        {
            let needs_refresh = refresh_at <= now;
            let found = Outcome::Found {
                cached,
                needs_refresh,
            };
            self.complete(found, Some(refresh_at));
        } else {
            self.expired = Some(cached);
        }
    }

    fn load_request(&mut self) -> LoadRequest {
        let (cache, flight) = (&self.cache, &self.flight);
        let mut request = flight.request.clone();
        if cache.expiry().shows_expired {
            let is_trusted = cache.coherence.footing(Moment::now()) == Footing::Trusted;
            // With a lease only Redis's entry counts, since news of a change may still be on its way here.
            let may_use_held = is_trusted && self.lease.is_none();
            let held = || Some(cache.local.get(flight.key()).filter(|_| may_use_held)?.0);
            self.expired = self.expired.take().or_else(held);
            let expired = self.expired.clone();
            let (cache, flight) = (Arc::clone(cache), Arc::clone(flight));
            request.expired = Some(Arc::new(move || {
                let is_valid = |old: &&CachedValue| {
                    !flight.is_invalidated()
                        && cache.local.validity(old) == Validity::Current
                        && cache.expiry().may_show(flight.key(), old)
                };
                expired.as_ref().filter(is_valid)?.value.clone()
            }));
        }
        request
    }

    /// Completes with the loader's result. Redis is told first, so that a process which exits as
    /// soon as it has its answer leaves no lease behind.
    async fn fill(&mut self, loaded: Result<Loaded, Error>) {
        let (cache, key, lease) = (&self.cache, self.flight.key(), self.lease.take());
        let warm_ttl = match self.flight.purpose {
            Purpose::Warm(ttl) => ttl,
            _ => None,
        };
        let mut new = loaded.and_then(|mut loaded| {
            self.expired.iter().for_each(|old| loaded.inherit_from(old));
            cache.converter.new_value(key, loaded, warm_ttl, self.start)
        });
        if let (Some((lease, snapshot)), Some(store)) = (lease, cache.coherence.usable_store()) {
            let key = (key, self.fingerprint);
            let encode = |new| cache.converter.encode_entry(key, new, &snapshot);
            let entry = new.as_mut().ok().and_then(encode);
            // The value is good whether or not Redis takes it.
            let _ = store.fill(lease, entry).await;
        }
        match new {
            Ok(new) if new.is_built_from_stale => {
                self.complete(Outcome::BuiltFromStale(new.cached), None)
            }
            Ok(new) => {
                let refresh_at = new
                    .may_be_stored
                    .then(|| refresh_moment(&new.cached, new.took));
                self.complete(Outcome::Loaded(new.cached), refresh_at);
            }
            Err(error) => self.fail(error),
        }
    }

    fn fail(&mut self, error: Error) {
        let outcome = match (self.flight.purpose, error) {
            // The origin gives this error if the key's batch turned out to be recursive. The readers
            // then ask again, and the key is loaded alone.
            (_, Error::Cycle { .. }) | (Purpose::Peek, _) => Outcome::Skipped,
            (purpose, Error::Overloaded { .. }) if purpose != Purpose::Miss => Outcome::Skipped,
            (_, error) => Outcome::Failed(error, self.expired.take()),
        };
        self.complete(outcome, None);
    }

    /// Answers the readers. With a `refresh_at`, the value also goes into the local tier.
    fn complete(&self, outcome: Outcome, refresh_at: Option<Moment>) {
        let (cache, flight) = (&self.cache, &self.flight);
        let mut flights = cache.flights.lock();
        if let (Outcome::Found { cached, .. } | Outcome::Loaded(cached), Some(refresh_at)) =
            (&outcome, refresh_at)
            && cache.local.is_enabled
            && !flight.is_invalidated()
            && !cached.has_invalidated_tag()
        {
            let (key, kept_until) = (flight.key(), cache.expiry().kept_until(cached));
            if cache
                .local
                .insert(key, cached.clone(), refresh_at, kept_until)
            {
                let (runtime, cache) = (cache.invalidator.wall.runtime(), Arc::clone(cache));
                runtime.spawn_blocking(move || cache.local.grow());
            }
        }
        let next = flights.remove(flight);
        drop(flights);
        let _ = flight.outcome.set(outcome);
        if let Some(next) = next {
            cache.spawn(fetch(vec![Self::new(cache, next)]).boxed());
        }
    }
}

impl Drop for Fetch {
    fn drop(&mut self) {
        match self.is_pending() {
            true if std::thread::panicking() => self.fail(Error::Panicked),
            true => self.fail(Error::Closed),
            false => {}
        }
    }
}
