//! A read that is not a plain hit: it answers from the gate or from memory if it may, or else waits
//! for a flight, and falls back on a stale value if that fails.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tracing::Instrument;

use super::fetch::{Fetcher, MOST_UNUSABLE_RESULTS};
use super::local::Validity;
use super::single_flight::{Flight, Flights, Outcome, Purpose};
use super::state::CacheState;
use crate::audit::{self, Audit};
use crate::clock::Moment;
use crate::gate::GateDecision;
use crate::key::SharedKey;
use crate::origin::{CallLoader, LoadContext, LoadRequest, Priority};
use crate::stats::{Count, ReadKind};
use crate::store::{LogPosition, Tag};
use crate::value::CachedValue;
use crate::{Error, Footing};

/// How long a caller that has a value waits for it to be checked again.
const RECHECK_WAIT: Duration = Duration::from_secs(1);
/// How long after a background refresh began, another may.
const REFRESH_RETRY: Duration = Duration::from_millis(100);

/// A cache of any type. Its handles share it, and its name is free again when they are gone.
pub(crate) struct Reader {
    pub(super) state: Arc<CacheState>,
    pub(super) audit: Audit,
    pub(super) fetcher: Fetcher,
}

/// A value, and whether it is stale.
pub(super) type ReadResult = Result<(CachedValue, bool), Error>;

/// One key of a call.
pub(super) struct Read {
    key: SharedKey,
    call_loader: Option<CallLoader>,
    pub result: Option<ReadResult>,
    wait: Option<Wait>,
    progress: Progress,
}

#[derive(Default)]
struct Progress {
    /// Whether the read has had to wait at all.
    is_miss: bool,
    is_denied: bool,
    has_peeked: bool,
    has_rechecked: bool,
    /// A read that could not use a flight's result joins only one that started after the read began.
    /// So however often the key is written, it waits for two loads in this process at most.
    needs_new_flight: bool,
    /// A load that began at this position of the log is new enough, whatever has come after it.
    needed_position: Option<LogPosition>,
    outdated_results: u8,
}

struct Wait {
    flight: Arc<Flight>,
    purpose: Purpose,
    since: Moment,
}

/// One call of `get` or the like.
struct Call<'a> {
    reader: &'a Reader,
    cache: &'a Arc<CacheState>,
    /// The load, if the caller is a loader.
    load: Option<Arc<LoadContext>>,
    is_strict: bool,
    /// How many batches of fetches had started when the call began. Only those can have missed an
    /// invalidation that the call must see.
    earlier_batches: u64,
}

impl Read {
    pub fn new(key: SharedKey, call_loader: Option<CallLoader>) -> Self {
        Self {
            key,
            call_loader,
            result: None,
            wait: None,
            progress: Progress::default(),
        }
    }
}

impl Reader {
    /// Gives each read its result, unless the cache is closed. Those that need Redis or the database
    /// go there together.
    pub(super) async fn read(&self, reads: &mut [Read]) {
        if !self.ready().await {
            return;
        }
        let (cache, load) = (&self.state, LoadContext::current());
        let mut call = Call {
            reader: self,
            cache,
            is_strict: cache.is_strict || load.as_ref().is_some_and(|load| load.is_strict),
            load,
            earlier_batches: u64::MAX,
        };
        call.add_dependencies(reads);
        reads
            .iter_mut()
            .for_each(|read| call.check_cycle_and_gate(read));
        let mut span = None;
        while call.plan(reads) {
            let span = span.get_or_insert_with(|| {
                tracing::info_span!("read", cache = &*cache.name, keys = reads.len())
            });
            for read in reads.iter_mut() {
                if let Some(wait) = read.wait.take()
                    && let Some(outcome) = call.outcome(&wait).instrument(span.clone()).await
                {
                    read.result = call.use_outcome(read, &wait, outcome);
                }
            }
        }
        reads.iter().for_each(|read| call.finish(read));
    }

    /// Resolves when fetches may start, or to `false` if the cache is closed. The first sync of a new
    /// process drops all that it holds.
    pub(crate) async fn ready(&self) -> bool {
        let coherence = &self.state.coherence;
        if coherence.is_joining() {
            let limit = self.state.invalidator.wall.settings().timeout;
            let _ = Box::pin(timeout(limit, coherence.first_sync())).await;
        }
        !coherence.is_closed()
    }

    /// Gives a flight for each key, and begins one on spare budget where none is under way.
    pub(crate) fn prefetch(&self, keys: &[SharedKey], purpose: Purpose) -> Vec<Arc<Flight>> {
        self.fetcher.plan(&self.state, |flights| {
            let flight = |key: &SharedKey| {
                let request = || LoadRequest::background(key, self.state.is_strict);
                let open = flights.open(key).cloned();
                open.unwrap_or_else(|| flights.begin(request(), purpose, true))
            };
            keys.iter().map(flight).collect()
        })
    }

    pub(crate) fn state(&self) -> &CacheState {
        &self.state
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.state.invalidator.wall.release_name(&self.state.name);
    }
}

impl Call<'_> {
    /// Makes the value that the caller's load is building depend on the keys (promise C7).
    fn add_dependencies(&self, reads: &[Read]) {
        let Some(load) = &self.load else { return };
        let (cache, whole) = (self.cache, self.cache.id.tag);
        // The tracking begins before the read, so no invalidation can fall between the two.
        cache.coherence.tags.track_caches(&[whole]);
        let mut dependencies = load.dependencies.lock();
        reads
            .iter()
            .for_each(|read| dependencies.begin_read(whole, &read.key.text));

        if load.cache.wall != cache.id.wall {
            dependencies.tags.insert(Tag::UNTRACKED);
        }
        // The graph lacks the caches of another `Seawall`, so a path through them is one edge.
        if let Some(reader) = load
            .ancestors()
            .find(|load| load.cache.wall == cache.id.wall)
        {
            let graph = cache.invalidator.wall.loader_graph();
            graph.add_edge(reader.cache.tag, whole);
        }
    }

    fn check_cycle_and_gate(&self, read: &mut Read) {
        let (cache, now) = (self.cache, Moment::soon());
        // This stops at the first batch, since any of its keys may have caused this read.
        let loads = self.load.iter().flat_map(|load| load.ancestors());
        let is_in_cycle = loads
            .map_while(|load| Some((load.cache, load.key.as_ref()?)))
            .any(|(id, key)| id == cache.id && key.text == read.key.text);
        if is_in_cycle {
            let cache = Arc::clone(&cache.name);
            return read.result = Some(Err(Error::Cycle { cache }));
        }
        let trusted_at = cache.coherence.trust.holds(now).then_some(now);
        match cache.gates.decide(&read.key, trusted_at) {
            GateDecision::Pass => return,
            GateDecision::Deny => {}
            GateDecision::DenyAndCheck => audit::check_denial(cache, &read.key),
        }
        read.result = Some(Ok((CachedValue::uncached(None, Moment::now()), false)));
        read.progress.is_denied = true;
    }

    /// Answers what it can from memory, and finds flights for the rest. Returns whether there is
    /// anything to wait for.
    ///
    /// A call with many keys loads only as many at a time as can get through the origin's queue.
    /// Its other keys just look in Redis for now.
    fn plan(&mut self, reads: &mut [Read]) -> bool {
        if reads.iter().all(|read| read.result.is_some()) {
            return false;
        }
        let (cache, reader) = (self.cache, self.reader);
        let origins = cache.origins.iter().filter(|_| reads.len() > 1);
        let windows = origins.map(|origin| origin.window(Priority::Caller));
        let mut window = windows.min().unwrap_or(1);
        reader.fetcher.plan(cache, |flights| {
            self.earlier_batches = self.earlier_batches.min(flights.batches_started());
            let now = Moment::now();
            let footing = cache.coherence.footing(now);
            for read in reads.iter_mut().filter(|read| read.result.is_none()) {
                let Some(mut purpose) = self.answer_from_memory(read, footing, now, flights) else {
                    continue;
                };
                let progress = &mut read.progress;
                cache
                    .counters
                    .add(Count::Misses, u64::from(!progress.is_miss));
                progress.is_miss = true;
                match purpose {
                    Purpose::Miss if window > 0 => window -= 1,
                    Purpose::Miss if progress.has_peeked || !cache.coherence.has_store() => {
                        continue;
                    }
                    Purpose::Miss => (purpose, progress.has_peeked) = (Purpose::Peek, true),
                    _ => progress.has_rechecked = true,
                }
                read.wait = Some(Wait {
                    flight: self.join_or_begin(read, purpose, footing, flights),
                    purpose,
                    since: now,
                });
            }
        });
        reads.iter().any(|read| read.wait.is_some())
    }

    /// Returns why a flight is needed, if the read cannot be answered.
    fn answer_from_memory(
        &self,
        read: &mut Read,
        footing: Footing,
        now: Moment,
        flights: &mut Flights,
    ) -> Option<Purpose> {
        let (cache, expiry) = (self.cache, self.cache.expiry());
        let Some((cached, validity)) = cache.local.get(&read.key) else {
            return Some(Purpose::Miss);
        };
        // While Redis is away, a value counts as confirmed for `outage_ttl` after it last was.
        let is_recent =
            |confirmed: Moment| now < confirmed.max(cached.loaded_at) + expiry.outage_ttl;
        let is_confirmed = match (footing, validity) {
            (Footing::Trusted, _) => validity == Validity::Current,
            (Footing::CutOff, Validity::Current) if !self.is_strict => {
                is_recent(cache.coherence.trust.last_confirmed())
            }
            (Footing::CutOff, _) if !self.is_strict => is_recent(Moment::PAST),
            _ => false,
        };
        let may_be_stale = footing != Footing::Unsure && !self.is_strict;
        let has_expired = now >= cached.expires_at;

        let is_stale = if (is_confirmed && !has_expired)
            || (may_be_stale && has_expired && now < expiry.revalidating_until(&cached))
        {
            if cache
                .local
                .take_refresh(&read.key, now, now + REFRESH_RETRY)
            {
                self.refresh(read, flights);
            }
            has_expired
        } else if has_expired || cached.value.is_none() || self.is_strict {
            let is_first = has_expired && flights.open(&read.key).is_none();
            cache.counters.add(Count::Expiries, is_first.into());
            return Some(Purpose::Miss);
        } else if !read.progress.has_rechecked
            && (!may_be_stale || cache.origin(&read.key).can_recheck())
        {
            return Some(Purpose::Recheck);
        } else if may_be_stale {
            true
        } else {
            return Some(Purpose::Miss);
        };
        read.result = Some(Ok((cached, is_stale)));
        None
    }

    fn join_or_begin(
        &self,
        read: &mut Read,
        purpose: Purpose,
        footing: Footing,
        flights: &mut Flights,
    ) -> Arc<Flight> {
        let (cache, progress) = (self.cache, &mut read.progress);
        // Only a process that hears of every invalidation knows that a started flight is current.
        let may_join_started = !progress.needs_new_flight
            && (footing == Footing::Trusted || (footing == Footing::CutOff && !self.is_strict));
        let may_wait = progress.outdated_results < MOST_UNUSABLE_RESULTS;
        let may_join = |flight: &&Arc<Flight>| match flight.purpose {
            // Without a local tier, the stale value that should answer meanwhile is only in Redis.
            Purpose::Refresh if !cache.local.is_enabled => false,
            _ if may_join_started && !flight.is_invalidated() => true,
            other => {
                !flight.started_before(self.earlier_batches)
                    && (other == purpose || other == Purpose::Miss)
                    && (flight.request.is_strict || !self.is_strict)
                    && (may_wait || !flight.may_wait)
            }
        };
        if let Some(flight) = flights.of(&read.key).find(may_join) {
            cache.counters.add(Count::MergedMisses, 1);
            let known = || cache.coherence.known_position();
            progress.needed_position = progress.needed_position.or_else(known);
            return Arc::clone(flight);
        }
        let request = LoadRequest {
            priority: match purpose {
                Purpose::Recheck => Priority::Recheck,
                _ if self.load.is_some() => Priority::Nested,
                _ => Priority::Caller,
            },
            parent: self.load.clone(),
            call_loader: read.call_loader.clone(),
            ..LoadRequest::background(&read.key, self.is_strict)
        };
        flights.begin(request, purpose, may_wait)
    }

    /// Replaces a value in the background, unless a flight is at it already.
    fn refresh(&self, read: &Read, flights: &mut Flights) {
        if flights.open(&read.key).is_none() {
            self.cache.counters.add(Count::Expiries, 1);
            let mut request = LoadRequest::background(&read.key, self.cache.is_strict);
            request.call_loader.clone_from(&read.call_loader);
            flights.begin(request, Purpose::Refresh, true);
        }
    }

    /// Returns `None` if a recheck has taken too long.
    async fn outcome<'w>(&self, wait: &'w Wait) -> Option<&'w Outcome> {
        let outcome = async {
            match &self.load {
                Some(load) => load.wait_for(wait.flight.outcome.wait()).await,
                None => wait.flight.outcome.wait().await,
            }
        };
        if wait.purpose != Purpose::Recheck {
            return Some(outcome.await);
        }
        let limit = (wait.since + RECHECK_WAIT).remaining();
        Box::pin(timeout(limit, outcome)).await.ok()
    }

    /// Returns `None` if the read has to look again.
    fn use_outcome(&self, read: &mut Read, wait: &Wait, outcome: &Outcome) -> Option<ReadResult> {
        let (cache, flight, progress) = (self.cache, &wait.flight, &mut read.progress);
        // A read that began before the flight started can always use its value. One that began
        // later must check the value's tags, which are known only now, and its expiry.
        let is_earlier_flight = flight.started_before(self.earlier_batches);
        let is_current = |cached| cache.local.validity(cached) == Validity::Current;
        let is_new_enough = |cached| !is_earlier_flight || is_current(cached);
        let (cached, is_stale, is_usable) = match outcome {
            Outcome::Found {
                cached,
                needs_refresh,
            } if *needs_refresh && Moment::now() >= cached.expires_at => (
                cached,
                true,
                !self.is_strict && !flight.is_invalidated() && is_current(cached),
            ),
            Outcome::Found { cached, .. } | Outcome::Loaded(cached) => {
                (cached, false, is_new_enough(cached))
            }
            Outcome::BuiltFromStale(cached) => {
                let is_as_strict = flight.request.is_strict || !self.is_strict;
                (cached, true, is_as_strict && is_new_enough(cached))
            }
            Outcome::Outdated {
                cached,
                stamp,
                needed,
            } => {
                let needed = progress
                    .needed_position
                    .or(needed.filter(|_| !is_earlier_flight));
                progress.needed_position = needed;
                progress.outdated_results = progress.outdated_results.saturating_add(1);
                (
                    cached,
                    false,
                    needed.is_some_and(|needed| !stamp.is_before(needed)),
                )
            }
            Outcome::Failed(error, expired) => {
                let expired = expired.as_ref().filter(|_| !flight.is_invalidated());
                return Some(self.stale_or_fallback(&read.key, error, expired));
            }
            Outcome::Skipped => {
                progress.needs_new_flight |= wait.purpose == Purpose::Miss;
                return None;
            }
        };
        let had_expired = !is_stale && wait.since > cached.loaded_at.max(cached.expires_at);
        if !is_usable || (is_earlier_flight && had_expired) {
            progress.needs_new_flight = true;
            return None;
        }

        if let Outcome::Found { needs_refresh, .. } = outcome {
            cache.counters.add(Count::RedisHits, 1);
            self.reader.audit.sample(cache, &read.key, cached);
            if *needs_refresh && (is_stale || !cache.local.is_enabled) {
                let refresh = |flights: &mut Flights| self.refresh(read, flights);
                self.reader.fetcher.plan(cache, refresh);
            }
        } else if let (Outcome::Outdated { .. }, Some(load)) = (outcome, &self.load) {
            load.dependencies.lock().has_invalidated_value = true;
        }
        Some(Ok((cached.clone(), is_stale)))
    }

    /// The answer when no new value can be had: a stale one, the fallback, or the error.
    fn stale_or_fallback(
        &self,
        key: &SharedKey,
        error: &Error,
        expired: Option<&CachedValue>,
    ) -> ReadResult {
        let (cache, now) = (self.cache, Moment::now());
        match error {
            Error::Overloaded { .. } | Error::BreakerOpen { .. } => {
                cache.counters.add(Count::Refusals, 1)
            }
            Error::Load(_) | Error::Panicked | Error::TimedOut(_) => {}
            _ => return Err(error.clone()),
        }
        let from_redis = expired.filter(|old| cache.local.validity(old) == Validity::Current);
        let is_sure = cache.coherence.footing(now) != Footing::Unsure;
        let held = cache.local.get(key).filter(|_| is_sure);
        let backups = from_redis
            .into_iter()
            .chain(held.as_ref().map(|held| &held.0));
        let backup = backups
            .filter(|_| !self.is_strict)
            .find(|old| old.value.is_some() && now < cache.expiry().backup_until(old));

        // A strict cache may have a fallback of its own, but takes none from the caches that it reads.
        let may_fall_back = self.load.as_ref().is_none_or(|load| !load.is_strict);
        let fallback = cache.fallback.as_ref().filter(|_| may_fall_back);
        let fall_back = || Some(CachedValue::uncached(Some(fallback?(key)?), now));
        let cached = backup.cloned().or_else(fall_back);
        Ok((cached.ok_or_else(|| error.clone())?, true))
    }

    /// Counts the read, and tells the caller's load what it got.
    fn finish(&self, read: &Read) {
        let (cache, progress) = (self.cache, &read.progress);
        let (mut counts, mut kind): (&[Count], _) = (&[], ReadKind::Hit);
        if progress.is_miss {
            kind = ReadKind::Miss;
        }
        if let Some(Ok((cached, is_stale))) = &read.result {
            if let Some(load) = &self.load {
                load.dependencies.lock().add_answer(cached, *is_stale);
            }
            if !progress.is_miss && !progress.is_denied {
                cache.counters.add(Count::LocalHits, 1);
                self.reader.audit.sample(cache, &read.key, cached);
            }
            (counts, kind) = match cached.value {
                None if progress.is_denied => (&[Count::GateDenials][..], ReadKind::Unknown),
                None => (&[Count::Absences][..], ReadKind::Unknown),
                Some(_) if *is_stale => (&[Count::StaleAnswers][..], kind),
                Some(_) => (counts, kind),
            };
        }
        cache.counters.add_read(counts, kind, &read.key.text);
    }
}
