use std::convert::Infallible;

use harness::SEAWALL;
use seawall::{Cache, CacheBuilder, Gate, KeySink, Origin};

use super::{Contender, Invalidating, Named, Read, Setup, Sibling, TTL};
use crate::database::ROWS;
use crate::keys::key_of;
use crate::product::Product;

/// The most queries that one process runs at once.
pub const BUDGET: usize = 32;

/// With a loader for one key, as the peers have.
pub type Seawall = Flavour<false, false>;
pub type SeawallBatched = Flavour<true, false>;
pub type SeawallGated = Flavour<false, true>;

#[derive(Clone)]
pub struct Flavour<const BATCHED: bool, const GATED: bool> {
    wall: seawall::Seawall,
    cache: Cache<String, Product>,
}

impl<const BATCHED: bool, const GATED: bool> Named for Flavour<BATCHED, GATED> {
    const NAME: &str = SEAWALL;
}

impl<const BATCHED: bool, const GATED: bool> Contender for Flavour<BATCHED, GATED> {
    async fn connect(setup: &Setup) -> Self {
        let flavour = Self::on(connect(setup).await, "products", setup);
        flavour.cache.gate_ready().await;
        flavour
    }

    async fn get(&self, key: &str) -> Read {
        let product = self
            .cache
            .get(key)
            .await
            .map_err(|error| error.to_string())?;
        Ok(product.map(|product| product.version))
    }
}

/// Lends each value to a closure, in place of giving out an `Arc`.
#[derive(Clone)]
pub struct SeawallView(Seawall);

impl Named for SeawallView {
    const NAME: &str = SEAWALL;
}

impl Contender for SeawallView {
    async fn connect(setup: &Setup) -> Self {
        Self(Seawall::connect(setup).await)
    }

    async fn get(&self, key: &str) -> Read {
        let version = self.0.cache.view(key, |product| product.version).await;
        version.map_err(|error| error.to_string())
    }
}

impl Invalidating for Seawall {
    async fn invalidate(&self, key: &str) {
        self.cache.invalidate(key).await.unwrap();
    }
}

impl Sibling for Seawall {
    fn sibling(&self, name: &str, setup: &Setup) -> Self {
        Self::on(self.wall.clone(), name, setup)
    }
}

impl<const BATCHED: bool, const GATED: bool> Flavour<BATCHED, GATED> {
    pub fn entries(&self) -> u64 {
        self.cache.stats().local_entries
    }

    pub async fn try_invalidate(&self, key: &str) -> bool {
        self.cache.invalidate(key).await.is_ok()
    }

    fn on(wall: seawall::Seawall, name: &str, setup: &Setup) -> Self {
        let (mut builder, database) = (settings(&wall, name, setup), setup.database);
        if !setup.samples_keys {
            builder = builder.private_keys();
        }
        if GATED {
            builder = builder.gate(Gate::bloom(ROWS, |sink: KeySink<String>| async move {
                (0..ROWS).for_each(|id| sink.add(&key_of(id)));
                Ok::<_, Infallible>(())
            }));
        }
        let cache = match BATCHED {
            true => builder.build_batched(move |keys| async move {
                Ok::<_, Infallible>(database.find_many(keys).await)
            }),
            false => builder.build(move |key: String| async move {
                Ok::<_, Infallible>(database.find(&key).await)
            }),
        };
        let cache = cache.unwrap();
        Self { wall, cache }
    }
}

/// A cache with integer keys, whose gate is ready.
pub async fn numbered(setup: &Setup, gate: Gate<u64>) -> Cache<u64, Product> {
    let database = setup.database;
    let load = move |id| async move { Ok::<_, Infallible>(database.find_id(id).await) };
    let cache = builder(setup).await.gate(gate).build(load).unwrap();
    cache.gate_ready().await;
    cache
}

/// For a cache with any keys, on a connection of its own.
pub async fn builder<K: seawall::Key>(setup: &Setup) -> CacheBuilder<K, Product> {
    settings(&connect(setup).await, "products", setup)
}

async fn connect(setup: &Setup) -> seawall::Seawall {
    seawall::Seawall::connect(&setup.url).await.unwrap()
}

fn settings<K: seawall::Key>(
    wall: &seawall::Seawall,
    name: &str,
    setup: &Setup,
) -> CacheBuilder<K, Product> {
    wall.cache(name)
        .ttl(TTL)
        .local_capacity(setup.capacity as usize)
        .origin(Origin::new("shop").max_concurrent(BUDGET))
}
