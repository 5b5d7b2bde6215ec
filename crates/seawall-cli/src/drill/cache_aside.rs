//! The usual recipe: look in the cache, else query and store; after an update, delete.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use redis::AsyncCommands;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::io::tcp::TcpSettings;

use super::database::{Database, Product};
use super::worker::WorkerConfig;

const REDIS_TIME_LIMIT: Duration = Duration::from_millis(250);

pub struct CacheAside {
    store: Store,
    database: Arc<Database>,
    prefix: String,
    ttl: Duration,
}

impl CacheAside {
    pub async fn connect(config: &WorkerConfig, database: Arc<Database>) -> Result<Self> {
        let store = match &config.redis {
            Some(url) => Store::redis(url).await?,
            None => Store::Memory(Mutex::default()),
        };
        Ok(Self {
            store,
            database,
            prefix: format!("{}:{}", config.namespace, config.attack.plan().title),
            ttl: config.attack.plan().ttl,
        })
    }

    /// Caches absence too, and goes on without Redis, as a careful author would have it.
    pub async fn get(&self, id: u64) -> Result<Option<Product>> {
        let key = self.key(id);
        let stored = self.store.get(&key).await;
        if let Ok(Some(json)) = &stored {
            return Ok(serde_json::from_slice(json)?);
        }
        let product = self.database.find(&[id]).await?.pop();
        if stored.is_ok() {
            // The caller has its answer whether or not it can be stored.
            let _ = self
                .store
                .set(key, serde_json::to_vec(&product)?, self.ttl)
                .await;
        }
        Ok(product)
    }

    pub async fn invalidate(&self, id: u64) -> Result<()> {
        Ok(self.store.delete(&self.key(id)).await?)
    }

    fn key(&self, id: u64) -> String {
        format!("{}:{id}", self.prefix)
    }
}

enum Store {
    Memory(Mutex<HashMap<String, (Vec<u8>, Instant)>>),
    Redis(ConnectionManager),
}

impl Store {
    async fn redis(url: &str) -> redis::RedisResult<Self> {
        let server = redis::IntoConnectionInfo::into_connection_info(url)?
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        // Retries would keep callers waiting in an outage; each call tries anew anyway.
        let config = ConnectionManagerConfig::new()
            .set_number_of_retries(0)
            .set_response_timeout(Some(REDIS_TIME_LIMIT));
        let client = redis::Client::open(server)?;
        Ok(Self::Redis(
            client.get_connection_manager_with_config(config).await?,
        ))
    }

    async fn get(&self, key: &str) -> redis::RedisResult<Option<Vec<u8>>> {
        match self {
            Self::Redis(redis) => redis.clone().get(key).await,
            Self::Memory(entries) => Ok(entries
                .lock()
                .get(key)
                .filter(|(_, expiry)| Instant::now() < *expiry)
                .map(|(json, _)| json.clone())),
        }
    }

    async fn set(&self, key: String, json: Vec<u8>, ttl: Duration) -> redis::RedisResult<()> {
        match self {
            Self::Redis(redis) => {
                redis
                    .clone()
                    .pset_ex(key, json, ttl.as_millis() as u64)
                    .await
            }
            Self::Memory(entries) => {
                entries.lock().insert(key, (json, Instant::now() + ttl));
                Ok(())
            }
        }
    }

    async fn delete(&self, key: &str) -> redis::RedisResult<()> {
        match self {
            Self::Redis(redis) => redis.clone().del(key).await,
            Self::Memory(entries) => {
                entries.lock().remove(key);
                Ok(())
            }
        }
    }
}
