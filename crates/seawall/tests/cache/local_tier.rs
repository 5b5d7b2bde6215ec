//! The tier in memory stays within its bytes, and keeps what is read.

use std::sync::Arc;

use crate::database::Down;
use crate::fleet::*;

#[tokio::test]
async fn values_of_any_size_stay_within_the_capacity() {
    const CAPACITY: usize = 200_000;
    let settings = Fleet::memory().wall().await.cache("text");
    let loader = async |length: usize| Ok::<_, Down>(Some("x".repeat(length)));
    let cache = settings.local_capacity(CAPACITY).build(loader).unwrap();

    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..3000 {
        let length = random.usize(..4000) << (random.u8(..100) / 99 * 7);
        if random.u8(..5) == 0 {
            cache.invalidate(&length).await.unwrap();
        }
        assert_eq!(cache.get(&length).await.unwrap().unwrap().len(), length);
        assert!(cache.stats().local_bytes <= CAPACITY as u64);
    }
    assert!(cache.stats().local_hits > 0);

    let all: Vec<_> = (0..4000).flat_map(|n| [n, n << 7]).collect();
    cache.invalidate_many(&all).await.unwrap();
    let stats = cache.stats();
    assert_eq!((stats.local_entries, stats.local_bytes), (0, 0));
}

#[tokio::test]
async fn keys_in_use_outlast_a_scan() {
    let fleet = Fleet::memory();
    let cache = fleet.member_with(|c| c.local_capacity(100_000)).await;
    fleet.db.fill(0..10_000);
    for _ in 0..3 {
        cache.get_many(0..100).await;
    }
    cache.get_many(100..10_000).await;
    cache.get_many(0..100).await;
    assert_eq!(fleet.db.queries(), 10_000);
}

#[tokio::test]
async fn hits_share_one_value_and_dropping_the_cache_frees_it() {
    let fleet = Fleet::memory();
    let cache = fleet.member().await;
    fleet.db.set(1, 1);
    let first = cache.get(&1).await.unwrap().unwrap();
    assert!(Arc::ptr_eq(&first, &cache.get(&1).await.unwrap().unwrap()));

    drop(cache);
    testkit::eventually("it is freed", async || Arc::strong_count(&first) == 1).await;
}
