//! One cache's way to one origin: admits a query, runs it, and judges how it went.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::SetOnce;
use tracing::Instrument;

use super::Budget;
use super::budget::Permit;
use super::seat::seated;
use crate::Error;
use crate::clock::Moment;
use crate::stats::{Count, Counters};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// Waits in the queue.
    Caller,
    /// Runs only on spare budget, and is otherwise refused with [`Error::Overloaded`].
    Background,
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
    /// Set once a loader has waited for this cache.
    pub is_inner: Arc<SetOnce<()>>,
    pub counters: Arc<Counters>,
}

impl Doorway {
    /// Loads one key. `query` is first polled once the budget allows.
    pub(crate) async fn load<V>(
        &self,
        key: &[u8],
        urgency: Urgency,
        query: impl Future<Output = Result<Option<V>, Error>>,
    ) -> Result<Loaded<V>, Error> {
        let permit = self.admit(urgency, Moment::now()).await?;
        let (value, took) = self.run(permit, &[key], query).await?;
        let value = value.map(Arc::new);
        Ok(Loaded { value, took })
    }

    pub(super) async fn admit(&self, urgency: Urgency, since: Moment) -> Result<Permit, Error> {
        match urgency {
            Urgency::Caller => self.budget.admit(since, &self.is_inner).await,
            Urgency::Background => self.budget.admit_if_spare(),
        }
    }

    /// Runs the query for `keys`, and gives its result with the time that it took.
    pub(super) async fn run<T>(
        &self,
        Permit { seat, kept }: Permit,
        keys: &[&[u8]],
        query: impl Future<Output = Result<T, Error>>,
    ) -> Result<(T, Duration), Error> {
        let (cache, origin) = (&*self.cache, &*self.budget.origin.name);
        let span = tracing::debug_span!("load", cache, origin, keys = keys.len());
        let began = Moment::now();
        let query = AssertUnwindSafe(seated(seat, query.instrument(span))).catch_unwind();
        let outcome = match tokio::time::timeout(self.load_timeout, query).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_panic)) => Err(Error::Panicked),
            Err(_) => Err(Error::TimedOut(self.load_timeout)),
        };
        let took = began.elapsed();

        let first_key = xxhash_rust::xxh3::xxh3_64(keys.first().unwrap_or(&&[][..]));
        self.budget
            .breaker
            .record(first_key, outcome.as_ref().err());
        drop(kept);
        self.counters.add(Count::Queries, 1);
        self.counters.add(Count::Loads, keys.len() as u64);
        self.counters
            .add(Count::QueryMicros, took.as_micros() as u64);
        self.counters
            .add(Count::FailedQueries, outcome.is_err().into());
        Ok((outcome?, took))
    }
}
