use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::fetch::Fetcher;
use super::handle::Cache;
use super::local::LocalTier;
use super::read::Reader;
use super::state::CacheState;
use crate::audit::Audit;
use crate::codec::{AnyValue, ValueFormat, typed};
use crate::coherence::InvalidateOptions;
use crate::gate::{GateKind, Gates};
use crate::key::ErasedKey;
use crate::origin::{CacheId, CacheLoader, Loader, OriginClient};
use crate::stats::Counters;
use crate::store::Tag;
use crate::value::{Converter, OfKey, ValueSettings};
use crate::{BoxError, BuildError, Codec, Error, Gate, Jitter, Key, Origin, Seawall, ValueCodec};

/// Settings for a [`Cache`]. Made by [`Seawall::cache`].
///
/// ```
/// # use std::collections::HashMap;
/// # use std::sync::Arc;
/// # use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), seawall::BoxError> {
/// # let wall = seawall::Seawall::connect("memory://").await?;
/// let database = Arc::new(HashMap::from([(1, 250)]));
/// let prices = wall
///     .cache::<u64, u32>("prices")
///     .ttl(Duration::from_secs(60))
///     .stale_if_error(Duration::from_secs(600))
///     .build_with(database, async |database, id| {
///         Ok::<_, seawall::BoxError>(database.get(&id).copied())
///     })?;
/// assert_eq!(prices.get(&1).await?.as_deref(), Some(&250));
/// # Ok(())
/// # }
/// ```
#[must_use]
pub struct CacheBuilder<K, V, C = Codec> {
    settings: Box<Settings>,
    codec: C,
    types: PhantomData<fn(K) -> (K, V)>,
}

struct Settings {
    wall: Seawall,
    name: Arc<str>,
    values: ValueSettings,
    fallback: OfKey<Option<AnyValue>>,
    pick_origin: OfKey<usize>,
    options: InvalidateOptions,
    load_timeout: Duration,
    local_capacity: usize,
    compress_over: usize,
    audits_per_second: u32,
    origins: Vec<Origin>,
    gates: Vec<GateKind>,
    is_strict: bool,
}

/// What the loader of [`CacheBuilder::build_conditional`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reloaded<V> {
    /// The row's value.
    Value(V),
    /// The expired value that the loader was shown is still right. It gets a new lifetime.
    Unchanged,
    /// There is no such row.
    Absent,
}

/// What a loader must return: `Result<Option<V>, E>`.
#[diagnostic::on_unimplemented(
    message = "a loader must return `Result<Option<{V}>, E>`, not `{Self}`",
    note = "return `Ok(Some(value))` for a row that exists, and `Ok(None)` for one that does not"
)]
pub trait LoaderResult<V> {
    #[doc(hidden)]
    fn into_row(self) -> Result<Option<V>, BoxError>;
}

impl<V, E: Into<BoxError>> LoaderResult<V> for Result<Option<V>, E> {
    fn into_row(self) -> Result<Option<V>, BoxError> {
        self.map_err(Into::into)
    }
}

impl Seawall {
    /// Begins a cache. Processes that build the same name share its entries.
    pub fn cache<K, V>(&self, name: impl AsRef<str>) -> CacheBuilder<K, V> {
        CacheBuilder {
            settings: Settings::new(self, name.as_ref()),
            codec: self.settings().codec,
            types: PhantomData,
        }
    }
}

impl<K: 'static, V: 'static, C> CacheBuilder<K, V, C> {
    /// How long a value is fresh, counted from its load. The default is 5 minutes.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.settings.values.expiry.ttl = Some(ttl);
        self
    }

    /// A lifetime for each value, which is a hard deadline: no read that starts after it gets the
    /// value, not even as a stale one. A [`ttl`](Self::ttl) that is set caps it.
    pub fn ttl_for(mut self, ttl: impl Fn(&K, &V) -> Duration + Send + Sync + 'static) -> Self {
        self.settings.values.expiry.ttl_for = Some(Box::new(of_value(ttl)));
        self
    }

    /// A hard deadline for each value, such as the end of a token. The value expires then or after
    /// the cache's TTL, whichever is sooner. One whose deadline has passed is given to the callers
    /// that waited for its load, and is not cached.
    pub fn expires_at(
        mut self,
        deadline: impl Fn(&K, &V) -> SystemTime + Send + Sync + 'static,
    ) -> Self {
        self.settings.values.expiry.expires_at = Some(Box::new(of_value(deadline)));
        self
    }

    /// Keeps values until they are invalidated or evicted; [`Cache::refresh`] replaces one.
    pub fn never_expire(mut self) -> Self {
        self.settings.values.expiry.is_never = true;
        self
    }

    /// How long it is remembered that a key doesn't exist. The default is 30 s; zero turns it off.
    pub fn absent_ttl(mut self, ttl: Duration) -> Self {
        self.settings.values.expiry.absent_ttl = ttl;
        self
    }

    /// Spreads expiry: a share to shorten lifetimes by (the default is `0.1`), or a range of
    /// durations to add to the TTL.
    pub fn jitter(mut self, jitter: impl Into<Jitter>) -> Self {
        self.settings.values.expiry.jitter = jitter.into();
        self
    }

    /// For this long after it expires, a value answers at once while one background load replaces
    /// it. Off by default.
    pub fn stale_while_revalidate(mut self, span: Duration) -> Self {
        self.settings.values.expiry.stale_while_revalidate = span;
        self
    }

    /// For this long after it expires, a value answers if its load fails or is refused. Off by
    /// default.
    pub fn stale_if_error(mut self, span: Duration) -> Self {
        self.settings.values.expiry.stale_if_error = span;
        self
    }

    /// While Redis is away, how long a held value is served before it is checked against the
    /// database. The default is 1 s.
    pub fn outage_ttl(mut self, ttl: Duration) -> Self {
        self.settings.values.expiry.outage_ttl = ttl;
        self
    }

    /// For sessions and permissions: answers only with what is known to be current. While this
    /// process may be missing invalidations, each read asks Redis, or else the database within its
    /// budget, or fails. The caches that the loader reads are read as strictly.
    pub fn strict(mut self) -> Self {
        self.settings.is_strict = true;
        self
    }

    /// For a loader that reads a replica: repeats each invalidation after `lag`, which drops what
    /// was loaded from the replica before it had the change.
    pub fn replica_lag(mut self, lag: Duration) -> Self {
        self.settings.options.repeat_after = lag;
        self
    }

    /// Invalidations return once Redis has them, without waiting for the other processes. Those
    /// may serve the old value for a moment longer: at worst a second.
    pub fn eventual(mut self) -> Self {
        self.settings.options.eventual = true;
        self
    }

    /// Raise it when the value's meaning changes: entries of another version are misses, as are
    /// those of a type with other fields. Invalidations reach all versions. The default is 0.
    pub fn version(mut self, version: u32) -> Self {
        self.settings.values.version = version;
        self
    }

    /// How long a loader may run before it is dropped. The default is 10 s.
    pub fn load_timeout(mut self, timeout: Duration) -> Self {
        self.settings.load_timeout = timeout;
        self
    }

    /// How many bytes of memory the tier in this process may take. The default is 64 MiB.
    ///
    /// With zero, every read goes to Redis. Writers never wait for a process whose caches all have
    /// zero and no gate, which suits short-lived processes.
    pub fn local_capacity(mut self, bytes: usize) -> Self {
        self.settings.local_capacity = bytes;
        self
    }

    /// The bytes of memory that a value takes, in place of the cache's own estimate. That follows
    /// how the value serializes, and so misses the memory of fields that are skipped.
    pub fn weigher(mut self, bytes: impl Fn(&K, &V) -> usize + Send + Sync + 'static) -> Self {
        self.settings.values.weigher = Some(Box::new(of_value(bytes)));
        self
    }

    /// How this cache's values are written to Redis: a [`Codec`], [`RawBytes`](crate::RawBytes), or
    /// a [`ValueCodec`] of your own. The default is the `Seawall`'s.
    pub fn codec<N>(self, codec: N) -> CacheBuilder<K, V, N> {
        let (settings, types) = (self.settings, self.types);
        CacheBuilder {
            settings,
            codec,
            types,
        }
    }

    /// Compresses the entries whose encoded value has more bytes than this, with LZ4. Off by
    /// default. A process reads compressed entries with or without this setting.
    pub fn compress_over(mut self, bytes: usize) -> Self {
        self.settings.compress_over = bytes;
        self
    }

    /// The database that the loader reads.
    pub fn origin(mut self, origin: Origin) -> Self {
        (self.settings.origins, self.settings.pick_origin) = (vec![origin], None);
        self
    }

    /// For data spread over several databases: `pick` gives a key's index in `origins`, modulo
    /// their number. A batch never mixes origins.
    pub fn origin_by_key(
        mut self,
        origins: impl IntoIterator<Item = Origin>,
        pick: impl Fn(&K) -> usize + Send + Sync + 'static,
    ) -> Self {
        self.settings.origins = origins.into_iter().collect();
        self.settings.pick_origin = Some(Box::new(move |key| pick(key.typed())));
        self
    }

    /// The answer when a load fails or is refused and nothing stale is held; `None` passes the
    /// error on. It counts as stale, and is not cached.
    pub fn fallback(mut self, fallback: impl Fn(&K) -> Option<V> + Send + Sync + 'static) -> Self
    where
        V: Send + Sync,
    {
        self.settings.fallback = Some(Box::new(move |key| fallback(key.typed()).map(erase)));
        self
    }

    /// Gives each value up to 4,096 tags, for [`Cache::invalidate_tag`]. An absence has no value
    /// to take tags from, so the invalidation of any tag ends it. Where the key alone tells the
    /// tag, [`key_tags`](Self::key_tags) is exact.
    pub fn tags<T: IntoIterator<Item: AsRef<str>>>(
        mut self,
        tags: impl Fn(&K, &V) -> T + Send + Sync + 'static,
    ) -> Self {
        let tags = of_value(move |key, value| names(tags(key, value)));
        self.settings.values.tagging.of_value = Some(Box::new(tags));
        self
    }

    /// Gives tags to each key, whether it has a value or not, such as the key's tenant.
    pub fn key_tags<T: IntoIterator<Item: AsRef<str>>>(
        mut self,
        tags: impl Fn(&K) -> T + Send + Sync + 'static,
    ) -> Self {
        self.settings.values.tagging.of_key = Some(Box::new(move |key| names(tags(key.typed()))));
        self
    }

    /// Answers keys that cannot exist without asking Redis or the database. A cache takes any
    /// number of predicates, and one Bloom filter or whitelist.
    pub fn gate(mut self, gate: Gate<K>) -> Self {
        self.settings.gates.push(gate.kind);
        self
    }

    /// Loads up to this many of the hits in each second again, on spare budget, and compares. If a
    /// value differs and no invalidation follows within 3 s, it is counted, named in an
    /// [alarm](crate::AlarmKind::MissedInvalidation) and invalidated. Off by default.
    pub fn audit(mut self, per_second: u32) -> Self {
        self.settings.audits_per_second = per_second;
        self
    }

    /// For keys that are personal data or secrets: keeps them out of alarms, and so out of the log,
    /// and out of the statistics in Redis. Such a cache has no hot keys to show or to warm from.
    pub fn private_keys(mut self) -> Self {
        self.settings.values.has_private_keys = true;
        self
    }
}

impl<K: Key, V: Send + Sync + 'static, C> CacheBuilder<K, V, C> {
    /// Builds the cache. `loader` reads one key from the primary database, and gives `None` if it
    /// doesn't exist.
    ///
    /// It may read other caches, and its value is then invalidated along with what it read. It runs
    /// in a task of its own, so it does not see its caller's task-locals.
    ///
    /// # Errors
    ///
    /// [`BuildError::BadSetting`] names a wrong setting, and [`BuildError::AlreadyBuilt`] says that
    /// this `Seawall` has a cache of this name already.
    pub fn build<F>(
        self,
        loader: impl Fn(K) -> F + Send + Sync + 'static,
    ) -> Result<Cache<K, V>, BuildError>
    where
        C: ValueCodec<V>,
        F: Future<Output: LoaderResult<V>> + Send + 'static,
    {
        self.finish(Loader::Single(Box::new(move |key, _| {
            let row = loader(key.typed::<K>().clone());
            row.map(|row| Ok(row.into_row().map_err(Error::load)?.map(erase)))
                .boxed()
        })))
    }

    /// As [`build`](Self::build), and each call of the loader gets a clone of `state`, such as a
    /// connection pool.
    ///
    /// # Errors
    ///
    /// As [`build`](Self::build).
    pub fn build_with<S, F>(
        self,
        state: S,
        loader: impl Fn(S, K) -> F + Send + Sync + 'static,
    ) -> Result<Cache<K, V>, BuildError>
    where
        C: ValueCodec<V>,
        S: Clone + Send + Sync + 'static,
        F: Future<Output: LoaderResult<V>> + Send + 'static,
    {
        self.build(move |key| loader(state.clone(), key))
    }

    /// As [`build`](Self::build), with a loader that reads up to 1,000 keys at once and gives the
    /// rows that exist, in any order. Misses that arrive together share a query.
    ///
    /// Each row must carry its key exactly as it was asked for, also where the database ignores
    /// case. If a query fails, it is repeated in halves, so that only the bad keys fail.
    ///
    /// A loader that reads its own cache, directly or through others, gets one key at a time from
    /// then on, since any key of a batch might need another.
    ///
    /// # Errors
    ///
    /// As [`build`](Self::build).
    pub fn build_batched<F, I, E>(
        self,
        loader: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
    ) -> Result<Cache<K, V>, BuildError>
    where
        C: ValueCodec<V>,
        F: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item = (K, V)>,
        E: Into<BoxError>,
    {
        let erase_rows = |rows: Result<I, E>| {
            let rows = rows.map_err(Error::load)?.into_iter();
            rows.map(|(key, value)| Ok((ErasedKey::new(key)?, erase(value))))
                .collect()
        };
        self.finish(Loader::Batched(Box::new(move |keys| {
            let keys = keys.iter().map(|key| key.typed::<K>().clone());
            loader(keys.collect()).map(erase_rows).boxed()
        })))
    }

    /// As [`build_batched`](Self::build_batched), and each call of the loader gets a clone of `state`.
    ///
    /// # Errors
    ///
    /// As [`build`](Self::build).
    pub fn build_batched_with<S, F, I, E>(
        self,
        state: S,
        loader: impl Fn(S, Vec<K>) -> F + Send + Sync + 'static,
    ) -> Result<Cache<K, V>, BuildError>
    where
        C: ValueCodec<V>,
        S: Clone + Send + Sync + 'static,
        F: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item = (K, V)>,
        E: Into<BoxError>,
    {
        self.build_batched(move |keys| loader(state.clone(), keys))
    }

    /// As [`build_with`](Self::build_with), for conditional requests such as HTTP's with an ETag.
    /// The loader is shown the key's expired value, and may answer that it is unchanged. It is
    /// never shown one that has been invalidated, or whose [`expires_at`](Self::expires_at) has passed.
    ///
    /// For this, an expired value is kept for one more TTL or five minutes, whichever is longer.
    ///
    /// # Errors
    ///
    /// As [`build`](Self::build).
    pub fn build_conditional<S, F, E>(
        mut self,
        state: S,
        loader: impl Fn(S, K, Option<Arc<V>>) -> F + Send + Sync + 'static,
    ) -> Result<Cache<K, V>, BuildError>
    where
        C: ValueCodec<V>,
        S: Clone + Send + Sync + 'static,
        F: Future<Output = Result<Reloaded<V>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.settings.values.expiry.shows_expired = true;
        self.finish(Loader::Single(Box::new(move |key, expired| {
            let shown = expired.clone().and_then(|expired| expired.downcast().ok());
            let into_row = |reloaded: Result<Reloaded<V>, E>| match reloaded.map_err(Error::load)? {
                Reloaded::Value(value) => Ok(Some(erase(value))),
                Reloaded::Absent => Ok(None),
                Reloaded::Unchanged if expired.is_some() => Ok(expired),
                Reloaded::Unchanged => Err(Error::BadValue(
                    "the loader said `Unchanged`, but was shown no value".into(),
                )),
            };
            loader(state.clone(), key.typed::<K>().clone(), shown)
                .map(into_row)
                .boxed()
        })))
    }

    fn finish(self, loader: Loader) -> Result<Cache<K, V>, BuildError>
    where
        C: ValueCodec<V>,
    {
        let format = ValueFormat::new(self.codec, self.settings.compress_over);
        self.settings.build(loader, format).map(Cache::new)
    }
}

fn erase<V: Send + Sync + 'static>(value: V) -> AnyValue {
    Arc::new(value)
}

fn of_value<K: 'static, V: 'static, T>(
    hook: impl Fn(&K, &V) -> T,
) -> impl Fn(&ErasedKey, &dyn Any) -> T {
    move |key, value| hook(key.typed(), typed(value))
}

fn names(tags: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    tags.into_iter()
        .map(|tag| tag.as_ref().to_owned())
        .collect()
}

impl Settings {
    fn new(wall: &Seawall, name: &str) -> Box<Self> {
        Box::new(Self {
            wall: wall.clone(),
            name: name.into(),
            values: ValueSettings::default(),
            fallback: None,
            pick_origin: None,
            options: InvalidateOptions::default(),
            load_timeout: Duration::from_secs(10),
            local_capacity: 64 * 1024 * 1024,
            compress_over: usize::MAX,
            audits_per_second: 0,
            origins: vec![Origin::default()],
            gates: Vec::new(),
            is_strict: false,
        })
    }

    fn build(
        self: Box<Self>,
        loader: Loader,
        format: ValueFormat,
    ) -> Result<Arc<Reader>, BuildError> {
        let (wall, name) = (&self.wall, &self.name);
        let mut invalidator = wall.invalidator(name)?;
        invalidator.options = self.options;
        self.values.expiry.check(self.is_strict)?;
        GateKind::check_all(&self.gates)?;
        let (has_timeout, has_origin) = (!self.load_timeout.is_zero(), !self.origins.is_empty());
        BuildError::require(has_timeout, "load_timeout", "it must not be zero")?;
        BuildError::require(has_origin, "origin_by_key", "it needs an origin")?;

        let origins = self.origins.iter();
        let origins = origins.map(|origin| wall.origins().state_of(origin));
        let origins: Vec<_> = origins.collect::<Result<_, _>>()?;
        wall.reserve_name(&invalidator)?;

        let id = CacheId {
            tag: Tag::whole_cache(name),
            wall: wall.id(),
        };
        let counters = Arc::new(Counters::new(!self.values.has_private_keys));
        let loader = Arc::new(CacheLoader {
            name: Arc::clone(name),
            id,
            loader,
            load_timeout: self.load_timeout,
            counters: Arc::clone(&counters),
            recursion: wall.loader_graph().add_cache(id.tag, name),
        });
        let client = |origin| OriginClient::new(origin, &loader);
        let state = Arc::new(CacheState {
            name: Arc::clone(name),
            id,
            coherence: Arc::clone(wall.coherence()),
            invalidator,
            is_strict: self.is_strict,
            gates: Gates::start(wall, name, self.values.version, self.gates),
            converter: Converter::new(name, self.values, format, wall.coherence()),
            fallback: self.fallback,
            local: LocalTier::new(self.local_capacity),
            flights: Mutex::default(),
            pick_origin: self.pick_origin,
            origins: origins.into_iter().map(client).collect(),
            counters,
            entry_bytes: 0.into(),
            empty_reads: 0.into(),
            has_outdated_entries: true.into(),
        });
        wall.coherence()
            .subscribe(name, Arc::downgrade(&state) as _);
        wall.monitor().watch(name, Arc::downgrade(&state) as _);
        state.invalidator.register_name();
        if state.local.is_enabled {
            wall.join();
        }
        Ok(Arc::new(Reader {
            state,
            audit: Audit::new(self.audits_per_second),
            fetcher: Fetcher::default(),
        }))
    }
}

impl<K, V, C> fmt::Debug for CacheBuilder<K, V, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder")
            .field("name", &self.settings.name)
            .finish_non_exhaustive()
    }
}
