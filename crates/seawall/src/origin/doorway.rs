//! One cache's way to one origin: admits a query, runs it, and judges how it went.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tracing::Instrument;

use super::budget::Permit;
use super::depth::as_loader;
use super::{Budget, Canary, Depth};
use crate::Error;
use crate::clock::Moment;
use crate::key::Text;
use crate::stats::{Count, Counters};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// Waits in the queue.
    Caller,
    /// Runs only on spare budget, and is otherwise refused with [`Error::Overloaded`].
    Background,
}

/// One key to load.
pub(crate) struct Errand<K> {
    pub key: K,
    pub text: Text,
    pub urgency: Urgency,
    pub depth: Depth,
}

/// What the database said of one key.
pub(crate) struct Loaded<V> {
    pub value: Option<Arc<V>>,
    pub took: Duration,
}

#[derive(Clone)]
pub(crate) struct Doorway {
    pub cache: Arc<str>,
    pub budget: Arc<Budget>,
    pub load_timeout: Duration,
    pub counters: Arc<Counters>,
}

impl Doorway {
    /// Loads one key. `query` is first polled once the budget allows.
    pub(crate) async fn load<K, V>(
        &self,
        errand: Errand<K>,
        query: impl Future<Output = Result<Option<V>, Error>>,
        canary: impl FnOnce(K) -> Option<Canary>,
    ) -> Result<Loaded<V>, Error> {
        let Errand {
            key,
            text,
            urgency,
            depth,
        } = errand;
        let permit = self.admit(urgency, Moment::now(), &depth).await?;
        let (value, took) = self
            .run(permit, depth, &[&text], query, || canary(key))
            .await?;
        let value = value.map(Arc::new);
        Ok(Loaded { value, took })
    }

    pub(super) async fn admit(
        &self,
        urgency: Urgency,
        since: Moment,
        depth: &Depth,
    ) -> Result<Permit, Error> {
        match urgency {
            Urgency::Caller => self.budget.admit(since, depth).await,
            Urgency::Background => self.budget.admit_if_spare(),
        }
    }

    /// Runs the query for `keys`, tells the breaker, and gives the result with the time it took.
    pub(super) async fn run<T>(
        &self,
        permit: Permit,
        depth: Depth,
        keys: &[&[u8]],
        query: impl Future<Output = Result<T, Error>>,
        canary: impl FnOnce() -> Option<Canary>,
    ) -> Result<(T, Duration), Error> {
        let outcome = self.execute(depth.clone(), keys.len(), query).await;
        let breaker = &self.budget.breaker;
        let Err(error) = &outcome else {
            breaker.note_success(canary);
            return outcome;
        };
        let first_key = xxhash_rust::xxh3::xxh3_64(keys.first().unwrap_or(&&[][..]));
        if let Some(trial) = breaker.note_failure(first_key, error) {
            let doorway = self.clone();
            tokio::spawn(async move {
                let has_passed = doorway.execute(depth, 1, trial).await.is_ok();
                doorway.budget.breaker.end_trial(has_passed);
                drop(permit);
            });
        }
        outcome
    }

    async fn execute<T>(
        &self,
        depth: Depth,
        keys: usize,
        query: impl Future<Output = Result<T, Error>>,
    ) -> Result<(T, Duration), Error> {
        let (cache, origin) = (&*self.cache, &*self.budget.origin.name);
        let query = query.instrument(tracing::debug_span!("load", cache, origin, keys));
        let query = AssertUnwindSafe(as_loader(&self.budget, depth, query)).catch_unwind();
        let began = Moment::now();
        let outcome = match tokio::time::timeout(self.load_timeout, query).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_panic)) => Err(Error::Panicked),
            Err(_) => Err(Error::TimedOut(self.load_timeout)),
        };
        let took = began.elapsed();

        let counters = &self.counters;
        counters.add(Count::Queries, 1);
        counters.add(Count::Loads, keys as u64);
        counters.add(Count::QueryMicros, took.as_micros() as u64);
        counters.add(Count::FailedQueries, outcome.is_err().into());
        #[cfg(feature = "metrics")]
        metrics::histogram!("seawall_query_seconds", "cache" => Arc::clone(&self.cache))
            .record(took);
        Ok((outcome?, took))
    }
}
