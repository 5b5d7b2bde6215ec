//! The two caches that the drill compares.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use seawall::{Cache, Error, Gate, KeySink, Origin, Seawall};
use seawall_follow::{Follower, Rule};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::cache_aside::CacheAside;
use super::database::{Database, Product};
use super::history::{Moment, now};
use super::table::ROWS;
use super::worker::WorkerConfig;

/// How long cache-aside may go on serving a row that was changed without its knowledge. It is
/// several times what Seawall's follower takes.
const GRACE: Duration = Duration::from_millis(100);
/// Just after a failover, a writer waits over a second for processes that may follow the old primary.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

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
    Seawall {
        wall: Seawall,
        cache: Cache<u64, Product>,
        /// The writer's process has one, if the writer never invalidates.
        follower: Option<Follower>,
    },
}

impl Defence {
    pub async fn connect(config: &WorkerConfig, database: Arc<Database>) -> Result<Self> {
        Ok(match config.defence {
            Kind::CacheAside => Self::CacheAside(CacheAside::connect(config, database).await?),
            Kind::Seawall => {
                let url = config.redis.as_deref().unwrap_or("memory://");
                let wall = Seawall::builder()
                    .namespace(&config.namespace)
                    .connect(url)
                    .await?;
                let follower = follower(&wall, config, &database).await?;
                let cache = cache(&wall, config, database).await?;
                Self::Seawall {
                    wall,
                    cache,
                    follower,
                }
            }
        })
    }

    /// The version of the product, if it exists.
    pub async fn get(&self, id: u64) -> Result<Option<u64>> {
        Ok(match self {
            Self::CacheAside(cache) => cache.get(id).await?.map(|product| product.version),
            Self::Seawall { cache, .. } => cache.get(&id).await?.map(|product| product.version),
        })
    }

    pub async fn invalidate(&self, id: u64) -> Result<()> {
        match self {
            Self::CacheAside(cache) => cache.invalidate(id).await,
            Self::Seawall { wall, cache, .. } => match cache.invalidate(&id).await {
                // Reads are judged from the moment that this returns, so it must hold everywhere.
                Err(Error::Deferred { .. }) => Ok(timeout(FLUSH_TIMEOUT, wall.flush()).await??),
                outcome => Ok(outcome?),
            },
        }
    }

    /// After a write that names no key: the moment from which reads must give its version.
    pub async fn notice_write(&self) -> Result<Moment> {
        let Self::Seawall {
            follower: Some(follower),
            ..
        } = self
        else {
            return Ok(now() + GRACE.as_nanos() as u64);
        };
        follower.caught_up().await?;
        Ok(now())
    }
}

async fn follower(
    wall: &Seawall,
    config: &WorkerConfig,
    database: &Database,
) -> Result<Option<Follower>> {
    let plan = config.attack.plan();
    if plan.is_invalidated || config.index != 0 {
        return Ok(None);
    }
    let rule = Rule::key(&plan.title.to_lowercase(), &config.table.name, ["id"]);
    let builder = Follower::builder(wall, &config.table.url).rule(rule);
    database.execute(builder.trigger_sql().await?).await?;
    let follower = builder.start().await?;
    follower.caught_up().await?;
    Ok(Some(follower))
}

/// Builds the cache. Its settings are the same for every attack, except for the TTL.
async fn cache(
    wall: &Seawall,
    config: &WorkerConfig,
    database: Arc<Database>,
) -> Result<Cache<u64, Product>> {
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
        .stale_if_error(config.attack.plan().ttl)
        .origin(Origin::new("shop").max_concurrent(config.connections() as usize))
        .gate(Gate::bloom(ROWS, scan))
        .build_batched_with(database, async |database: Arc<Database>, ids: Vec<u64>| {
            let products = database.find(&ids).await?.into_iter();
            Ok::<_, sqlx::Error>(products.map(|product| (product.id, product)))
        })?;
    cache.gate_ready().await;
    Ok(cache)
}
