//! One cache's way to one origin: queue, permit, batch, query, breaker.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::Either;
use tokio::sync::{SetOnce, oneshot};
use tokio::time::{sleep, timeout};
use tracing::{Instrument, Span};

use super::breaker::{Breaker, Canary, is_of_another_cache};
use super::budget::{BudgetShare, Permit, Priority};
use super::context::{CacheId, LoadContext};
use super::loader::{CallLoader, Loader, Row};
use super::settings::OriginState;
use crate::Error;
use crate::batch::{Batcher, Consumer};
use crate::clock::Moment;
use crate::codec::AnyValue;
use crate::key::SharedKey;
use crate::stats::Counters;
use crate::value::Loaded;

/// The most keys in one query, which is within every database's limit on parameters.
pub(crate) const MOST_BATCHED: usize = 1000;
/// How long a batch waits for more keys, if the database is busy with an earlier one anyway.
const LINGER: Duration = Duration::from_millis(1);

/// A cache that has never had a good query stops halving a batch after this many failures. Isolating
/// one bad key of a full batch takes ten.
const MOST_FAILURES_BEFORE_A_SUCCESS: usize = 20;

/// One key to load.
#[derive(Clone)]
pub(crate) struct LoadRequest {
    pub key: SharedKey,
    pub priority: Priority,
    pub call_loader: Option<CallLoader>,
    /// For a loader that has asked for it: gives the key's expired value, unless that has been
    /// invalidated by the time the query begins.
    pub expired: Option<Arc<dyn Fn() -> Option<AnyValue> + Send + Sync>>,
    /// The load whose loader is reading the key.
    pub parent: Option<Arc<LoadContext>>,
    pub is_strict: bool,
    /// The span of the caller.
    pub span: Span,
}

impl LoadRequest {
    pub(crate) fn background(key: &SharedKey, is_strict: bool) -> Self {
        Self {
            key: Arc::clone(key),
            priority: Priority::Background,
            call_loader: None,
            expired: None,
            parent: None,
            is_strict,
            span: Span::current(),
        }
    }
}

type LoadResult = Result<Loaded, Error>;

/// A key that waits to be part of a batch.
struct Queued {
    request: LoadRequest,
    since: Moment,
    reply: oneshot::Sender<LoadResult>,
}

/// What the clients of one cache share.
pub(crate) struct CacheLoader {
    pub name: Arc<str>,
    pub id: CacheId,
    pub loader: Loader,
    pub load_timeout: Duration,
    pub counters: Arc<Counters>,
    /// It is set once the loader is known to read its own cache, directly or through others.
    pub recursion: Arc<SetOnce<()>>,
}

pub(crate) struct OriginClient {
    cache: Arc<CacheLoader>,
    share: Arc<BudgetShare>,
    breaker: Breaker,
    queued: Batcher<Queued>,
    running_batches: AtomicUsize,
    /// How long recent queries took, or `u64::MAX` before the first.
    recent_micros: AtomicU64,
}

impl OriginClient {
    pub(crate) fn new(origin: OriginState, cache: &Arc<CacheLoader>) -> Arc<Self> {
        Arc::new(Self {
            cache: Arc::clone(cache),
            breaker: Breaker::new(Arc::clone(&origin.budget.limits.name), origin.breakers),
            share: BudgetShare::new(origin.budget, Arc::clone(&cache.recursion)),
            queued: Batcher::default(),
            running_batches: AtomicUsize::new(0),
            recent_micros: AtomicU64::new(u64::MAX),
        })
    }

    /// Returns a future for each request. With a batch loader, the keys share their queries.
    ///
    /// A key whose batch turns out to be recursive fails with [`Error::Cycle`]. Requested again, it
    /// is loaded alone.
    pub(crate) fn load(
        self: &Arc<Self>,
        requests: Vec<LoadRequest>,
    ) -> Vec<impl Future<Output = LoadResult> + Send + use<>> {
        let limits = &self.share.budget.limits;
        let (mut queued, since) = (Vec::new(), Moment::now());
        let load = |request: LoadRequest| {
            if !self.is_batched() || request.call_loader.is_some() {
                return Either::Left(Arc::clone(self).load_one(request, since));
            }
            let (reply, result) = oneshot::channel();
            queued.push(Queued {
                request,
                since,
                reply,
            });
            Either::Right(result.map(|result| result.unwrap_or(Err(Error::Closed))))
        };
        let loads = requests.into_iter().map(load).collect();
        if !queued.is_empty() && self.queued.len() / MOST_BATCHED >= limits.max_queued.max(1) {
            fail(queued, &self.share.budget.overloaded());
        } else if let Some(consumer) = self.queued.push(queued) {
            tokio::spawn(Arc::clone(self).form_batches(consumer));
        }
        loads
    }

    pub(crate) fn origin_name(&self) -> &str {
        &self.share.budget.limits.name
    }

    /// Whether a held value could be checked against the database now.
    pub(crate) fn can_recheck(&self) -> bool {
        self.share.has_room(Priority::Recheck) && self.breaker.check().is_ok()
    }

    /// How long a load can take at worst, from its request.
    pub(crate) fn longest_load(&self) -> Duration {
        let queue_timeout = self.share.budget.limits.queue_timeout;
        self.cache.load_timeout.saturating_add(queue_timeout)
    }

    /// How many keys one call should request at a time: as many as will be through the queue in a
    /// tenth of its timeout.
    pub(crate) fn window(&self, priority: Priority) -> usize {
        let (budget, limits) = (&self.share.budget, &self.share.budget.limits);
        if self.is_batched() {
            return MOST_BATCHED;
        } else if priority == Priority::Background {
            return budget.background_share();
        }
        let allowed = limits.queue_timeout.as_secs_f64() / 10.0;
        let query_micros = self.recent_micros.load(Relaxed).max(1) as f64;
        let rounds = (allowed * 1e6 / query_micros).floor().max(1.0);
        let by_rate = limits
            .per_second
            .map_or(f64::MAX, |rate| f64::from(rate) * allowed);
        let by_time = (rounds * limits.max_concurrent as f64).min(by_rate) as usize;
        let by_room = limits.max_concurrent.saturating_add(limits.max_queued) / 2;
        by_time.min(by_room).max(1)
    }

    /// A batch of a recursive cache could wait for one of its own keys, so that cache forms none.
    fn is_batched(&self) -> bool {
        matches!(self.cache.loader, Loader::Batched(_)) && !self.cache.recursion.initialized()
    }

    async fn load_one(self: Arc<Self>, request: LoadRequest, since: Moment) -> LoadResult {
        let permit = self.admit(request.priority, since).await?;
        let mut results = self.query(permit, &[request]).await?;
        results.pop().unwrap_or(Err(Error::Closed))
    }

    async fn admit(&self, priority: Priority, since: Moment) -> Result<Permit, Error> {
        self.breaker.check()?;
        let permit = self.share.acquire(priority, since).await?;
        self.breaker.begin()?;
        Ok(permit)
    }

    /// Keys go on joining a batch until it has its permit.
    async fn form_batches(self: Arc<Self>, mut consumer: Consumer<Queued>) {
        // If a caller waits for any of the keys, the batch is a caller's load.
        let next_batch = |queued: &VecDeque<Queued>| {
            let keys = queued
                .iter()
                .take(MOST_BATCHED)
                .map(|key| (key.request.priority, key.since));
            let count = keys.len();
            keys.min_by_key(|&(priority, since)| (priority.is_background(), priority, since))
                .map(|first| (first, count))
        };
        loop {
            if self.running_batches.load(Relaxed) > 0
                && (1..MOST_BATCHED).contains(&self.queued.len())
            {
                sleep(LINGER).await;
            }
            let Some(((priority, since), considered)) = consumer.peek(next_batch).flatten() else {
                return;
            };
            match self.admit(priority, since).await {
                Ok(permit) => {
                    self.running_batches.fetch_add(1, Relaxed);
                    let batch = consumer.take(MOST_BATCHED).unwrap_or_default();
                    tokio::spawn(Arc::clone(&self).load_batch(permit, batch));
                }
                // The keys that have come meanwhile get an attempt of their own.
                Err(error) => fail(consumer.take(considered).unwrap_or_default(), &error),
            }
        }
    }

    /// One bad key can fail a whole query, so a failed batch is halved until the bad keys are alone.
    ///
    /// The halves go one after the other, each through the breaker. So a database that is really
    /// down opens the breaker after a few dozen queries, and the rest fail without one.
    async fn load_batch(self: Arc<Self>, permit: Permit, batch: Vec<Queued>) {
        let (mut parts, mut first_permit) = (vec![batch], Some(permit));
        let mut failures = 0;
        while let Some(mut part) = parts.pop() {
            // The breaker cannot be relied on to stop a cache that has never worked, since a neighbour's
            // canary may keep it closed.
            let may_halve = failures < MOST_FAILURES_BEFORE_A_SUCCESS || self.breaker.has_canary();
            let permit = match first_permit.take() {
                Some(permit) => Ok(permit),
                None => self.admit(priority_of_half(&part), Moment::now()).await,
            };
            let requests: Vec<_> = part.iter().map(|key| key.request.clone()).collect();
            let mut query = pin!(async { self.query(permit?, &requests).await });
            // Once the cache is known to be recursive, no further part begins, and a running query may be
            // waiting for another key of this batch. So all keys are handed back, to be loaded alone.
            // A query for the batch's only remaining key is already a load of one key.
            let may_begin = self.is_batched();
            let results = tokio::select! {
                biased;
                results = &mut query, if may_begin => results,
                _ = self.cache.recursion.wait(), if !may_begin || part.len() > 1 || !parts.is_empty() => {
                    let cache = Arc::clone(&self.cache.name);
                    fail(parts.drain(..).flatten().chain(part), &Error::Cycle { cache });
                    // The loader runs to its end, because its query counts against the budget.
                    if may_begin {
                        let _ = query.await;
                    }
                    break;
                }
            };
            match results {
                Ok(results) => part
                    .into_iter()
                    .zip(results)
                    .for_each(|(key, result)| _ = key.reply.send(result)),
                Err(error) if part.len() > 1 && may_halve && error.may_be_caused_by_a_key() => {
                    failures += 1;
                    parts.push(part.split_off(part.len() / 2));
                    parts.push(part);
                }
                Err(error) => fail(part, &error),
            }
        }
        self.running_batches.fetch_sub(1, Relaxed);
    }

    /// Runs one query, and tells the breaker how it went. Returns a result for each request.
    async fn query(
        self: &Arc<Self>,
        mut permit: Permit,
        requests: &[LoadRequest],
    ) -> Result<Vec<LoadResult>, Error> {
        let (first, batch_size) = (&requests[0], requests.len());
        let keys: Vec<_> = requests
            .iter()
            .map(|request| Arc::clone(&request.key))
            .collect();
        let context = Arc::new(LoadContext {
            cache: self.cache.id,
            key: (batch_size == 1).then(|| Arc::clone(&first.key)),
            parent: requests.iter().find_map(|request| request.parent.clone()),
            is_strict: requests.iter().any(|request| request.is_strict),
            ..LoadContext::default()
        });
        let call_query = first.call_loader.as_ref().and_then(CallLoader::take);
        let is_repeatable = call_query.is_none();
        // Each layer around a future would hold it twice, so they get it pinned.
        let query = pin!(async {
            if let Some(query) = call_query {
                return Ok(vec![Ok(query.await?)]);
            }
            let expired = first.expired.as_ref().and_then(|expired| expired());
            self.cache.loader.query(&keys, expired).await
        });
        let (cache, origin) = (&*self.cache.name, self.origin_name());
        let span =
            tracing::info_span!(parent: &first.span, "load", cache, origin, keys = batch_size);
        let (rows, took) = {
            let query = pin!(context.run(&mut permit, query).instrument(span));
            self.run(query, batch_size).await
        };

        let rows = rows.inspect_err(|error| {
            let key = xxhash_rust::xxh3::xxh3_64(&first.key.text);
            if let Some(canary_query) = self.breaker.note_failure(key, error, is_repeatable) {
                let client = Arc::clone(self);
                tokio::spawn(async move {
                    let context = Arc::<LoadContext>::default();
                    let has_passed = context.run(&mut permit, canary_query).await;
                    client.breaker.note_canary(has_passed);
                });
            }
        })?;
        self.breaker
            .note_success(|| is_repeatable.then(|| self.canary(&first.key)));
        let dependencies = std::mem::take(&mut *context.dependencies.lock());
        let dependencies = (!dependencies.tags.is_empty()).then(|| Arc::new(dependencies));
        let loaded = |value| Loaded {
            value,
            took,
            dependencies: dependencies.clone(),
            batch_size,
        };
        Ok(rows.into_iter().map(|row| row.map(loaded)).collect())
    }

    /// Runs a loader with a time limit, survives its panic, and counts it.
    async fn run(
        &self,
        query: impl Future<Output = Result<Vec<Row>, Error>>,
        keys: usize,
    ) -> (Result<Vec<Row>, Error>, Duration) {
        let (cache, began) = (&self.cache, Moment::now());
        let query = AssertUnwindSafe(query).catch_unwind();
        let rows = match timeout(cache.load_timeout, query).await {
            Ok(Ok(rows)) => rows,
            Ok(Err(_panic)) => Err(Error::Panicked),
            Err(_) => Err(Error::TimedOut(cache.load_timeout)),
        };
        let took = began.elapsed();

        // One slow query counts at once, and is forgotten gradually.
        let decayed = match self.recent_micros.load(Relaxed) {
            u64::MAX => 0,
            recent => recent - recent / 8,
        };
        let micros = decayed.max(took.as_micros() as u64);
        self.recent_micros.store(micros, Relaxed);
        cache.counters.add_query(keys, took, rows.is_err());
        #[cfg(feature = "metrics")]
        metrics::histogram!("seawall_query_seconds", "cache" => Arc::clone(&cache.name))
            .record(took);
        (rows, took)
    }

    fn canary(self: &Arc<Self>, key: &SharedKey) -> Canary {
        let (client, key) = (Arc::downgrade(self), Arc::clone(key));
        Arc::new(move || {
            let (client, keys) = (client.upgrade()?, [Arc::clone(&key)]);
            Some(Box::pin(async move {
                let (rows, _) = client.run(client.cache.loader.query(&keys, None), 1).await;
                match rows {
                    Err(error) if is_of_another_cache(&error) => None,
                    rows => Some(rows.is_ok()),
                }
            }))
        })
    }
}

fn priority_of_half(keys: &[Queued]) -> Priority {
    match keys.iter().all(|key| key.request.priority.is_background()) {
        true => Priority::BackgroundHalf,
        false => Priority::Resume,
    }
}

fn fail(keys: impl IntoIterator<Item = Queued>, error: &Error) {
    keys.into_iter()
        .for_each(|key| _ = key.reply.send(Err(error.clone())));
}
