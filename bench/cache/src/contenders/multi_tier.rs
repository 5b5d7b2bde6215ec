use std::sync::Arc;

use multi_tier_cache::{CacheManager, CacheStrategy, CacheTier, QuickCacheBackend, RedisCache};

use super::{Contender, Named, Read, Setup, TTL};
use crate::database::Database;

/// With its fastest local tier, quick_cache, which rules out its invalidation across processes.
#[derive(Clone)]
pub struct MultiTier {
    cache: Arc<CacheManager>,
    database: &'static Database,
}

impl Named for MultiTier {
    const NAME: &str = "multi-tier";
}

impl Contender for MultiTier {
    async fn connect(setup: &Setup) -> Self {
        let local = Arc::new(QuickCacheBackend::new(setup.entries()).unwrap());
        let redis = Arc::new(RedisCache::with_url(&setup.url).await.unwrap());
        // Every Redis hit is promoted, as with the others, not one in ten.
        let tiers = vec![
            CacheTier::new(local, 1, false, 1, 1.0),
            CacheTier::new(redis, 2, true, 1, 1.0),
        ];
        Self {
            cache: Arc::new(CacheManager::new_with_tiers(tiers, None).unwrap()),
            database: setup.database,
        }
    }

    async fn get(&self, key: &str) -> Read {
        let load = || async { Ok(self.database.find(key).await) };
        let read = self
            .cache
            .get_or_compute_typed(key, CacheStrategy::Custom(TTL), load);
        let product = read.await.map_err(|error| error.to_string())?;
        Ok(product.map(|product| product.version))
    }
}
