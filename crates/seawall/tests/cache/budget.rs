//! C3: the database gets no more than its budget.

use tokio::time::Instant;

use seawall::{Error, Origin};
use testkit::{eventually, in_time};
use tokio::time::sleep;

use crate::database::{Database, Down};
use crate::fleet::*;

on_every_store![
    caches_of_one_origin_share_its_budget,
    callers_past_the_queue_are_refused_at_once,
    a_refused_caller_gets_a_stale_value_or_the_fallback,
    a_load_waits_no_longer_than_the_queue_timeout,
];

fn origin(loads: usize) -> Origin {
    Origin::new("db").max_concurrent(loads)
}

async fn caches_of_one_origin_share_its_budget(fleet: Fleet) {
    let wall = fleet.wall().await;
    let patient = origin(3).queue_timeout(HOUR);
    let [a, b] = ["a", "b"].map(|name| fleet.build(wall.cache(name).origin(patient.clone())));
    fleet.db.state().latency = ms(5);

    let (from_a, from_b) = tokio::join!(a.get_many(0..50), b.get_many(0..50));
    assert!(from_a.iter().chain(&from_b).all(Result::is_ok));
    assert_eq!((fleet.db.queries(), fleet.db.state().peak), (100, 3));
}

async fn callers_past_the_queue_are_refused_at_once(fleet: Fleet) {
    let small = origin(2).max_queued(3).queue_timeout(HOUR);
    let cache = fleet.member_with(|c| c.origin(small)).await;
    fleet.db.pause(2);
    let reads: Vec<_> = (0..10).map(|id| spawn_get(&cache, id)).collect();
    eventually("refusals", async || cache.stats().refusals == 5).await;

    fleet.db.resume();
    let mut refused = 0;
    for read in reads {
        if let Err(error) = read.await.unwrap() {
            assert_eq!(error.to_string(), "origin `db` is overloaded");
            refused += 1;
        }
    }
    assert_eq!((refused, fleet.db.queries()), (5, 5));
}

async fn a_refused_caller_gets_a_stale_value_or_the_fallback(fleet: Fleet) {
    let settings = fleet.wall().await.cache("rows").ttl(ms(20));
    let settings = settings
        .origin(origin(1).max_queued(0))
        .stale_if_error(HOUR);
    let cache = fleet.build(settings.fallback(|id| (*id == 2).then_some(200)));
    fleet.db.fill(0..4);
    get(&cache, 1).await;
    sleep(ms(30)).await;
    fleet.db.pause(1);
    let blocker = spawn_get(&cache, 0);
    fleet.db.until_paused(1).await;

    assert_eq!(get_marked(&cache, 1).await, (1, true));
    assert_eq!(get_marked(&cache, 2).await, (200, true));
    let outcome = try_get(&cache, 3).await;
    assert!(matches!(outcome, Err(Error::Overloaded { .. })));

    fleet.db.resume();
    answer(blocker).await;
    assert_eq!(get_marked(&cache, 2).await, (2, false));
}

async fn a_load_waits_no_longer_than_the_queue_timeout(fleet: Fleet) {
    let hasty = |c: Settings| c.origin(origin(1).queue_timeout(ms(50)));
    let cache = fleet.member_with(|c| hasty(c).load_timeout(HOUR)).await;
    fleet.db.pause(1);
    let _blocker = spawn_get(&cache, 0);
    fleet.db.until_paused(1).await;

    let outcome = in_time("a refusal", try_get(&cache, 1)).await;
    assert!(matches!(outcome, Err(Error::Overloaded { .. })));
}

#[tokio::test]
async fn the_rate_limit_spaces_loads() {
    let fleet = Fleet::memory();
    let slow = origin(16).rate_limit(100).queue_timeout(HOUR);
    let cache = fleet.member_with(|c| c.origin(slow)).await;
    let began = Instant::now();
    assert!(cache.get_many(0..51).await.iter().all(Result::is_ok));
    // The first ten are a burst.
    assert!(began.elapsed() >= ms(400));
}

#[tokio::test]
async fn the_breaker_opens_probes_and_closes() {
    let fleet = Fleet::memory();
    let cache = fleet.member().await;
    fleet.db.state().is_down = true;
    for id in 0..10 {
        assert!(matches!(try_get(&cache, id).await, Err(Error::Load(_))));
    }
    let opened = Instant::now();
    let mut id = 10..;
    let mut next = async || try_get(&cache, id.next().unwrap()).await;
    eventually("a refusal", async || {
        matches!(next().await, Err(Error::BreakerOpen { .. }))
    })
    .await;
    eventually("a probe", async || {
        matches!(next().await, Err(Error::Load(_)))
    })
    .await;
    assert!(fleet.db.queries() as u64 <= 11 + opened.elapsed().as_secs());

    fleet.db.state().is_down = false;
    eventually("a success", async || next().await.is_ok()).await;
    assert!(next().await.is_ok());
}

#[tokio::test]
async fn timeouts_open_the_breaker_and_one_bad_row_does_not() {
    let fleet = Fleet::memory();
    let cache = fleet.member_with(|c| c.load_timeout(ms(5))).await;
    fleet.db.state().is_down = true;
    for _ in 0..30 {
        assert!(matches!(try_get(&cache, 1).await, Err(Error::Load(_))));
    }
    fleet.db.pause(9);
    for _ in 0..9 {
        assert!(matches!(try_get(&cache, 1).await, Err(Error::TimedOut(_))));
    }
    eventually("a refusal", async || {
        matches!(try_get(&cache, 2).await, Err(Error::BreakerOpen { .. }))
    })
    .await;
}

#[tokio::test]
async fn keys_that_fail_on_a_healthy_database_shut_out_no_others() {
    let fleet = Fleet::memory();
    let wall = fleet.wall().await;
    let good = fleet.build(wall.cache("good"));
    let picky: Rows = wall.cache("picky").build(async |_| Err(Down)).unwrap();
    get(&good, 0).await;

    for id in 1..20 {
        picky.get_many(id * 50..id * 50 + 50).await;
        assert_eq!(get(&good, id).await, None);
    }
    assert_eq!(wall.snapshot().origins[0].breaker_openings, 0);

    fleet.db.state().is_down = true;
    picky.get_many(0..50).await;
    let is_open = async || wall.snapshot().origins[0].is_breaker_open;
    eventually("the breaker opens", is_open).await;
}

#[tokio::test]
async fn background_loads_leave_half_the_budget_to_callers() {
    let fleet = Fleet::memory();
    let stale = |c: Settings| c.ttl(ms(10)).stale_while_revalidate(HOUR);
    let cache = fleet.member_with(|c| stale(c).origin(origin(4))).await;
    fleet.db.fill(0..30);
    cache.get_many(0..20).await;
    sleep(ms(20)).await;

    fleet.db.pause(2);
    cache.get_many(0..20).await;
    fleet.db.until_paused(2).await;
    assert_eq!(answer(spawn_get(&cache, 25)).await, Some(25));
    assert_eq!(fleet.db.queries(), 20 + 2 + 1);
}

#[tokio::test]
async fn a_sick_shard_does_not_stall_the_others() {
    let shards = [Database::default(), Database::default()];
    shards[1].fill([1]);
    shards[0].pause(usize::MAX);
    let origins = ["even", "odd"].map(|name| Origin::new(name).max_concurrent(2));
    let settings = Fleet::memory()
        .wall()
        .await
        .cache("rows")
        .load_timeout(HOUR);
    let settings = settings.origin_by_key(origins, |id| *id as usize);
    let sick = shards[0].clone();
    let loader = move |id: u64| shards[id as usize % 2].clone().find(id);
    let cache = settings.build(loader).unwrap();

    let _stuck: Vec<_> = (0..20).map(|n| spawn_get(&cache, 2 * n)).collect();
    sick.until_paused(2).await;
    assert_eq!(answer(spawn_get(&cache, 1)).await, Some(1));
    assert_eq!(sick.state().peak, 2);
}
