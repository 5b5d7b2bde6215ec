//! Something for the commands to look at.

use std::convert::Infallible;

use harness::Size;
use seawall::{Cache, Guard, Locks, Seawall};
use testkit::Redis;

const MEMBERS: usize = 10;
const CACHES: usize = 10;
const HELD_LOCKS: usize = 1000;

/// Members that all live in this process, and locks that it holds.
pub struct Fleet {
    pub locks: Locks,
    _held: (Vec<Cache<u64, String>>, Vec<Guard>),
    pub redis: Redis,
}

impl Fleet {
    pub async fn start(size: Size) -> Self {
        let (redis, members) = (Redis::start(), MEMBERS * size as usize);
        let (mut caches, mut guards) = (Vec::new(), Vec::new());
        let locks = Locks::connect(&testkit::without_restart_wait(&redis.url()))
            .await
            .unwrap();
        for number in 0..HELD_LOCKS * size as usize {
            guards.push(locks.mutex(format!("lock-{number}")).lock().await.unwrap());
        }
        for _ in 0..members {
            let wall = Seawall::connect(&redis.url()).await.unwrap();
            for number in 0..CACHES {
                let load = async |id: u64| Ok::<_, Infallible>(Some(format!("product {id}")));
                let cache = wall.cache(format!("cache-{number}")).build(load).unwrap();
                cache.get_many(0..100).await;
                caches.push(cache);
            }
        }
        // On a new Redis, the first write waits for processes that it may not know of.
        caches[0].invalidate(&0).await.unwrap();
        let watcher = Seawall::connect(&redis.url()).await.unwrap();
        let have_reported = async || watcher.fleet().await.unwrap().processes.len() >= members;
        testkit::eventually("every member's report", have_reported).await;
        Self {
            locks,
            _held: (caches, guards),
            redis,
        }
    }

    /// Has a process use a cache whose keys are pairs, and then end.
    pub async fn leave_a_cache(&self, name: &str) {
        let wall = Seawall::connect(&self.redis.url()).await.unwrap();
        let load = async |(id, _): (u64, String)| Ok::<_, Infallible>(Some(id));
        let cache = wall.cache(name).build(load).unwrap();
        cache.get(&(1, "en")).await.unwrap();
        wall.shutdown().await.unwrap();
    }
}
