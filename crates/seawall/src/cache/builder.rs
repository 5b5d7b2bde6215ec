use std::fmt;
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::expiry::Expiry;
use super::flight::Flights;
use super::loader::{Loader, PickOrigin, Queries};
use super::local::Local;
use super::shared::{Hooks, Shared};
use super::{Cache, Jitter, Key, Value};
use crate::coherence::{InvalidateOptions, Subscriber};
use crate::gate::Gates;
use crate::origin::Doorway;
use crate::rate_limiter::RateLimiter;
use crate::stats::Counters;
use crate::store::Tag;
use crate::{BoxError, BuildError, Gate, Origin, Seawall};

/// Settings for a [`Cache`]. Made by [`Seawall::cache`]. Every protection is on by default.
#[must_use]
pub struct CacheBuilder<K, V> {
    wall: Seawall,
    name: Arc<str>,
    expiry: Expiry,
    hooks: Hooks<K, V>,
    options: InvalidateOptions,
    version: u32,
    load_timeout: Duration,
    local_capacity: usize,
    origins: Vec<Origin>,
    pick_origin: Option<PickOrigin<K>>,
    gates: Vec<Gate<K>>,
    has_private_keys: bool,
}

impl Seawall {
    /// Begins a cache. Processes that build the same name share its entries.
    pub fn cache<K, V>(&self, name: impl AsRef<str>) -> CacheBuilder<K, V> {
        CacheBuilder {
            wall: self.clone(),
            name: name.as_ref().into(),
            expiry: Expiry::default(),
            hooks: Hooks {
                ttl_for: None,
                tags: None,
                fallback: None,
            },
            options: InvalidateOptions::default(),
            version: 0,
            load_timeout: Duration::from_secs(10),
            local_capacity: 64 * 1024 * 1024,
            origins: vec![Origin::default()],
            pick_origin: None,
            gates: Vec::new(),
            has_private_keys: false,
        }
    }
}

impl<K, V> CacheBuilder<K, V> {
    /// How long a value is fresh, counted from its load. The default is 5 minutes.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.expiry.ttl = Some(ttl);
        self
    }

    /// A lifetime for each value: a `Duration`, or an `Option` whose `None` means the cache's TTL.
    /// Neither jitter nor `warm` lengthens it.
    pub fn ttl_for<T: Into<Option<Duration>>>(
        mut self,
        ttl: impl Fn(&K, &V) -> T + Send + Sync + 'static,
    ) -> Self {
        self.hooks.ttl_for = Some(Box::new(move |key, value| ttl(key, value).into()));
        self
    }

    /// Keeps values until they are invalidated or evicted; [`Cache::refresh`] replaces one.
    pub fn never_expire(mut self) -> Self {
        self.expiry.is_never = true;
        self
    }

    /// How long it is remembered that a key doesn't exist. The default is 30 s; zero turns it off.
    pub fn absent_ttl(mut self, ttl: Duration) -> Self {
        self.expiry.absent_ttl = ttl;
        self
    }

    /// Spreads expiry: a share to shorten lifetimes by (the default is `0.1`), or a range of
    /// durations to add to the TTL.
    pub fn jitter(mut self, jitter: impl Into<Jitter>) -> Self {
        self.expiry.jitter = jitter.into();
        self
    }

    /// For this long after it expires, a value answers at once while one background load replaces
    /// it. Off by default.
    pub fn stale_while_revalidate(mut self, span: Duration) -> Self {
        self.expiry.stale_while_revalidate = span;
        self
    }

    /// For this long after it expires, a value answers if its load fails or is refused. The default
    /// is the value's own lifetime; zero turns it off.
    pub fn stale_if_error(mut self, span: Duration) -> Self {
        self.expiry.stale_if_error = Some(span);
        self
    }

    /// While Redis is away, how long a held value is served before it is checked against the
    /// database. The default is 1 s.
    pub fn outage_ttl(mut self, ttl: Duration) -> Self {
        self.expiry.outage_ttl = ttl;
        self
    }

    /// For a loader that reads a replica: repeats each invalidation after `lag`, which drops what
    /// was loaded from the replica before it had the change.
    pub fn replica_lag(mut self, lag: Duration) -> Self {
        self.options.repeat_after = lag;
        self
    }

    /// Invalidations return once Redis has them, without waiting for the other processes. Those
    /// may serve the old value for a moment longer: at worst a second.
    pub fn eventual(mut self) -> Self {
        self.options.eventual = true;
        self
    }

    /// Raise it when the value's type or meaning changes: entries of another version are misses.
    /// Invalidations reach all versions. The default is 0.
    pub fn version(mut self, version: u32) -> Self {
        self.version = version;
        self
    }

    /// How long a loader may run before it is dropped. The default is 10 s.
    pub fn load_timeout(mut self, timeout: Duration) -> Self {
        self.load_timeout = timeout;
        self
    }

    /// How many bytes the tier in this process may take, with a value weighed by its encoded size.
    /// The default is 64 MiB.
    ///
    /// With zero, every read goes to Redis. Writers never wait for a process whose caches all have
    /// zero and no gate, which suits short-lived processes.
    pub fn local_capacity(mut self, bytes: usize) -> Self {
        self.local_capacity = bytes;
        self
    }

    /// The database that the loader reads.
    pub fn origin(mut self, origin: Origin) -> Self {
        (self.origins, self.pick_origin) = (vec![origin], None);
        self
    }

    /// For data spread over several databases: `pick` gives a key's index in `origins`, modulo
    /// their number. A batch never mixes origins.
    pub fn origin_by_key(
        mut self,
        origins: impl IntoIterator<Item = Origin>,
        pick: impl Fn(&K) -> usize + Send + Sync + 'static,
    ) -> Self {
        self.origins = origins.into_iter().collect();
        self.pick_origin = Some(Box::new(pick));
        self
    }

    /// The answer when a load fails or is refused and nothing stale is held; `None` passes the
    /// error on. It counts as stale, and is not cached.
    pub fn fallback(mut self, fallback: impl Fn(&K) -> Option<V> + Send + Sync + 'static) -> Self {
        self.hooks.fallback = Some(Box::new(fallback));
        self
    }

    /// Gives each value up to 4,096 tags, for [`Cache::invalidate_tag`].
    pub fn tags<T: IntoIterator<Item: AsRef<str>>>(
        mut self,
        tags: impl Fn(&K, &V) -> T + Send + Sync + 'static,
    ) -> Self {
        let cache = Arc::clone(&self.name);
        self.hooks.tags = Some(Box::new(move |key, value| {
            let names = tags(key, value).into_iter();
            names.map(|name| Tag::new(&cache, name.as_ref())).collect()
        }));
        self
    }

    /// Answers keys that cannot exist without asking Redis or the database. A cache takes any
    /// number of predicates, and one Bloom filter or whitelist.
    pub fn gate(mut self, gate: Gate<K>) -> Self {
        self.gates.push(gate);
        self
    }

    /// For keys that are personal data or secrets: keeps them out of alarms, and so out of the log,
    /// and out of the statistics in Redis. Such a cache has no hot keys to show or to warm from.
    pub fn private_keys(mut self) -> Self {
        self.has_private_keys = true;
        self
    }
}

impl<K: Key, V: Value> CacheBuilder<K, V> {
    /// Builds the cache. `loader` reads one key from the primary database, and gives `None` if it
    /// doesn't exist. It may read other caches; from a task that it spawns, by way of
    /// [`as_part_of_this_load`](crate::as_part_of_this_load).
    ///
    /// # Errors
    ///
    /// [`BuildError::BadSetting`] names a wrong setting, and [`BuildError::AlreadyBuilt`] says that
    /// this `Seawall` has built a cache of this name before.
    pub fn build<F, E>(
        self,
        loader: impl Fn(K) -> F + Send + Sync + 'static,
    ) -> Result<Cache<K, V>, BuildError>
    where
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.assemble(|_| Queries::single(loader))
    }

    /// As [`build`](Self::build), with a loader that reads up to 1,000 keys at once and gives the
    /// rows that exist, in any order. Misses that arrive together share a query.
    ///
    /// Each row must carry the key exactly as it was asked for, also where the database ignores case.
    ///
    /// # Errors
    ///
    /// As [`build`](Self::build).
    pub fn build_batched<F, I, E>(
        self,
        loader: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
    ) -> Result<Cache<K, V>, BuildError>
    where
        F: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item = (K, V)>,
        E: Into<BoxError>,
    {
        self.assemble(|doorways| Queries::batched(loader, doorways))
    }

    fn assemble(
        self,
        queries: impl FnOnce(&[Doorway]) -> Queries<K, V>,
    ) -> Result<Cache<K, V>, BuildError> {
        let (wall, name) = (&self.wall, &self.name);
        let mut invalidator = wall.invalidator(name)?;
        invalidator.options = self.options;
        self.check()?;
        let counters = Arc::new(Counters::new(!self.has_private_keys));
        let doorway = |origin| {
            Ok(Doorway {
                cache: Arc::clone(name),
                budget: wall.budgets().of(origin)?,
                load_timeout: self.load_timeout,
                counters: Arc::clone(&counters),
            })
        };
        let doorways = self.origins.iter().map(doorway);
        let doorways = doorways.collect::<Result<Vec<_>, BuildError>>()?;
        wall.reserve_name(name)?;

        let shared = Arc::new(Shared {
            name: Arc::clone(name),
            coherence: Arc::clone(wall.coherence()),
            invalidator,
            codec: wall.settings().codec,
            version: self.version,
            absence_pace: RateLimiter::new(self.expiry.absent_ttl),
            expiry: self.expiry,
            hooks: self.hooks,
            local: Local::new(self.local_capacity),
            gates: Gates::start(wall, name, self.version, self.gates),
            flights: Mutex::new(Flights::new()),
            loader: Loader {
                queries: queries(&doorways),
                doorways,
                pick_origin: self.pick_origin,
            },
            entry_bytes: 0.into(),
            reads_in_vain: 0.into(),
            undecodable: Once::new(),
            counters,
        });
        let subscriber: Weak<dyn Subscriber> = Arc::downgrade(&shared) as _;
        wall.coherence().subscribe(name, subscriber);
        wall.monitor().watch(name, Arc::downgrade(&shared) as _);
        if shared.local.is_enabled {
            wall.join();
        }
        Ok(Cache(shared))
    }

    fn check(&self) -> Result<(), BuildError> {
        self.expiry.check()?;
        Gate::check_all(&self.gates)?;
        let is_positive = !self.load_timeout.is_zero();
        BuildError::require(is_positive, "load_timeout", "it must not be zero")?;
        let has_origin = !self.origins.is_empty();
        BuildError::require(has_origin, "origin_by_key", "it needs an origin")
    }
}

impl<K, V> fmt::Debug for CacheBuilder<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
