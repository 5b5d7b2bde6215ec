use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use amalgam::provider::{
    JsonSerializer, RedisBackplane, RedisDistributedCache, RedisDistributedLocker,
};
use amalgam::{Cache, EntryOptions, Timeout};

use super::{Contender, Invalidating, Named, OUTAGE_TIMEOUT, Read, Setup, TTL};
use crate::database::Database;
use crate::product::Product;

/// With the distributed lock, it loads a key once in the fleet, as Seawall does.
pub type Amalgam = Hybrid<true>;
/// Without it, each process loads the key, and misses are quicker.
pub type AmalgamWithoutLock = Hybrid<false>;

#[derive(Clone)]
pub struct Hybrid<const LOCKS: bool> {
    cache: Cache<Option<Arc<Product>>>,
    database: &'static Database,
}

impl<const LOCKS: bool> Named for Hybrid<LOCKS> {
    const NAME: &str = match LOCKS {
        true => "amalgam with its lock",
        false => "amalgam",
    };
}

impl<const LOCKS: bool> Contender for Hybrid<LOCKS> {
    async fn connect(setup: &Setup) -> Self {
        let url = &setup.url;
        let mut options = EntryOptions::new(TTL);
        let mut builder = Cache::builder()
            .distributed(Arc::new(RedisDistributedCache::connect(url).await.unwrap()))
            .backplane(Arc::new(RedisBackplane::connect(url).await.unwrap()))
            .serializer(Arc::new(JsonSerializer))
            // Spares each read the check of tag markers, which no benchmark uses.
            .disable_tagging(true);
        if LOCKS {
            let locker = RedisDistributedLocker::connect(url).await.unwrap();
            builder = builder.distributed_locker(Arc::new(locker));
        }
        if setup.expects_outage {
            let timeout = Timeout::After(OUTAGE_TIMEOUT);
            options = options
                .with_fail_safe(true, None, None)
                .with_distributed_timeouts(timeout, timeout)
                .with_distributed_lock_timeout(timeout)
                .with_allow_background_distributed_operations(true);
            builder = builder
                .distributed_circuit_breaker(Duration::from_secs(2))
                .backplane_circuit_breaker(Duration::from_secs(2));
        }
        let builder = builder.default_options(options);
        Self {
            cache: builder.try_build_ready().await.unwrap(),
            database: setup.database,
        }
    }

    async fn get(&self, key: &str) -> Read {
        let database = self.database;
        let load = amalgam::source::factory(move |context| async move {
            Ok::<_, Infallible>(database.find(context.key()).await.map(Arc::new))
        });
        let read = self.cache.get_or_set(key, load).await;
        let product = read.map_err(|error| error.to_string())?;
        Ok(product.map(|product| product.version))
    }
}

impl Invalidating for AmalgamWithoutLock {
    async fn invalidate(&self, key: &str) {
        self.cache.remove(key).await.unwrap();
    }
}
