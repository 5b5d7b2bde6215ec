use std::hash::Hash;
use std::sync::Arc;

use moka::future::Cache;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::io::tcp::TcpSettings;
use redis::{AsyncCommands, IntoConnectionInfo};

use super::{Contender, Invalidating, Named, OUTAGE_TIMEOUT, Read, Setup, Sibling, TTL};
use crate::database::Database;
use crate::product::Product;

/// What many write by hand: moka, whose loader tries one `GET` before the database.
pub type Moka = Tiers<true>;
pub type MokaAlone = Tiers<false>;

#[derive(Clone)]
pub struct Tiers<const REDIS: bool> {
    local: Cache<String, Option<Arc<Product>>>,
    redis: Option<ConnectionManager>,
    database: &'static Database,
}

impl<const REDIS: bool> Named for Tiers<REDIS> {
    const NAME: &str = if REDIS { "moka + GET" } else { "moka" };
}

impl<const REDIS: bool> Contender for Tiers<REDIS> {
    async fn connect(setup: &Setup) -> Self {
        Self {
            local: Self::local_tier(setup),
            redis: if REDIS {
                Some(connect(setup).await)
            } else {
                None
            },
            database: setup.database,
        }
    }

    async fn get(&self, key: &str) -> Read {
        // A plain `get` first is quicker on a hit than `get_with_by_ref` alone.
        let product = match self.local.get(key).await {
            Some(product) => product,
            None => self.local.get_with_by_ref(key, self.fetch(key)).await,
        };
        Ok(product.map(|product| product.version))
    }
}

/// It tells no other process, so only the benchmarks with one writer use this.
impl Invalidating for Moka {
    async fn invalidate(&self, key: &str) {
        let mut redis = self.redis.clone().unwrap();
        redis.del::<_, ()>(key).await.unwrap();
        self.local.invalidate(key).await;
    }
}

impl Sibling for Moka {
    fn sibling(&self, _: &str, setup: &Setup) -> Self {
        let local = Self::local_tier(setup);
        Self {
            local,
            ..self.clone()
        }
    }
}

impl<const REDIS: bool> Tiers<REDIS> {
    pub fn local_tier<K, V>(setup: &Setup) -> Cache<K, V>
    where
        K: Hash + Eq + Send + Sync + 'static,
        V: Clone + Send + Sync + 'static,
    {
        // Without a weigher, which would leave it a smaller frequency sketch.
        Cache::builder()
            .max_capacity(setup.entries())
            .time_to_live(TTL)
            .build()
    }

    async fn fetch(&self, key: &str) -> Option<Arc<Product>> {
        let Some(mut redis) = self.redis.clone() else {
            return self.database.find(key).await.map(Arc::new);
        };
        let stored = redis.get::<_, Option<Vec<u8>>>(key).await;
        if let Ok(Some(json)) = &stored {
            return serde_json::from_slice(json).unwrap();
        }
        let product = self.database.find(key).await.map(Arc::new);
        if stored.is_ok() {
            let json = serde_json::to_vec(&product).unwrap();
            let _: Result<(), _> = redis.set_ex(key, json, TTL.as_secs()).await;
        }
        product
    }
}

async fn connect(setup: &Setup) -> ConnectionManager {
    let server = setup.url.as_str().into_connection_info().unwrap();
    let server = server.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let config = ConnectionManagerConfig::new()
        .set_response_timeout(setup.expects_outage.then_some(OUTAGE_TIMEOUT));
    let client = redis::Client::open(server).unwrap();
    client
        .get_connection_manager_with_config(config)
        .await
        .unwrap()
}
