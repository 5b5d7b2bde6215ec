//! Statistics, and hot keys in one process and across the fleet.

use seawall::{Cache, EntryState, Seawall};
use testkit::eventually;
use tokio::time::sleep;

use crate::database::Down;
use crate::fleet::*;

#[tokio::test(start_paused = true)]
async fn the_ten_hottest_keys_of_zipf_traffic_are_found() {
    let fleet = Fleet::memory();
    let wall = fleet.wall().await;
    let cache = fleet.build_batched(wall.cache("rows"));
    let mut random = fastrand::Rng::with_seed(2);
    fleet.db.fill(0..10_000);
    sleep(ms(500)).await;
    for _ in 0..10 {
        let second = sleep(ms(1000));
        // Key k comes with a chance of about 1 / (k ln 10,000).
        let ids = (0..20_000).map(|_| 10_000_f64.powf(random.f64()) as u64);
        cache.get_many(ids).await;
        second.await;
    }

    let stats = &wall.snapshot().caches[0];
    assert_eq!(stats.per_second.reads(), 20_000);
    let found = stats.most_read[..10].iter();
    let right = found.filter(|hot| hot.key.parse::<u64>().unwrap() <= 10);
    assert!(right.count() >= 9, "{:?}", stats.most_read);
    let expected = 20_000.0 * 2_f64.ln() / 10_000_f64.ln();
    let ratio = stats.most_read[0].per_second / expected;
    assert!((0.8..1.2).contains(&ratio), "{ratio}");
}

#[tokio::test(start_paused = true)]
async fn missed_keys_are_told_from_read_ones_and_both_fade() {
    let fleet = Fleet::memory();
    let wall = fleet.wall().await;
    let cache = fleet.build(wall.cache("rows"));
    fleet.db.fill([1]);
    for _ in 0..50 {
        cache.get_many([1, 1, 2]).await;
    }
    sleep(ms(1500)).await;
    let stats = &wall.snapshot().caches[0];
    assert_eq!(
        (&*stats.most_read[0].key, &*stats.most_missed[0].key),
        ("1", "2")
    );
    let total = stats.total;
    assert_eq!(
        (total.reads(), total.misses, total.merged_misses),
        (150, 3, 1)
    );
    assert_eq!(
        (total.absences, total.loads, total.local_entries),
        (50, 2, 2)
    );

    sleep(ms(60_000)).await;
    assert!(wall.snapshot().caches[0].most_read.is_empty());
}

type Pages = Cache<(u8, String), u8>;

fn pages(wall: &Seawall) -> Pages {
    let loader = async |(shop, _)| Ok::<_, Down>(Some(shop));
    wall.cache("pages").build(loader).unwrap()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_fleets_hot_keys_are_merged_and_warm_a_new_process() {
    let fleet = Fleet::start();
    let walls = [fleet.wall().await, fleet.wall().await];
    let [a, b] = walls.each_ref().map(pages);
    let key = |shop| (shop, String::from("e\"n"));
    let watcher = fleet.wall().await;

    // Key 0 leads in neither process, but does in the sum.
    let hottest = async || {
        a.get_many([0, 0, 0, 1, 1, 1, 1].map(key)).await;
        b.get_many([0, 0, 2, 2, 2].map(key)).await;
        sleep(ms(20)).await;
        let caches = watcher.fleet().await.unwrap().caches();
        let hot = caches.into_iter().flat_map(|cache| cache.most_read);
        hot.map(|hot| (hot.key, hot.mostly_through.unwrap()))
            .collect::<Vec<_>>()
    };
    let names = walls.each_ref().map(|wall| wall.snapshot().process);
    let expected = [(0, 0), (1, 0), (2, 1)];
    let expected = expected.map(|(shop, by)| (format!(r#"({shop},"e\"n")"#), names[by].clone()));
    eventually("the merged keys", async || hottest().await == expected).await;

    for wall in walls {
        wall.shutdown().await.unwrap();
    }
    let new = pages(&fleet.wall().await);
    assert_eq!(new.warm(new.hot_keys().await.unwrap()).await.found, 3);
    assert_eq!((new.stats().local_entries, new.stats().loads), (3, 0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_member_that_writers_wait_for_is_named() {
    let fleet = Fleet::start();
    let (slow, proxy) = fleet.wall_behind_a_proxy().await;
    let reader = fleet.build(slow.cache("rows"));
    let wall = fleet.wall().await;
    let writer = fleet.build(wall.cache("rows"));
    proxy.delay_replies(ms(300));

    eventually("a long wait", async || {
        writer.invalidate(&1).await.unwrap();
        wall.snapshot().writer.waited_for == Some(slow.snapshot().process)
    })
    .await;
    proxy.heal();
    eventually("two members", async || {
        let members = wall.fleet().await.unwrap().members;
        members.iter().map(|member| member.behind).eq([0, 0])
    })
    .await;
    drop(reader);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn watching_writes_nothing() {
    let fleet = Fleet::start();
    let watcher = fleet.wall().await;
    sleep(ms(1200)).await;
    assert!(watcher.fleet().await.unwrap().processes.is_empty());
    assert!(watcher.inspect("rows", &1).await.unwrap().is_none());
    assert_eq!(fleet.redis().keys(), [""; 0]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_entry_can_be_inspected() {
    let fleet = Fleet::start();
    let wall = fleet.wall().await;
    let cache = fleet.build(wall.cache("rows").version(3).ttl(HOUR));
    fleet.db.set(1, 10);
    get(&cache, 1).await;

    let entry = wall.inspect("rows", "1").await.unwrap().unwrap();
    assert_eq!(
        (entry.state, entry.version, &entry.value[..]),
        (EntryState::Fresh, 3, &b"10"[..])
    );
    assert!(entry.expires_in.unwrap() > HOUR / 2);
    cache.clear().await.unwrap();
    let entry = wall.inspect("rows", "1").await.unwrap().unwrap();
    assert_eq!(entry.state, EntryState::Invalidated);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn readers_who_share_a_reply_from_redis_all_count_as_hits() {
    let fleet = Fleet::start();
    fleet.db.fill([1, 2]);
    fleet.member().await.get_many([1, 2]).await;
    let cache = fleet.member().await;
    cache.warm([2]).await;
    cache.get_many([1, 1, 1, 3]).await;
    assert_eq!(cache.stats().hit_rate(), Some(0.75));
}
