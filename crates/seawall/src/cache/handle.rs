//! The typed handle of a cache. Only a local hit is handled here. Everything else goes to code that
//! does not know the types.

use std::borrow::Borrow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::read::{Read, ReadResult, Reader};
use crate::clock::Moment;
use crate::codec::{AnyValue, typed};
use crate::key::{self, BorrowedText, ErasedKey, KeyShape, SharedKey};
use crate::monitor::MonitoredCache;
use crate::origin::{CallLoader, LoadContext, MOST_BATCHED};
use crate::stats::{Count, ReadKind};
use crate::value::CachedValue;
use crate::{AsKey, BoxError, CacheStats, Entry, Error, Invalidation, Invalidator, Key};

/// A cache in front of a loader, in this process's memory and in Redis. Made by
/// [`Seawall::cache`](crate::Seawall::cache); clone it freely.
///
/// Methods take a key in its [borrowed form](AsKey), such as `&str` for `String`.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), seawall::BoxError> {
/// use seawall::{BoxError, Cache, Error, Seawall};
///
/// let wall = Seawall::connect("memory://").await?;
/// let titles: Cache<(u32, String), String> = wall
///     .cache("titles")
///     .build(async |(shop, slug)| Ok::<_, BoxError>(Some(format!("{slug} of shop {shop}"))))?;
///
/// assert_eq!(*titles.get(&(7, "boots")).await?.unwrap(), "boots of shop 7");
/// // After the row has been changed and committed:
/// titles.invalidate(&(7, "boots")).await.or_else(Error::accept_deferred)?;
/// # Ok(())
/// # }
/// ```
///
/// # Cancel safety
///
/// Every method is cancel safe, except those that write to the caller's SQL transaction. Once its
/// future has been polled, an invalidation goes on in a task of its own, and so does a load that has
/// begun. Only an `Ok` says that an invalidation has reached the other processes.
pub struct Cache<K, V> {
    pub(crate) reader: Arc<Reader>,
    types: PhantomData<fn(K) -> (K, V)>,
}

impl<K: Key, V: Send + Sync + 'static> Cache<K, V> {
    pub(super) fn new(reader: Arc<Reader>) -> Self {
        let types = PhantomData;
        Self { reader, types }
    }

    /// The key's value, or `None` if it doesn't exist. On a miss, one process of the fleet loads it.
    ///
    /// # Errors
    ///
    /// - The load failed ([`Load`](Error::Load), [`Panicked`](Error::Panicked),
    ///   [`TimedOut`](Error::TimedOut)) or was refused ([`Overloaded`](Error::Overloaded),
    ///   [`BreakerOpen`](Error::BreakerOpen)), and there is no stale value or fallback.
    /// - [`BadKey`](Error::BadKey) or [`BadValue`](Error::BadValue): it cannot be cached.
    /// - [`Cycle`](Error::Cycle): the key's own loader is reading it.
    /// - [`Closed`](Error::Closed) after a shutdown.
    ///
    /// Trouble with Redis is never an error here.
    #[inline]
    pub async fn get<Q>(&self, key: &Q) -> Result<Option<Arc<V>>, Error>
    where
        Q: AsKey<K> + ?Sized,
    {
        match self.hit(key, |cached| cached.value.clone()) {
            Some(value) => Ok(value.map(downcast)),
            None => value_of(self.read(key, None).await),
        }
    }

    /// As [`get`](Self::get), but it lends the value to `look` and returns what that does.
    ///
    /// A hit then writes nothing that other threads read, so it is the fastest way to read a hot
    /// key. Keep `look` short: while it runs, this cache frees no memory.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    #[inline]
    pub async fn view<Q, R>(&self, key: &Q, look: impl FnOnce(&V) -> R) -> Result<Option<R>, Error>
    where
        Q: AsKey<K> + ?Sized,
    {
        let mut look = Some(look);
        let mut look = |cached: &CachedValue| Some(look.take()?(typed(cached.value.as_deref()?)));
        if let Some(seen) = self.hit(key, &mut look) {
            return Ok(seen);
        }
        Ok(look(&self.read(key, None).await?.0))
    }

    /// As [`get`](Self::get), with the value's age and whether it is stale.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub async fn get_entry<Q>(&self, key: &Q) -> Result<Option<Entry<V>>, Error>
    where
        Q: AsKey<K> + ?Sized,
    {
        let (cached, is_stale) = match self.hit(key, CachedValue::clone) {
            Some(cached) => (cached, false),
            None => self.read(key, None).await?,
        };
        let age = cached.loaded_at.elapsed();
        Ok(cached.value.map(|value| Entry {
            value: downcast(value),
            age,
            is_stale,
        }))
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
        Q: AsKey<K> + ?Sized,
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        if let Some(value) = self.hit(key, |cached| cached.value.clone()) {
            return Ok(value.map(downcast));
        }
        let query = async {
            let value = loader().await.map_err(Error::load)?;
            Ok(value.map(|value| Arc::new(value) as AnyValue))
        };
        value_of(self.read(key, Some(CallLoader::new(query.boxed()))).await)
    }

    /// What [`get`](Self::get) gives for each key, in order.
    ///
    /// Each thousand keys that are not in memory cost one round trip to Redis and, with a
    /// [batch loader](crate::CacheBuilder::build_batched), one query. With a loader of single keys, it
    /// queues only as many loads at a time as the origin can take within its `queue_timeout`.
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
                answers.push(match self.hit(key, |cached| cached.value.clone()) {
                    Some(value) => Ok(value.map(downcast)),
                    None => ErasedKey::new(key.clone()).map(|key| {
                        reads.push(Read::new(key, None));
                        places.push(place);
                        None
                    }),
                });
                if reads.len() == MOST_BATCHED || (place + 1 == keys.len() && !reads.is_empty()) {
                    read_all(&self.reader, &mut reads).await;
                    for (place, read) in places.drain(..).zip(reads.drain(..)) {
                        answers[place] = value_of(read.result.unwrap_or(Err(Error::Closed)));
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
    /// returns a value or an absence whose load began before this call; nor a value of any cache whose
    /// loader read such a one; and no gate denies the key.
    ///
    /// # Errors
    ///
    /// [`Error::Deferred`] if Redis is away: the invalidation holds in this process, and is sent
    /// to the others later. Most callers [accept](Error::accept_deferred) that, and some
    /// [wait](crate::Seawall::flush) for it. [`Error::BadKey`] or [`Error::Closed`] if nothing was done.
    pub async fn invalidate<Q>(&self, key: &Q) -> Result<(), Error>
    where
        Q: AsKey<K> + ?Sized,
    {
        self.invalidate_many([key]).await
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
        Q: AsKey<K> + ?Sized + 'a,
    {
        let invalidation = self.invalidator().wall.invalidation();
        send(invalidation.own_keys(self.invalidator(), keys, KeyShape::of_key))
    }

    /// As [`invalidate`](Self::invalidate), for every value that has this
    /// [tag](crate::CacheBuilder::tags), and every absence that might have had it. It costs the same however many there are.
    ///
    /// It names no key, so it adds none to a gate.
    ///
    /// # Errors
    ///
    /// [`Error::Deferred`] or [`Error::Closed`], as from [`invalidate`](Self::invalidate).
    pub async fn invalidate_tag(&self, tag: &str) -> Result<(), Error> {
        self.invalidator().invalidate_tag(tag).await
    }

    /// As [`invalidate`](Self::invalidate), for the whole cache. It costs the same however large
    /// that is. A gate is open until it has been rebuilt.
    ///
    /// # Errors
    ///
    /// [`Error::Deferred`] or [`Error::Closed`], as from [`invalidate`](Self::invalidate).
    pub async fn clear(&self) -> Result<(), Error> {
        self.invalidator().clear().await
    }

    /// Invalidates the key, then reads it, so that the next reader finds it loaded.
    ///
    /// # Errors
    ///
    /// Those of [`invalidate`](Self::invalidate), after which nothing is loaded, and those of
    /// [`get`](Self::get).
    pub async fn refresh<Q>(&self, key: &Q) -> Result<Option<Arc<V>>, Error>
    where
        Q: AsKey<K> + ?Sized,
    {
        self.invalidate(key).await?;
        self.get(key).await
    }

    /// Resolves once this process has its copy of the gate, or at once if there is none. Until
    /// then the gate is open. It waits on while Redis is away or the scan fails.
    pub async fn gate_ready(&self) {
        self.reader.state.gates.ready().await;
    }

    /// This process's figures for the cache.
    pub fn stats(&self) -> CacheStats {
        self.reader.state.stats()
    }

    /// A handle that invalidates this cache, and has no type parameters.
    pub fn invalidator(&self) -> &Invalidator {
        &self.reader.state.invalidator
    }

    /// Answers from memory or from the gate, if that needs no lock and no task.
    #[inline]
    fn hit<Q: AsKey<K> + ?Sized, R>(
        &self,
        key: &Q,
        take: impl FnOnce(&CachedValue) -> R,
    ) -> Option<R> {
        // Beside writing a key that has parts, a call costs little, and it saves code at each caller.
        match key::has_unique_text::<K>() || size_of::<K>() <= size_of::<u64>() {
            true => self.hit_inline(key, take),
            false => self.hit_out_of_line(key, take),
        }
    }

    #[inline(never)]
    fn hit_out_of_line<Q: AsKey<K> + ?Sized, R>(
        &self,
        key: &Q,
        take: impl FnOnce(&CachedValue) -> R,
    ) -> Option<R> {
        self.hit_inline(key, take)
    }

    #[inline]
    fn hit_inline<Q: AsKey<K> + ?Sized, R>(
        &self,
        key: &Q,
        take: impl FnOnce(&CachedValue) -> R,
    ) -> Option<R> {
        let (cache, now) = (&*self.reader.state, Moment::soon());
        // The slow path records a loader's dependency, and starts an audit that is due.
        if !cache.coherence.trust.holds(now)
            || LoadContext::is_in_loader()
            || self.reader.audit.is_due(now)
        {
            return None;
        }
        let fingerprint = (!key::has_unique_text::<K>()).then(|| key::local_fingerprint(key));
        let written;
        let text = match key.as_plain_string() {
            Some(text) if text.len() <= key::MAX_KEY_BYTES => text.as_bytes(),
            Some(_) => return None,
            None => {
                written = BorrowedText::of(key).ok()?;
                written.as_bytes()
            }
        };
        let (tier, tags, guard) = (&cache.local, &cache.coherence.tags, cache.local.guard());
        let Some(cached) = tier.hit((text, fingerprint), now, tags, &guard) else {
            let is_denied = cache.try_deny(text, now);
            return is_denied.then(|| take(&CachedValue::uncached(None, now)));
        };
        let (counts, kind): (&[Count], _) = match cached.value {
            Some(_) => (&[Count::LocalHits], ReadKind::Hit),
            None => (&[Count::LocalHits, Count::Absences], ReadKind::Unknown),
        };
        cache.counters.add_read(counts, kind, text);
        Some(take(cached))
    }

    #[cold]
    fn read<Q: AsKey<K> + ?Sized>(
        &self,
        key: &Q,
        loader: Option<CallLoader>,
    ) -> BoxFuture<'_, ReadResult> {
        read_one(&self.reader, ErasedKey::new(key.to_key()), loader)
    }
}

// These three box their futures, so that the code is not compiled again for each caller.
#[inline(never)]
fn send(invalidation: Invalidation) -> BoxFuture<'static, Result<(), Error>> {
    Box::pin(invalidation.send())
}

#[inline(never)]
fn read_one(
    reader: &Reader,
    key: Result<SharedKey, Error>,
    loader: Option<CallLoader>,
) -> BoxFuture<'_, ReadResult> {
    Box::pin(async move {
        let mut read = Read::new(key?, loader);
        reader.read(std::slice::from_mut(&mut read)).await;
        read.result.unwrap_or(Err(Error::Closed))
    })
}

#[inline(never)]
fn read_all<'a>(reader: &'a Reader, reads: &'a mut [Read]) -> BoxFuture<'a, ()> {
    Box::pin(reader.read(reads))
}

#[inline]
fn downcast<V: Send + Sync + 'static>(value: AnyValue) -> Arc<V> {
    value.downcast().expect("a cache has values of one type")
}

fn value_of<V: Send + Sync + 'static>(result: ReadResult) -> Result<Option<Arc<V>>, Error> {
    Ok(result?.0.value.map(downcast))
}

impl<K, V> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self {
            reader: Arc::clone(&self.reader),
            types: PhantomData,
        }
    }
}

impl<K, V> AsRef<Invalidator> for Cache<K, V> {
    fn as_ref(&self) -> &Invalidator {
        &self.reader.state.invalidator
    }
}

impl<K, V> fmt::Debug for Cache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache")
            .field("name", &self.reader.state.name)
            .finish_non_exhaustive()
    }
}
