//! Fills a cache ahead of a peak.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::sleep;

use super::flight::{Desk, Outcome, Purpose};
use super::shared::Shared;
use super::{Key, Value};
use crate::Error;
use crate::clock::Moment;
use crate::key::{self, Text};

/// How long to leave the budget to callers before trying again.
const RETRY: Duration = Duration::from_millis(10);

/// How far a [`Warm`] has come.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Warmed {
    /// Keys whose value is now cached.
    pub found: u64,
    /// Keys that don't exist.
    pub absent: u64,
    /// Keys that could not be loaded.
    pub failed: u64,
    /// Why the last of those failed.
    pub last_error: Option<Error>,
}

type Progress<'a> = Box<dyn FnMut(&Warmed) + Send + 'a>;

/// The settings of a [`Cache::warm`](super::Cache::warm). Await it to run it.
#[must_use = "nothing is loaded unless this is awaited"]
pub struct Warm<'a, K, V> {
    cache: &'a Arc<Shared<K, V>>,
    keys: Box<dyn Iterator<Item = K> + Send + 'a>,
    per_second: u32,
    ttl: Option<Duration>,
    progress: Progress<'a>,
}

impl<'a, K: Key, V: Value> Warm<'a, K, V> {
    pub(super) fn new(
        cache: &'a Arc<Shared<K, V>>,
        keys: impl Iterator<Item = K> + Send + 'a,
    ) -> Self {
        Self {
            cache,
            keys: Box::new(keys),
            per_second: u32::MAX,
            ttl: None,
            progress: Box::new(|_| ()),
        }
    }

    /// At most this many keys a second, and at least one. By default, what spare budget allows.
    pub fn rate(mut self, per_second: u32) -> Self {
        self.per_second = per_second.max(1);
        self
    }

    /// Loads with this TTL instead of the cache's, and loads again the keys that have less than
    /// nine tenths of it left. A lifetime from `ttl_for` stays as it is.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl);
        self
    }

    /// Calls `report` after each group of keys.
    pub fn progress(mut self, report: impl FnMut(&Warmed) + Send + 'a) -> Self {
        self.progress = Box::new(report);
        self
    }

    async fn run(mut self) -> Warmed {
        let width = self.cache.loader.background_width();
        let width = width.min(self.per_second.div_ceil(10) as usize);
        let (mut warmed, mut next_group) = (Warmed::default(), Moment::PAST);
        loop {
            let keys: Vec<K> = self.keys.by_ref().take(width).collect();
            if keys.is_empty() {
                return warmed;
            }
            if Moment::now() < next_group {
                sleep(next_group.remaining()).await;
            }
            let span = Duration::from_secs(keys.len() as u64) / self.per_second;
            next_group = Moment::now() + span;
            warm_group(self.cache, keys, self.ttl, &mut warmed).await;
            (self.progress)(&warmed);
        }
    }
}

async fn warm_group<K: Key, V: Value>(
    cache: &Arc<Shared<K, V>>,
    keys: Vec<K>,
    ttl: Option<Duration>,
    warmed: &mut Warmed,
) {
    let prepared = cache.prepare().await;
    let mut pending: Vec<(K, Text)> = Vec::new();
    for key in keys {
        match prepared.clone().and_then(|()| key::text(&key)) {
            Ok(text) if is_warm_here(cache, &text, ttl) => warmed.found += 1,
            Ok(text) => pending.push((key, text)),
            Err(error) => warmed.fail(error),
        }
    }

    let purpose = Purpose::Warm(ttl);
    while !pending.is_empty() {
        let flights: Vec<_> = {
            let mut desk = Desk::open(cache);
            let flight = |(key, text): &(K, Text)| match desk.attached(text) {
                Some(flight) => Arc::clone(flight),
                None => desk.start(key, text, purpose, None),
            };
            pending.iter().map(flight).collect()
        };
        for (waiting, flight) in std::mem::take(&mut pending).into_iter().zip(flights) {
            match cache.loader.landing(&waiting.0, &flight).await {
                Outcome::Fresh(held) if held.value.is_none() => warmed.absent += 1,
                Outcome::Fresh(_) if ttl.is_none() || flight.purpose == purpose => {
                    warmed.found += 1
                }
                Outcome::Failed(error, _) => warmed.fail(error.clone()),
                _ => pending.push(waiting),
            }
        }
        if !pending.is_empty() {
            sleep(RETRY).await;
        }
    }
}

/// With Redis the flight decides, since other processes need the entry too.
fn is_warm_here<K: Key, V: Value>(
    cache: &Shared<K, V>,
    text: &[u8],
    ttl: Option<Duration>,
) -> bool {
    let now = Moment::now();
    let needed = now + Purpose::warm_enough(ttl.unwrap_or_default());
    let lasts = |held: &super::held::Held<V>| held.value.is_some() && needed < held.expires_at;
    !cache.coherence.has_store() && cache.local.hit(text, now, lasts) == Some(true)
}

impl Warmed {
    fn fail(&mut self, error: Error) {
        self.failed += 1;
        self.last_error = Some(error);
    }
}

impl<'a, K: Key, V: Value> IntoFuture for Warm<'a, K, V> {
    type Output = Warmed;
    type IntoFuture = BoxFuture<'a, Warmed>;

    fn into_future(self) -> Self::IntoFuture {
        self.run().boxed()
    }
}

impl<K, V> fmt::Debug for Warm<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Warm")
            .field("cache", &self.cache.name)
            .finish_non_exhaustive()
    }
}
