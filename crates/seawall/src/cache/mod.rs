//! The two-level cache.
//!
//! A read goes: local tier, gate ([`read`]); flight ([`flight`]); Redis, lease ([`convoy`]);
//! origin, loader ([`loader`]); checked fill ([`trip`]).

mod builder;
mod convoy;
mod denial;
mod expiry;
mod flight;
mod held;
mod loader;
mod local;
mod read;
mod shared;
mod trip;
mod warm;

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

pub use builder::CacheBuilder;
pub use expiry::Jitter;
pub use held::Entry;
use held::Held;
use loader::CallLoader;
use read::{Answer, Read};
use serde::Serialize;
use serde::de::DeserializeOwned;
use shared::Shared;
pub use warm::{Warm, Warmed};

use crate::clock::Moment;
use crate::monitor::MonitoredCache;
use crate::origin::MOST_BATCHED;
use crate::stats::Samples;
use crate::{BoxError, CacheStats, Error, Invalidator, key};

/// What a cache's keys must be: integers, strings, tuples and plain structs all are.
///
/// Keys are told apart by what they serialize, so leave no field out, and use no `HashMap`. The
/// number 42 and the string "42" are one key, which an untagged enum must not rely on telling apart.
pub trait Key: Serialize + Clone + Send + Sync + 'static {}

impl<T: Serialize + Clone + Send + Sync + 'static> Key for T {}

/// What a cache's values must be.
pub trait Value: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Value for T {}

/// A cache in front of a loader, in this process's memory and in Redis. Made by
/// [`Seawall::cache`](crate::Seawall::cache); clone it freely.
///
/// Methods take a key in its borrowed form, such as `&str` for `String`.
///
/// # Cancel safety
///
/// Every method is cancel safe, except those that write to the caller's SQL transaction. Once its
/// future has been polled, an invalidation goes on in a task of its own, and so does a load that has
/// begun. Only an `Ok` says that an invalidation has reached the other processes.
pub struct Cache<K, V>(Arc<Shared<K, V>>);

impl<K: Key, V: Value> Cache<K, V> {
    /// The key's value, or `None` if it doesn't exist. On a miss, one process of the fleet loads it.
    ///
    /// # Errors
    ///
    /// - The load failed ([`Load`](Error::Load), [`Panicked`](Error::Panicked),
    ///   [`TimedOut`](Error::TimedOut)) or was refused ([`Overloaded`](Error::Overloaded),
    ///   [`BreakerOpen`](Error::BreakerOpen)), and there is no stale value or fallback.
    /// - [`BadKey`](Error::BadKey) or [`BadValue`](Error::BadValue): it cannot be cached.
    /// - [`Closed`](Error::Closed) after a shutdown.
    ///
    /// Trouble with Redis is never an error here.
    #[inline]
    pub async fn get<Q>(&self, key: &Q) -> Result<Option<Arc<V>>, Error>
    where
        Q: Serialize + ToOwned<Owned = K> + ?Sized,
    {
        match self.read_quickly(key, value)? {
            Some(answer) => Ok(answer),
            None => value_of(Box::pin(self.read(key)?.run(None)).await),
        }
    }

    /// As [`get`](Self::get), with the value's age and whether it is stale.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub async fn get_entry<Q>(&self, key: &Q) -> Result<Option<Entry<V>>, Error>
    where
        Q: Serialize + ToOwned<Owned = K> + ?Sized,
    {
        match self.read_quickly(key, |held| held.entry(Moment::now(), false))? {
            Some(answer) => Ok(answer),
            None => Box::pin(self.read(key)?.run(None)).await,
        }
    }

    /// As [`get`](Self::get), but if this call causes a load, `loader` makes it. It must give what
    /// the cache's own loader would, since all callers share the result.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub async fn get_with<Q, F, E>(
        &self,
        key: &Q,
        loader: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Option<Arc<V>>, Error>
    where
        Q: Serialize + ToOwned<Owned = K> + ?Sized,
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        if let Some(answer) = self.read_quickly(key, value)? {
            return Ok(answer);
        }
        let loader = Some(CallLoader::new(loader));
        value_of(Box::pin(self.read(key)?.run(loader)).await)
    }

    /// What [`get`](Self::get) gives for each key, in order.
    ///
    /// Each thousand keys that are not in memory cost one round trip to Redis and, with a
    /// [batch loader](CacheBuilder::build_batched), one query. With a loader of single keys, their
    /// loads all queue at once, and those that outwait the origin's `queue_timeout` are refused.
    ///
    /// # Errors
    ///
    /// Each key has its own, as from [`get`](Self::get).
    pub fn get_many(
        &self,
        keys: impl IntoIterator<Item: Borrow<K> + Send + Sync>,
    ) -> impl Future<Output = Vec<Result<Option<Arc<V>>, Error>>> + Send {
        let keys: Vec<_> = keys.into_iter().collect();
        async move {
            let mut answers = Vec::with_capacity(keys.len());
            let (mut places, mut reads) = (Vec::new(), Vec::new());
            for (place, key) in keys.iter().enumerate() {
                let key: &K = key.borrow();
                let answer = self.read_quickly(key, value).transpose();
                answers.push(answer.unwrap_or_else(|| {
                    reads.push(self.read(key)?);
                    places.push(place);
                    Ok(None)
                }));
                let is_last = place + 1 == keys.len();
                if reads.len() == MOST_BATCHED || (is_last && !reads.is_empty()) {
                    let found = Read::run_together(&self.0, std::mem::take(&mut reads)).await;
                    for (place, answer) in places.drain(..).zip(found) {
                        answers[place] = value_of(answer);
                    }
                }
            }
            answers
        }
    }

    /// Makes every process forget the key. Call it after committing any insert, update or delete
    /// of its row.
    ///
    /// Once it returns `Ok`, no read that starts afterwards, in any process in touch with Redis,
    /// returns a value or an absence whose load began before this call; and no gate denies the key.
    ///
    /// # Errors
    ///
    /// [`Error::Deferred`] if Redis is away: the invalidation holds in this process, and is sent
    /// to the others later. [`Error::BadKey`] or [`Error::Closed`] if nothing was done.
    pub async fn invalidate<Q>(&self, key: &Q) -> Result<(), Error>
    where
        Q: Serialize + ToOwned<Owned = K> + ?Sized,
    {
        self.0.invalidator.invalidate(key).await
    }

    /// As [`invalidate`](Self::invalidate), for many keys with one wait.
    ///
    /// # Errors
    ///
    /// As [`invalidate`](Self::invalidate). With [`Error::BadKey`], the other keys are invalidated.
    pub fn invalidate_many<'a, Q>(
        &self,
        keys: impl IntoIterator<Item = &'a Q>,
    ) -> impl Future<Output = Result<(), Error>> + Send
    where
        Q: Serialize + ToOwned<Owned = K> + ?Sized + 'a,
    {
        self.0.invalidator.invalidate_many(keys)
    }

    /// As [`invalidate`](Self::invalidate), for every value that has this
    /// [tag](CacheBuilder::tags), and every absence. It costs the same however many there are.
    ///
    /// It names no key, so it adds none to a gate.
    ///
    /// # Errors
    ///
    /// [`Error::Deferred`] or [`Error::Closed`], as from [`invalidate`](Self::invalidate).
    pub async fn invalidate_tag(&self, tag: &str) -> Result<(), Error> {
        self.0.invalidator.invalidate_tag(tag).await
    }

    /// As [`invalidate`](Self::invalidate), for the whole cache. It costs the same however large
    /// that is. A gate is open until it has been rebuilt.
    ///
    /// # Errors
    ///
    /// [`Error::Deferred`] or [`Error::Closed`], as from [`invalidate`](Self::invalidate).
    pub async fn clear(&self) -> Result<(), Error> {
        self.0.invalidator.clear().await
    }

    /// Invalidates the key, then reads it, so that the next reader finds it loaded.
    ///
    /// # Errors
    ///
    /// Those of [`invalidate`](Self::invalidate), after which nothing is loaded, and those of
    /// [`get`](Self::get).
    pub async fn refresh<Q>(&self, key: &Q) -> Result<Option<Arc<V>>, Error>
    where
        Q: Serialize + ToOwned<Owned = K> + ?Sized,
    {
        self.invalidate(key).await?;
        self.get(key).await
    }

    /// Loads the keys that are missing or about to expire, on budget that callers don't need.
    ///
    /// Like any load, it cannot undo an invalidation. Dropping it stops it after the loads that
    /// have begun. It doesn't fail: [`Warmed`] counts the keys that did.
    pub fn warm<'a>(
        &'a self,
        keys: impl IntoIterator<Item = K, IntoIter: Send + 'a>,
    ) -> Warm<'a, K, V> {
        Warm::new(&self.0, keys.into_iter())
    }

    /// Resolves once this process has its copy of the gate, or at once if there is none. Until
    /// then the gate is open. It waits on while Redis is away or the scan fails.
    pub async fn gate_ready(&self) {
        self.0.gates.ready().await;
    }

    /// This process's figures for the cache.
    pub fn stats(&self) -> CacheStats {
        self.0.stats()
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
        let fleet = self.0.invalidator.wall.fleet().await?;
        let hottest = fleet.most_read(&self.0.name).into_iter();
        let whole = hottest.filter(|hot| Samples::is_whole(&hot.key));
        Ok(whole
            .filter_map(|hot| key::from_text(hot.key.as_bytes()))
            .collect())
    }

    /// A handle that invalidates this cache, and has no type parameters.
    pub fn invalidator(&self) -> &Invalidator {
        &self.0.invalidator
    }

    #[inline]
    fn read_quickly<Q, R>(
        &self,
        key: &Q,
        take: impl FnOnce(&Held<V>) -> Option<R>,
    ) -> Result<Option<Option<R>>, Error>
    where
        Q: Serialize + ToOwned<Owned = K> + ?Sized,
    {
        key::with_text(key, |text| {
            self.0.read_quickly(text, || key.to_owned(), take)
        })
    }

    fn read<Q>(&self, key: &Q) -> Result<Read<'_, K, V>, Error>
    where
        Q: Serialize + ToOwned<Owned = K> + ?Sized,
    {
        Ok(Read::new(&self.0, key.to_owned(), key::text(key)?))
    }
}

#[inline]
fn value<V>(held: &Held<V>) -> Option<Arc<V>> {
    held.value.clone()
}

fn value_of<V>(answer: Answer<V>) -> Result<Option<Arc<V>>, Error> {
    Ok(answer?.map(|entry| entry.value))
}

impl<K, V> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K, V> fmt::Debug for Cache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache")
            .field("name", &self.0.name)
            .finish_non_exhaustive()
    }
}
