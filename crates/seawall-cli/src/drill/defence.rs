//! The two caches that the drill compares.

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use seawall::{Cache, Gate, KeySink, Origin, Seawall};
use serde::{Deserialize, Serialize};

use super::cache_aside::CacheAside;
use super::database::{Database, Product};
use super::table::ROWS;
use super::worker::WorkerConfig;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Kind {
    CacheAside,
    Seawall,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::CacheAside => "cache-aside",
            Self::Seawall => "Seawall",
        })
    }
}

pub enum Defence {
    CacheAside(CacheAside),
    Seawall(Cache<u64, Product>),
}

impl Defence {
    pub async fn connect(config: &WorkerConfig, database: Arc<Database>) -> Result<Self> {
        Ok(match config.defence {
            Kind::CacheAside => Self::CacheAside(CacheAside::connect(config, database).await?),
            Kind::Seawall => Self::Seawall(seawall(config, database).await?),
        })
    }

    /// The version of the product, if it exists.
    pub async fn get(&self, id: u64) -> Result<Option<u64>> {
        Ok(match self {
            Self::CacheAside(cache) => cache.get(id).await?.map(|product| product.version),
            Self::Seawall(cache) => cache.get(&id).await?.map(|product| product.version),
        })
    }

    pub async fn invalidate(&self, id: u64) -> Result<()> {
        match self {
            Self::CacheAside(cache) => cache.invalidate(id).await,
            Self::Seawall(cache) => Ok(cache.invalidate(&id).await?),
        }
    }
}

/// Builds the cache. Its settings are the same for every attack, except for the TTL.
async fn seawall(config: &WorkerConfig, database: Arc<Database>) -> Result<Cache<u64, Product>> {
    let url = config.redis.as_deref().unwrap_or("memory://");
    let wall = Seawall::builder()
        .namespace(&config.namespace)
        .connect(url)
        .await?;
    let scan = {
        let database = database.clone();
        move |sink: KeySink<u64>| {
            let ids = database.scan();
            async move { sink.add_all(ids).await }
        }
    };
    let cache = wall
        .cache(config.attack.plan().title.to_lowercase())
        .ttl(config.attack.plan().ttl)
        .origin(Origin::new("shop").max_concurrent(config.connections() as usize))
        .gate(Gate::bloom(ROWS, scan))
        .build_batched(move |ids: Vec<u64>| {
            let database = database.clone();
            async move {
                let products = database.find(&ids).await?.into_iter();
                Ok::<_, sqlx::Error>(products.map(|product| (product.id, product)))
            }
        })?;
    cache.gate_ready().await;
    Ok(cache)
}
