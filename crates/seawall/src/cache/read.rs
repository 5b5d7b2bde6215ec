//! A read that is not a plain hit: it answers from the gate or from memory if it may, or else waits
//! for a flight, and falls back on a stale value if that fails.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::MutexGuard;
use tokio::time::timeout;
use tracing::{Instrument, Span};

use super::fetch::{Fetcher, MOST_UNUSABLE_RESULTS};
use super::local::Validity;
use super::single_flight::{Flight, Flights, Outcome, Purpose};
use super::state::CacheState;
use super::value::CachedValue;
use super::verify::{self, Audit};
use crate::clock::Moment;
use crate::key::SharedKey;
use crate::origin::{CallLoader, LoadContext, LoadRequest, Priority};
use crate::stats::{Count, ReadKind};
use crate::store::{LogPosition, Tag};
use crate::{Error, Footing};

/// How long a caller that has a value waits for it to be checked again.
const RECHECK_WAIT: Duration = Duration::from_secs(1);
/// How long after a background refresh began, another may.
const REFRESH_RETRY: Duration = Duration::from_millis(100);

/// A cache of any type. Its handles share it, and its name is free again when they are gone.
pub(super) struct Reader {
    pub state: Arc<CacheState>,
    pub audit: Audit,
    fetcher: Fetcher,
}

pub(super) struct Answer {
    pub cached: CachedValue,
    pub is_stale: bool,
}

pub(super) type ReadResult = Result<Answer, Error>;

/// One key of a call.
pub(super) struct Read {
    key: SharedKey,
    call_loader: Option<CallLoader>,
    result: Option<ReadResult>,
    wait: Option<Wait>,
    /// Whether it has had to wait at all.
    is_miss: bool,
    is_denied: bool,
    has_peeked: bool,
    has_rechecked: bool,
    /// A read that could not use a flight's result joins only one that started after the read began.
    /// So however often the key is written, it waits for two loads at most.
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

/// Who is reading.
struct Caller {
    /// The load, if the caller is a loader.
    load: Option<Arc<LoadContext>>,
    is_strict: bool,
    /// How many batches of fetches had started when the call began. Only those can have missed an
    /// invalidation that the call must see.
    earlier_batches: u64,
}

/// Finds and begins flights under one lock. [`Reader::launch`] then has the new ones fetched.
pub(super) struct Planner<'a> {
    pub flights: MutexGuard<'a, Flights>,
    to_fetch: Vec<Arc<Flight>>,
}

impl Read {
    pub fn new(key: SharedKey, call_loader: Option<CallLoader>) -> Self {
        Self {
            key,
            call_loader,
            result: None,
            wait: None,
            is_miss: false,
            is_denied: false,
            has_peeked: false,
            has_rechecked: false,
            needs_new_flight: false,
            needed_position: None,
            outdated_results: 0,
        }
    }

    pub fn into_result(self) -> ReadResult {
        self.result.unwrap_or(Err(Error::Closed))
    }

    fn answer(&mut self, cached: CachedValue, is_stale: bool) {
        self.result = Some(Ok(Answer { cached, is_stale }));
    }
}

impl Reader {
    pub fn new(state: Arc<CacheState>, audit: Audit) -> Self {
        let fetcher = Fetcher::default();
        Self {
            state,
            audit,
            fetcher,
        }
    }

    /// Gives each read its result. Those that need Redis or the database go there together.
    pub async fn read(&self, reads: &mut [Read]) {
        if let Err(error) = self.ready().await {
            return reads
                .iter_mut()
                .for_each(|read| read.result = Some(Err(error.clone())));
        }
        let caller = self.caller(reads);
        for read in reads.iter_mut() {
            self.check_gate_and_cycle(read, &caller);
        }
        let mut span = None;
        while self.plan(reads, &caller) {
            let span = span.get_or_insert_with(|| {
                tracing::info_span!("read", cache = &*self.state.name, keys = reads.len())
            });
            for read in reads.iter_mut() {
                let Some(wait) = read.wait.take() else {
                    continue;
                };
                if let Some(outcome) = wait.outcome(&caller).instrument(span.clone()).await {
                    self.use_outcome(read, &wait, outcome, &caller);
                }
            }
        }
        reads.iter().for_each(|read| self.finish(read, &caller));
    }

    /// Resolves when fetches may start. The first sync of a new process drops all that it holds.
    pub async fn ready(&self) -> Result<(), Error> {
        let coherence = &self.state.coherence;
        if coherence.is_joining() {
            let limit = self.state.invalidator.wall.settings().timeout;
            let _ = Box::pin(timeout(limit, coherence.first_sync())).await;
        }
        if coherence.is_closed() {
            Err(Error::Closed)
        } else {
            Ok(())
        }
    }

    fn caller(&self, reads: &[Read]) -> Caller {
        let load = LoadContext::current().inspect(|load| self.add_dependencies(load, reads));
        Caller {
            is_strict: self.state.is_strict || load.as_ref().is_some_and(|load| load.is_strict),
            load,
            earlier_batches: self.state.batches_started.load(SeqCst),
        }
    }

    /// Makes the value that `load` is building depend on the keys (promise C7).
    fn add_dependencies(&self, load: &LoadContext, reads: &[Read]) {
        let (cache, whole) = (&self.state, self.state.id.tag);
        // The tracking begins before the read, so no invalidation can fall between the two.
        cache.coherence.tags.track_caches(&[whole]);
        let mut dependencies = load.dependencies.lock();
        let keys = reads.iter().map(|read| whole.key(&read.key.text));
        dependencies.tags.extend(keys.chain([whole]));
        dependencies.reads_without_fresh_answer += reads.len();

        let is_own_wall = |load: &LoadContext| load.cache.wall == cache.id.wall;
        if !is_own_wall(load) {
            dependencies.tags.insert(Tag::UNTRACKED);
        }
        // The graph lacks the caches of another `Seawall`, so a path through them is one edge.
        if let Some(reader) = load.ancestors().find(|load| is_own_wall(load)) {
            let graph = cache.invalidator.wall.loader_graph();
            graph.add_edge(reader.cache.tag, whole);
        }
    }

    fn check_gate_and_cycle(&self, read: &mut Read, caller: &Caller) {
        // This stops at the first batch, since any of its keys may have caused this read.
        let loads = caller.load.iter().flat_map(|load| load.ancestors());
        let is_in_cycle = loads
            .map_while(|load| Some((load.cache, load.key.as_ref()?)))
            .any(|(cache, key)| cache == self.state.id && key.text == read.key.text);
        if is_in_cycle {
            read.result = Some(Err(Error::Cycle {
                cache: Arc::clone(&self.state.name),
            }));
        } else if verify::is_denied(&self.state, &read.key) {
            read.answer(CachedValue::uncached(None, Moment::now()), false);
            read.is_denied = true;
        }
    }

    /// Answers what it can from memory, and finds flights for the rest. Returns whether there is
    /// anything to wait for.
    ///
    /// A call with many keys loads only as many at a time as can get through the origin's queue.
    /// Its other keys just look in Redis for now.
    fn plan(&self, reads: &mut [Read], caller: &Caller) -> bool {
        if reads.iter().all(|read| read.result.is_some()) {
            return false;
        }
        let cache = &self.state;
        let windows = cache
            .origins
            .iter()
            .map(|origin| origin.window(Priority::Caller));
        let mut window = if reads.len() > 1 {
            windows.min().unwrap_or(1)
        } else {
            1
        };
        let mut planner = self.planner();
        let (now, mut has_waits) = (Moment::now(), false);
        let footing = cache.coherence.footing(now);
        for read in reads.iter_mut().filter(|read| read.result.is_none()) {
            let Some(mut purpose) =
                self.answer_from_memory(read, caller, footing, now, &mut planner)
            else {
                continue;
            };
            if !std::mem::replace(&mut read.is_miss, true) {
                cache.counters.add(Count::Misses, 1);
            }
            match purpose {
                Purpose::Miss if window > 0 => window -= 1,
                Purpose::Miss if read.has_peeked || !cache.coherence.has_store() => continue,
                Purpose::Miss => (purpose, read.has_peeked) = (Purpose::Peek, true),
                _ => read.has_rechecked = true,
            }
            read.wait =
                Some(self.join_or_begin(read, caller, (purpose, footing, now), &mut planner));
            has_waits = true;
        }
        self.launch(planner);
        has_waits
    }

    /// Returns why a flight is needed, if the read cannot be answered.
    fn answer_from_memory(
        &self,
        read: &mut Read,
        caller: &Caller,
        footing: Footing,
        now: Moment,
        planner: &mut Planner<'_>,
    ) -> Option<Purpose> {
        let cache = &self.state;
        let Some((cached, validity)) = cache.local.get(&read.key) else {
            return Some(Purpose::Miss);
        };
        // While Redis is away, a value counts as confirmed for `outage_ttl` after it last was.
        let is_recent =
            |confirmed: Moment| now < confirmed.max(cached.loaded_at) + cache.expiry.outage_ttl;
        let is_confirmed = match (footing, validity) {
            (Footing::Trusted, _) => validity == Validity::Current,
            (Footing::CutOff, Validity::Current) if !caller.is_strict => {
                is_recent(cache.coherence.trust.last_confirmed())
            }
            (Footing::CutOff, _) if !caller.is_strict => is_recent(Moment::PAST),
            _ => false,
        };
        let may_be_stale = footing != Footing::Unsure && !caller.is_strict;
        let has_expired = now >= cached.expires_at;

        if (is_confirmed && !has_expired)
            || (may_be_stale && has_expired && now < cache.expiry.revalidating_until(&cached))
        {
            if cache
                .local
                .take_refresh(&read.key.text, now, now + REFRESH_RETRY)
            {
                self.refresh(read, planner);
            }
            read.answer(cached, has_expired);
            None
        } else if has_expired || cached.value.is_none() || caller.is_strict {
            let is_first = has_expired && planner.flights.open(&read.key).is_none();
            cache.counters.add(Count::Expiries, is_first.into());
            Some(Purpose::Miss)
        } else if !read.has_rechecked && (!may_be_stale || cache.origin(&read.key).can_recheck()) {
            Some(Purpose::Recheck)
        } else if may_be_stale {
            read.answer(cached, true);
            None
        } else {
            Some(Purpose::Miss)
        }
    }

    fn join_or_begin(
        &self,
        read: &mut Read,
        caller: &Caller,
        (purpose, footing, since): (Purpose, Footing, Moment),
        planner: &mut Planner<'_>,
    ) -> Wait {
        // Only a process that hears of every invalidation knows that a started flight is current.
        let may_join_started =
            footing == Footing::Trusted || (footing == Footing::CutOff && !caller.is_strict);
        let may_wait = read.outdated_results < MOST_UNUSABLE_RESULTS;
        let may_join = |flight: &&Arc<Flight>| match flight.purpose {
            // Without a local tier, the stale value that should answer meanwhile is only in Redis.
            Purpose::Refresh if !self.state.local.is_enabled => false,
            _ if may_join_started && !read.needs_new_flight && !flight.is_invalidated() => true,
            other => {
                !flight.started_before(caller.earlier_batches)
                    && (other == purpose || other == Purpose::Miss)
                    && (flight.request.is_strict || !caller.is_strict)
                    && (may_wait || !flight.may_wait)
            }
        };
        let joined = planner.flights.of(&read.key).find(may_join).cloned();
        self.state
            .counters
            .add(Count::MergedMisses, joined.is_some().into());
        if joined.is_some() && read.needed_position.is_none() {
            read.needed_position = self.state.coherence.known_position();
        }
        let flight = joined.unwrap_or_else(|| {
            let priority = match purpose {
                Purpose::Recheck => Priority::Recheck,
                _ if caller.load.is_some() => Priority::Nested,
                _ => Priority::Caller,
            };
            let request = LoadRequest {
                priority,
                parent: caller.load.clone(),
                is_strict: caller.is_strict,
                ..self.background_request(&read.key, read.call_loader.clone())
            };
            planner.begin(Flight::new(request, purpose, may_wait))
        });
        Wait {
            flight,
            purpose,
            since,
        }
    }

    /// Gives the read its result, unless it has to look again.
    fn use_outcome(&self, read: &mut Read, wait: &Wait, outcome: &Outcome, caller: &Caller) {
        let cache = &self.state;
        let is_earlier_flight = wait.flight.started_before(caller.earlier_batches);
        let mut is_new_enough = !is_earlier_flight;
        let (cached, is_stale) = match outcome {
            Outcome::Found {
                cached,
                needs_refresh,
            } => (cached, *needs_refresh && Moment::now() >= cached.expires_at),
            Outcome::Loaded(cached) => (cached, false),
            Outcome::Outdated {
                cached,
                stamp,
                needed,
            } => {
                let needed = read
                    .needed_position
                    .or(needed.filter(|_| !is_earlier_flight));
                is_new_enough = needed.is_some_and(|needed| !stamp.is_before(needed));
                if !is_new_enough {
                    (read.needed_position, read.needs_new_flight) = (needed, true);
                    return read.outdated_results += 1;
                }
                if let Some(load) = &caller.load {
                    load.dependencies.lock().has_invalidated_value = true;
                }
                (cached, false)
            }
            Outcome::BuiltFromStale(cached) => (cached, true),
            Outcome::Failed(error, expired) => {
                let expired = expired.as_ref().filter(|_| !wait.flight.is_invalidated());
                return read.result =
                    Some(self.stale_or_fallback(&read.key, error, expired, caller));
            }
            Outcome::Skipped => return read.needs_new_flight |= wait.purpose == Purpose::Miss,
        };

        // A read that began before the flight started can always use its value. One that began
        // later must check the value's tags, which are known only now, and its expiry.
        let is_current = || cache.local.validity(cached) == Validity::Current;
        let had_expired = !is_stale && wait.since > cached.loaded_at.max(cached.expires_at);
        let is_too_late = (is_earlier_flight && had_expired) || !(is_new_enough || is_current());
        let is_too_stale = match outcome {
            Outcome::Found { .. } => {
                is_stale && (caller.is_strict || wait.flight.is_invalidated() || !is_current())
            }
            _ => is_stale && caller.is_strict && !wait.flight.request.is_strict,
        };
        if is_too_late || is_too_stale {
            return read.needs_new_flight = true;
        }
        if let Outcome::Found { needs_refresh, .. } = outcome {
            cache.counters.add(Count::RedisHits, 1);
            self.audit.sample(cache, &read.key, cached);
            if *needs_refresh && (is_stale || !cache.local.is_enabled) {
                let mut planner = self.planner();
                self.refresh(read, &mut planner);
                self.launch(planner);
            }
        }
        read.answer(cached.clone(), is_stale);
    }

    /// The answer when no new value can be had: a stale one, the fallback, or the error.
    fn stale_or_fallback(
        &self,
        key: &SharedKey,
        error: &Error,
        expired: Option<&CachedValue>,
        caller: &Caller,
    ) -> ReadResult {
        let (cache, now) = (&self.state, Moment::now());
        match error {
            Error::Overloaded { .. } | Error::BreakerOpen { .. } => {
                cache.counters.add(Count::Refusals, 1)
            }
            Error::Load(_) | Error::Panicked | Error::TimedOut(_) => {}
            _ => return Err(error.clone()),
        }
        let from_redis =
            expired.filter(|expired| cache.local.validity(expired) == Validity::Current);
        let held = cache
            .local
            .get(key)
            .filter(|_| cache.coherence.footing(now) != Footing::Unsure);
        let mut backups = from_redis
            .cloned()
            .into_iter()
            .chain(held.map(|(cached, _)| cached));
        let is_usable = |backup: &CachedValue| {
            backup.value.is_some() && now < cache.expiry.backup_until(backup)
        };
        let backup = backups.find(is_usable).filter(|_| !caller.is_strict);

        // A strict cache may have a fallback of its own, but takes none from the caches that it reads.
        let may_fall_back = caller.load.as_ref().is_none_or(|load| !load.is_strict);
        let fallback = cache.hooks.fallback.as_ref().filter(|_| may_fall_back);
        let cached = backup.or_else(|| Some(CachedValue::uncached(Some(fallback?(key)?), now)));
        cached
            .map(|cached| Answer {
                cached,
                is_stale: true,
            })
            .ok_or_else(|| error.clone())
    }

    /// Counts the read, and tells the caller's load what it got.
    fn finish(&self, read: &Read, caller: &Caller) {
        let (cache, answer) = (
            &self.state,
            read.result.as_ref().and_then(|result| result.as_ref().ok()),
        );
        if let (Some(load), Some(Answer { cached, is_stale })) = (&caller.load, answer) {
            let mut dependencies = load.dependencies.lock();
            dependencies.tags.extend(cached.tags());
            dependencies.has_invalidated_value |= cached.has_invalidated_tag();
            dependencies.deadline = Some(
                cached
                    .deadline()
                    .min(dependencies.deadline.unwrap_or(Moment::NEVER)),
            );
            dependencies.reads_without_fresh_answer = dependencies
                .reads_without_fresh_answer
                .saturating_sub(usize::from(!is_stale));
        }
        if read.is_denied {
            return;
        }
        if let (false, Some(answer)) = (read.is_miss, answer) {
            cache.counters.add(Count::LocalHits, 1);
            self.audit.sample(cache, &read.key, &answer.cached);
        }
        let kind = if read.is_miss {
            ReadKind::Miss
        } else {
            ReadKind::Hit
        };
        let (counts, kind): (&[Count], _) = match answer {
            Some(answer) if answer.cached.value.is_none() => {
                (&[Count::Absences], ReadKind::Unknown)
            }
            Some(answer) if answer.is_stale => (&[Count::StaleAnswers], kind),
            _ => (&[], kind),
        };
        cache.counters.add_read(counts, kind, &read.key.text);
    }

    /// Replaces a value in the background, unless a flight is at it already.
    fn refresh(&self, read: &Read, planner: &mut Planner<'_>) {
        if planner.flights.open(&read.key).is_none() {
            self.state.counters.add(Count::Expiries, 1);
            let request = self.background_request(&read.key, read.call_loader.clone());
            planner.begin(Flight::new(request, Purpose::Refresh, true));
        }
    }

    pub fn background_request(
        &self,
        key: &SharedKey,
        call_loader: Option<CallLoader>,
    ) -> LoadRequest {
        LoadRequest {
            call_loader,
            is_strict: self.state.is_strict,
            span: Span::current(),
            ..LoadRequest::background(key)
        }
    }

    pub fn planner(&self) -> Planner<'_> {
        Planner {
            flights: self.state.flights.lock(),
            to_fetch: Vec::new(),
        }
    }

    pub fn launch(&self, Planner { flights, to_fetch }: Planner<'_>) {
        let has_other_flights = flights.keys() > 1;
        drop(flights);
        self.fetcher.start(&self.state, to_fetch, has_other_flights);
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.state.invalidator.wall.release_name(&self.state.name);
    }
}

impl Planner<'_> {
    pub fn begin(&mut self, flight: Arc<Flight>) -> Arc<Flight> {
        self.to_fetch.extend(self.flights.add(Arc::clone(&flight)));
        flight
    }
}

impl Wait {
    /// Returns `None` if a recheck has taken too long.
    async fn outcome(&self, caller: &Caller) -> Option<&Outcome> {
        let outcome = async {
            match &caller.load {
                Some(load) => load.wait_for(self.flight.outcome.wait()).await,
                None => self.flight.outcome.wait().await,
            }
        };
        match self.purpose {
            Purpose::Recheck => Box::pin(timeout((self.since + RECHECK_WAIT).remaining(), outcome))
                .await
                .ok(),
            _ => Some(outcome.await),
        }
    }
}
