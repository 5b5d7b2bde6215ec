use std::sync::Arc;

use moka::future::Cache;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::io::tcp::TcpSettings;
use redis::{AsyncCommands, IntoConnectionInfo};

use super::{Contender, OUTAGE_TIMEOUT, Read, Setup, TTL};
use crate::database::Database;
use crate::product::Product;

/// What many write by hand: moka, whose loader tries one `GET` before the database.
#[derive(Clone)]
pub struct Moka {
    local: Cache<String, Option<Arc<Product>>>,
    redis: ConnectionManager,
    database: &'static Database,
}

impl Contender for Moka {
    const NAME: &str = "moka + GET";

    async fn connect(setup: &Setup) -> Self {
        let server = setup.url.as_str().into_connection_info().unwrap();
        let server = server.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let config = ConnectionManagerConfig::new()
            .set_response_timeout(setup.expects_outage.then_some(OUTAGE_TIMEOUT));
        let client = redis::Client::open(server).unwrap();
        let weight = setup.database.size.json_bytes() as u32;
        Self {
            local: Cache::builder()
                .max_capacity(setup.capacity)
                .weigher(move |_, _| weight)
                .time_to_live(TTL)
                .build(),
            redis: client
                .get_connection_manager_with_config(config)
                .await
                .unwrap(),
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

impl Moka {
    async fn fetch(&self, key: &str) -> Option<Arc<Product>> {
        let mut redis = self.redis.clone();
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
