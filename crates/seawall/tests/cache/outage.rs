//! C4: reads go on while Redis is away or has lost data.

use std::time::Instant;

use seawall::{Error, Origin, Seawall};
use testkit::{Proxy, eventually, in_time};
use tokio::time::sleep;

use crate::coherence::begin_old_load;
use crate::fleet::*;
use crate::gates::{until_shut, whitelist};

/// A member with the default time limit on Redis, and a budget of four.
async fn hasty_member(fleet: &Fleet, url: &str) -> Rows {
    let wall = Seawall::builder().lazy().connect(url).await.unwrap();
    let origin = Origin::new("db").max_concurrent(4).queue_timeout(HOUR);
    fleet.build(wall.cache("rows").origin(origin))
}

/// Resolves once the member's invalidations arrive, and it answers from memory.
async fn until_in_touch(cache: &Rows) {
    eventually("Redis", async || cache.invalidate(&999).await.is_ok()).await;
    hold(cache, 999).await;
}

#[derive(Clone, Copy)]
enum Fault {
    Frozen,
    Refusing,
    SilentlyCut,
    Stopped,
}

impl Fault {
    fn begin(self, fleet: &mut Fleet, proxy: &Proxy) {
        match self {
            Self::Frozen => fleet.redis().freeze(),
            Self::Refusing => {
                proxy.refuse();
                proxy.cut();
            }
            Self::SilentlyCut => proxy.black_hole(),
            Self::Stopped => fleet.redis_mut().stop(),
        }
    }

    fn end(self, fleet: &mut Fleet, proxy: &Proxy) {
        match self {
            Self::Frozen => fleet.redis().thaw(),
            Self::Stopped => fleet.redis_mut().restart(),
            _ => proxy.heal(),
        }
    }
}

async fn reads_go_on_and_writes_arrive_later(fault: Fault) {
    let mut fleet = Fleet::start();
    let proxy = fleet.redis().proxy();
    let cache = hasty_member(&fleet, &fleet.redis().url_via(&proxy)).await;
    let other = fleet.member().await;
    fleet.db.fill(0..200);
    until_in_touch(&cache).await;
    cache.get_many(0..100).await;
    hold(&other, 1).await;

    fault.begin(&mut fleet, &proxy);
    fleet.db.state().latency = ms(2);
    let answers = in_time("answers", cache.get_many(0..200)).await;
    assert!(answers.iter().all(|answer| matches!(answer, Ok(Some(_)))));

    // What this process invalidates is gone at once.
    fleet.db.set(1, 1000);
    let outcome = in_time("a deferral", cache.invalidate(&1)).await;
    assert!(
        matches!(outcome, Err(Error::Deferred { .. })),
        "{outcome:?}"
    );
    assert_eq!(get(&cache, 1).await, Some(1000));

    // What others write is found by checking the database.
    fleet.db.set(2, 2000);
    eventually("a check", async || get(&cache, 2).await == Some(2000)).await;
    assert!(fleet.db.state().peak <= 4);

    fault.end(&mut fleet, &proxy);
    eventually("the deferred invalidation", async || {
        assert_eq!(get(&cache, 1).await, Some(1000));
        get(&other, 1).await == Some(1000)
    })
    .await;
    until_in_touch(&cache).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_is_frozen() {
    reads_go_on_and_writes_arrive_later(Fault::Frozen).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_refuses_connections() {
    reads_go_on_and_writes_arrive_later(Fault::Refusing).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_link_is_silently_cut() {
    reads_go_on_and_writes_arrive_later(Fault::SilentlyCut).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_stops_and_restarts_empty() {
    reads_go_on_and_writes_arrive_later(Fault::Stopped).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn only_the_first_callers_wait_for_a_frozen_redis() {
    let fleet = Fleet::start();
    let wall = Seawall::builder().timeout(ms(1000));
    let wall = wall.connect(&fleet.url()).await.unwrap();
    let cache = fleet.build(wall.cache("rows"));
    until_in_touch(&cache).await;
    fleet.redis().freeze();

    get(&cache, 0).await;
    let began = Instant::now();
    for id in 1..=100 {
        get(&cache, id).await;
    }
    // A time limit for each would add up to 100 s.
    assert!(began.elapsed() < ms(20_000));
    in_time("warm", cache.warm(200..210).into_future()).await;
    assert!(in_time("clear", cache.clear()).await.is_err());
    assert!(in_time("refresh", cache.refresh(&1)).await.is_err());
    let unsent = in_time("shutdown", wall.shutdown()).await;
    assert!(matches!(unsent, Err(Error::Deferred { .. })));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_held_value_is_served_stale_while_the_database_is_busy_or_down() {
    let mut fleet = Fleet::start();
    let cache = hasty_member(&fleet, &fleet.url()).await;
    fleet.db.fill(0..50);
    until_in_touch(&cache).await;
    cache.get_many(0..50).await;
    hold(&cache, 0).await;
    fleet.redis_mut().stop();
    sleep(ms(1100)).await;

    let queries = fleet.db.queries();
    fleet.db.pause(usize::MAX);
    let answers = in_time("answers", cache.get_many(0..50)).await;
    assert!(answers.iter().all(|answer| matches!(answer, Ok(Some(_)))));
    assert_eq!(cache.stats().stale_answers, 50);
    assert_eq!(fleet.db.queries() - queries, 2, "half the budget");

    fleet.db.state().is_down = true;
    fleet.db.resume();
    for id in 20..50 {
        assert_eq!(get_marked(&cache, id).await, (id, true));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_process_starts_during_the_outage() {
    let mut fleet = Fleet::start();
    fleet.redis_mut().stop();
    let cache = hasty_member(&fleet, &fleet.url()).await;
    fleet.db.set(1, 1);
    assert_eq!(get(&cache, 1).await, Some(1));

    fleet.redis_mut().restart();
    fleet.db.set(1, 2);
    until_in_touch(&cache).await;
    eventually("a check", async || {
        get_marked(&cache, 1).await == (2, false)
    })
    .await;
    eventually("a member", async || fleet.members() == 1).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_old_snapshot_brings_no_invalidated_value_back() {
    let mut fleet = Fleet::start();
    let wall = fleet.wall().await;
    let first = fleet.build(wall.cache("rows").gate(whitelist(&fleet)));
    fleet.db.fill([1, 2]);
    first.invalidate_many(&[1, 2]).await.unwrap();
    first.get_many([1, 2]).await;
    until_shut(&first).await;
    fleet.redis().run(&["SAVE"]);
    (1..=3).for_each(|id| fleet.db.set(id, 10));
    first.invalidate_many(&[1, 2, 3]).await.unwrap();
    // So that no writer is left to send its invalidations again.
    wall.shutdown().await.unwrap();

    fleet.redis_mut().restart_from_snapshot();
    assert!(fleet.keys_of("entry").len() >= 2);
    let without_memory = fleet.member_with(|c| c.local_capacity(0)).await;
    assert_eq!(get(&without_memory, 2).await, Some(10));
    let new = fleet.member_with(|c| c.gate(whitelist(&fleet))).await;
    until_shut(&new).await;
    assert_eq!(
        (get(&new, 1).await, get(&new, 3).await),
        (Some(10), Some(10))
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_flush_sends_no_flood_and_invalidations_go_on() {
    let fleet = Fleet::start();
    let narrow = Origin::new("db").max_concurrent(4);
    let cache = fleet.member_with(|c| c.origin(narrow)).await;
    let writer = fleet.wall().await.invalidator("rows").unwrap();
    fleet.db.fill(0..300);
    cache.get_many(0..300).await;
    hold(&cache, 0).await;

    fleet.redis().run(&["FLUSHALL"]);
    fleet.db.set(0, 1000);
    writer.invalidate(&0).await.unwrap();
    assert_eq!(get(&cache, 0).await, Some(1000));

    let began = std::time::Instant::now();
    fleet.db.state().peak = 0;
    fleet.db.state().latency = ms(20);
    let answers = cache.get_many(1..300).await;
    assert!(answers.iter().all(|answer| matches!(answer, Ok(Some(_)))));
    // A stall ends the trust, after which the reads are misses, and may take the whole budget.
    if began.elapsed() < ms(500) {
        assert!(fleet.db.state().peak <= 2);
        assert!(cache.stats().stale_answers > 0);
    }
    assert!(fleet.db.state().peak <= 4);

    fleet.db.state().latency = ms(0);
    for id in 1..300 {
        eventually("a check", async || !get_marked(&cache, id).await.1).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_writer_waits_for_members_that_a_flush_has_hidden() {
    let fleet = Fleet::start();
    let (far, proxy) = fleet.wall_behind_a_proxy().await;
    let reader = fleet.build(far.cache("rows"));
    let writer = fleet.wall().await.invalidator("rows").unwrap();
    fleet.db.set(1, 1);
    hold(&reader, 1).await;

    proxy.hold_requests();
    proxy.hold_replies();
    fleet.redis().run(&["FLUSHALL"]);
    fleet.db.set(1, 2);
    writer.invalidate(&1).await.unwrap();
    let hits = reader.stats().local_hits;
    let read = spawn_get(&reader, 1);
    sleep(ms(1)).await;
    assert_eq!(reader.stats().local_hits, hits);
    proxy.heal();
    answer(read).await;
    eventually("the new value", async || {
        get_marked(&reader, 1).await == (2, false)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_full_redis_still_carries_invalidations_and_leases() {
    let fleet = Fleet::start_with(&["--maxmemory-policy", "noeviction"]);
    let (a, b) = (fleet.member().await, fleet.member().await);
    fleet.db.fill([1, 2]);
    hold(&a, 1).await;
    hold(&b, 1).await;
    fleet.redis().run(&["CONFIG", "SET", "maxmemory", "1"]);
    assert!(fleet.redis().try_query::<()>(&["SET", "k", "v"]).is_err());

    fleet.db.set(1, 10);
    a.invalidate(&1).await.unwrap();
    assert_eq!(get(&b, 1).await, Some(10));
    hold(&b, 1).await;

    fleet.db.pause(1);
    let reads = [spawn_get(&a, 2), spawn_get(&b, 2)];
    fleet.until_waiting(1).await;
    fleet.db.resume();
    for read in reads {
        assert_eq!(answer(read).await, Some(2));
    }
    assert_eq!(fleet.db.loads_of(2), 1);
    assert_eq!(fleet.keys_of("entry"), [""; 0], "it went past its limit");
    hold(&fleet.member().await, 1).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn too_many_deferred_invalidations_become_a_clear() {
    let fleet = Fleet::start();
    let (far, proxy) = fleet.wall_behind_a_proxy().await;
    let (writer, reader) = (far.invalidator("rows").unwrap(), fleet.member().await);
    fleet.db.set(1, 1);
    hold(&reader, 1).await;

    proxy.refuse();
    proxy.cut();
    fleet.db.set(1, 2);
    assert!(writer.invalidate(&1).await.is_err());
    let long_keys = vec!["k".repeat(16_000); 4300];
    assert!(writer.invalidate_many(&long_keys).await.is_err());
    proxy.heal();
    eventually("the clear", async || get(&reader, 1).await == Some(2)).await;
    assert!(fleet.redis().calls("HDEL") < 1000);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_deferred_tag_holds_in_its_own_process() {
    let mut fleet = Fleet::start();
    let cache = fleet.member_with(|c| c.tags(|_, _| ["all"])).await;
    hold(&cache, 9).await;
    fleet.redis_mut().stop();
    sleep(ms(1100)).await;
    let earlier = begin_old_load(&fleet, &cache).await;
    assert!(cache.invalidate_tag("all").await.is_err());

    let misses = cache.stats().misses;
    let later = spawn_get(&cache, 1);
    until_misses(&cache, misses + 1).await;
    fleet.db.resume();
    earlier.await;
    assert_eq!(answer(later).await, Some(2));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_waiter_for_a_lease_keeps_asking_whether_redis_is_there() {
    let fleet = Fleet::start();
    let (a, b) = (fleet.member().await, fleet.member().await);
    fleet.db.pause(1);
    let _reads = [spawn_get(&a, 1), spawn_get(&b, 1)];
    fleet.until_waiting(1).await;
    // A claim asks once, and is repeated at most every 1.5 s until the load times out after 10.
    eventually("soundings", async || fleet.redis().calls("PTTL") > 30).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn no_part_of_the_log_looks_idle_to_an_evicting_redis() {
    let fleet = Fleet::start();
    let cache = fleet.member().await;
    hold(&cache, 1).await;
    sleep(ms(3000)).await;
    let idle = |key: &String| fleet.redis().query::<u64>(&["OBJECT", "IDLETIME", key]);
    eventually("every part is in use", async || {
        fleet.keys_of("log").iter().all(|key| idle(key) < 2)
    })
    .await;
}
