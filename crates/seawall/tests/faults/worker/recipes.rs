//! What people write by hand, for the checker to find fault with.

use std::convert::Infallible;

use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, cmd};

use super::{LEASE, up_to};
use crate::history::{Key, now};

async fn connect(url: &str) -> MultiplexedConnection {
    let client = redis::Client::open(url).unwrap();
    let config = redis::AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None);
    client
        .get_multiplexed_async_connection_with_config(&config)
        .await
        .unwrap()
}

/// Look in Redis, else load and store; after an update, delete.
pub struct CacheAside(MultiplexedConnection);

impl CacheAside {
    pub async fn connect(url: &str) -> Self {
        Self(connect(url).await)
    }

    pub async fn get(
        &self,
        key: Key,
        load: impl Future<Output = Result<Option<u64>, Infallible>>,
    ) -> Option<u64> {
        let (mut redis, key) = (self.0.clone(), format!("{key:?}"));
        if let Some(version) = redis.get(&key).await.ok()? {
            return Some(version);
        }
        let Ok(version) = load.await;
        let version = version.unwrap_or(0);
        redis.set::<_, _, ()>(key, version).await.ok()?;
        Some(version)
    }

    pub async fn delete(&self, key: Key) -> bool {
        self.0
            .clone()
            .del::<_, ()>(format!("{key:?}"))
            .await
            .is_ok()
    }
}

/// `SET NX PX`, whose holder never learns that its time is up.
pub struct SetNx(MultiplexedConnection);

impl SetNx {
    pub async fn connect(url: &str) -> Self {
        Self(connect(url).await)
    }

    pub async fn lock(&self) -> u64 {
        loop {
            let token = now().as_nanos() as u64;
            let mut set = cmd("SET");
            set.arg(("lock", token, "NX", "PX", LEASE.as_millis()));
            if set.query_async(&mut self.0.clone()).await.unwrap_or(false) {
                return token;
            }
            up_to(10).await;
        }
    }

    pub async fn unlock(&self, token: u64) {
        const IF_OURS: &str =
            "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";
        let _ = cmd("EVAL")
            .arg((IF_OURS, 1, "lock", token))
            .exec_async(&mut self.0.clone())
            .await;
    }
}
