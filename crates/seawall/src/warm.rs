//! Fills a cache ahead of a peak.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use crate::cache::{Outcome, Purpose, Reader};
use crate::clock::Moment;
use crate::key::{self, ErasedKey, SharedKey};
use crate::origin::Priority;
use crate::stats::Samples;
use crate::value::CachedValue;
use crate::{Cache, Error, Key};

/// How long to leave the budget to callers before trying again.
const RETRY: Duration = Duration::from_millis(10);

/// How far a [`Warm`] has come.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Warmed {
    /// Keys whose value is now cached, unless it was invalidated meanwhile.
    pub found: u64,
    /// Keys that don't exist.
    pub absent: u64,
    /// Keys that could not be loaded.
    pub failed: u64,
    /// Why the last of those failed.
    pub last_error: Option<Error>,
}

type Progress<'a> = Box<dyn FnMut(&Warmed) + Send + 'a>;

/// The settings of a [`Cache::warm`](crate::Cache::warm). Await it to run it.
#[must_use = "nothing is loaded unless this is awaited"]
pub struct Warm<'a, K, V> {
    job: WarmJob<'a>,
    types: PhantomData<fn() -> (K, V)>,
}

struct WarmJob<'a> {
    cache: &'a Reader,
    keys: Box<dyn Iterator<Item = Result<SharedKey, Error>> + Send + 'a>,
    per_second: u32,
    ttl: Option<Duration>,
    progress: Progress<'a>,
}

impl<K: Key, V: Send + Sync + 'static> Cache<K, V> {
    /// Loads the keys that are missing or about to expire, on budget that callers don't need.
    ///
    /// Like any load, it cannot undo an invalidation. Dropping it stops it after the loads that
    /// have begun. It doesn't fail: [`Warmed`] counts the keys that did.
    pub fn warm<'a>(
        &'a self,
        keys: impl IntoIterator<Item = K, IntoIter: Send + 'a>,
    ) -> Warm<'a, K, V> {
        let job = WarmJob {
            cache: &self.reader,
            keys: Box::new(keys.into_iter().map(ErasedKey::new)),
            per_second: u32::MAX,
            ttl: None,
            progress: Box::new(|_| ()),
        };
        let types = PhantomData;
        Warm { job, types }
    }

    /// The keys that the fleet has read most of late, the hottest first: up to 100 from each
    /// process, those that ended in the last five minutes too. A new process can
    /// [`warm`](Self::warm) itself with them.
    ///
    /// # Errors
    ///
    /// [`Error::Redis`] if Redis is away.
    pub async fn hot_keys(&self) -> Result<Vec<K>, Error>
    where
        K: DeserializeOwned,
    {
        let fleet = self.invalidator().wall.fleet().await?;
        let hottest = fleet.most_read(&self.invalidator().cache).into_iter();
        let whole = hottest.filter(|hot| Samples::is_whole(&hot.key));
        Ok(whole
            .filter_map(|hot| key::from_text(hot.key.as_bytes()))
            .collect())
    }
}

impl<'a, K: Key, V> Warm<'a, K, V> {
    /// At most this many keys a second, and at least one. By default, what spare budget allows.
    pub fn rate(mut self, per_second: u32) -> Self {
        self.job.per_second = per_second.max(1);
        self
    }

    /// Loads with this TTL instead of the cache's, and loads again the keys that have less than
    /// nine tenths of it left. A shorter lifetime from `ttl_for` still applies.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.job.ttl = Some(ttl);
        self
    }

    /// Calls `report` after each group of keys.
    pub fn progress(mut self, report: impl FnMut(&Warmed) + Send + 'a) -> Self {
        self.job.progress = Box::new(report);
        self
    }
}

impl WarmJob<'_> {
    async fn run(mut self) -> Warmed {
        let (mut warmed, mut next_group) = (Warmed::default(), Moment::PAST);
        loop {
            let width = keys_at_once(self.cache).min(self.per_second.div_ceil(10) as usize);
            let keys: Vec<_> = self.keys.by_ref().take(width).collect();
            if keys.is_empty() {
                return warmed;
            }
            if Moment::now() < next_group {
                sleep(next_group.remaining()).await;
            }
            next_group = Moment::now() + Duration::from_secs(keys.len() as u64) / self.per_second;
            warm_group(self.cache, keys, self.ttl, &mut warmed).await;
            (self.progress)(&warmed);
        }
    }
}

/// It falls if a cache with a batch loader turns out to be recursive.
fn keys_at_once(cache: &Reader) -> usize {
    let origins = cache.state().origins.iter();
    origins
        .map(|origin| origin.window(Priority::Background))
        .sum()
}

async fn warm_group(
    cache: &Reader,
    keys: Vec<Result<SharedKey, Error>>,
    ttl: Option<Duration>,
    warmed: &mut Warmed,
) {
    let (is_open, purpose) = (cache.ready().await, Purpose::Warm(ttl));
    let mut pending = Vec::new();
    for key in keys {
        match key {
            _ if !is_open => warmed.fail(Error::Closed),
            Ok(key) if is_warm_here(cache, &key, ttl) => warmed.found += 1,
            Ok(key) => pending.push(key),
            Err(error) => warmed.fail(error),
        }
    }
    while !pending.is_empty() {
        let keys = pending.split_off(pending.len().saturating_sub(keys_at_once(cache)));
        let (flights, untried) = (cache.prefetch(&keys, purpose), pending.len());
        for (key, flight) in keys.into_iter().zip(flights) {
            match flight.outcome.wait().await {
                Outcome::Found { cached, .. }
                | Outcome::Loaded(cached)
                | Outcome::Outdated { cached, .. }
                    if cached.value.is_none() =>
                {
                    warmed.absent += 1
                }
                Outcome::Found {
                    needs_refresh: false,
                    ..
                }
                | Outcome::Loaded(_)
                    if ttl.is_none() =>
                {
                    warmed.found += 1
                }
                Outcome::Found { .. } | Outcome::Loaded(_) if flight.purpose == purpose => {
                    warmed.found += 1
                }
                Outcome::BuiltFromStale(_) => {
                    warmed.fail(Error::BadValue("its loader read a stale value".into()))
                }
                Outcome::Outdated { .. } if flight.purpose == purpose => warmed.found += 1,
                Outcome::Failed(error, _) => warmed.fail(error.clone()),
                _ => pending.push(key),
            }
        }
        if pending.len() > untried {
            sleep(RETRY).await;
        }
    }
}

/// With Redis the fetch decides, since other processes need the entry too.
fn is_warm_here(cache: &Reader, key: &ErasedKey, ttl: Option<Duration>) -> bool {
    let (state, now) = (cache.state(), Moment::now());
    let needed = now + ttl.unwrap_or_default() / 10 * 9;
    let key = (&*key.text, Some(key.fingerprint));
    let guard = state.local.guard();
    let lasts = |cached: &CachedValue| cached.value.is_some() && needed < cached.expires_at;
    let held = || state.local.hit(key, now, &state.coherence.tags, &guard);
    !state.coherence.has_store() && held().is_some_and(lasts)
}

impl Warmed {
    fn fail(&mut self, error: Error) {
        self.failed += 1;
        self.last_error = Some(error);
    }
}

impl<'a, K, V> IntoFuture for Warm<'a, K, V> {
    type Output = Warmed;
    type IntoFuture = BoxFuture<'a, Warmed>;

    fn into_future(self) -> Self::IntoFuture {
        self.job.run().boxed()
    }
}

impl<K, V> fmt::Debug for Warm<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Warm")
            .field("cache", &self.job.cache.state().name)
            .finish_non_exhaustive()
    }
}
