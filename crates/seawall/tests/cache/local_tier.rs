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

#[tokio::test(start_paused = true)]
async fn expired_and_invalidated_values_are_freed_without_a_read() {
    let fleet = Fleet::simulated();
    let wall = fleet.wall().await;
    fleet.db.fill(0..100);
    let brief = fleet.build(wall.cache("brief").ttl(ms(500)));
    let cleared = fleet.build(wall.cache("cleared").never_expire());
    let tagged = fleet.build(
        wall.cache("tagged")
            .tags(|id: &u64, _| [(id % 2).to_string()]),
    );
    for cache in [&brief, &cleared, &tagged] {
        cache.get_many(0..100).await;
    }
    let value = Arc::downgrade(&brief.get(&1).await.unwrap().unwrap());
    cleared.clear().await.unwrap();
    tagged.invalidate_tag("0").await.unwrap();

    tokio::time::sleep(ms(3000)).await;
    assert_eq!(
        [brief, cleared, tagged].map(|cache| cache.stats().local_entries),
        [0, 0, 50]
    );
    assert!(value.upgrade().is_none());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn entries_that_never_expire_leave_redis_after_a_clear() {
    let fleet = Fleet::start();
    let cache = fleet.member_with(Settings::never_expire).await;
    let neighbour = fleet.build(fleet.wall().await.cache("rows-2").never_expire());
    fleet.db.fill(0..700);
    tokio::join!(cache.get_many(0..700), neighbour.get_many(0..5));
    fleet
        .wall()
        .await
        .invalidator("rows")
        .unwrap()
        .clear()
        .await
        .unwrap();
    get(&cache, 1).await;

    testkit::eventually("the sweep", async || fleet.keys_of("entry").len() == 6).await;
    assert_eq!(neighbour.stats().loads, 5);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_sweep_leaves_the_entries_that_are_loaded_while_it_runs() {
    let fleet = Fleet::start();
    let reader = fleet.member_with(|c| c.ttl(HOUR).local_capacity(0)).await;
    fleet.db.fill(0..=600);
    reader.get_many(0..=600).await;
    reader.clear().await.unwrap();

    // The sweep looks at an entry, and deletes it one slow reply later.
    let (wall, proxy) = fleet.wall_behind_a_proxy().await;
    proxy.delay_replies(ms(50));
    let _sweeper = fleet.build(wall.cache("rows").never_expire());
    for id in 0..600 {
        get(&reader, id).await;
        tokio::time::sleep(ms(4)).await;
    }
    testkit::eventually("the sweep", async || fleet.keys_of("entry").len() <= 600).await;
    assert_eq!(fleet.keys_of("entry").len(), 600);
}

#[tokio::test]
async fn a_value_weighs_what_it_takes_in_memory_or_what_the_weigher_says() {
    let wall = Fleet::memory().wall().await;
    let load = async |_: u64| Ok::<_, Down>(Some(serde_json::json!({ "a": { "b": 1 } })));
    let estimated = wall.cache("estimated").build(load).unwrap();
    let weighed = wall
        .cache("weighed")
        .weigher(|_, _| 1_000_000)
        .build(load)
        .unwrap();
    tokio::try_join!(estimated.get(&1), weighed.get(&1)).unwrap();

    assert!(
        (1200..2400).contains(&estimated.stats().local_bytes),
        "two nodes of a B-tree"
    );
    assert!((1_000_000..1_000_200).contains(&weighed.stats().local_bytes));
}

#[tokio::test]
async fn a_hit_with_borrowed_parts_allocates_nothing() {
    use futures_util::FutureExt;

    let cache = Fleet::memory()
        .wall()
        .await
        .cache::<(u32, String), usize>("slugs")
        .private_keys();
    let cache = cache
        .build(async |(_, slug)| Ok::<_, Down>(Some(slug.len())))
        .unwrap();
    cache.get(&(7, String::from("boots"))).await.unwrap();
    let hits = || {
        assert_eq!(
            *cache
                .get(&(7, "boots"))
                .now_or_never()
                .unwrap()
                .unwrap()
                .unwrap(),
            5
        );
        assert_eq!(
            cache
                .view(&(7, "boots"), |length| *length)
                .now_or_never()
                .unwrap()
                .unwrap(),
            Some(5)
        );
    };
    hits();
    assert_eq!(allocation_counter::measure(hits).count_total, 0);
}
