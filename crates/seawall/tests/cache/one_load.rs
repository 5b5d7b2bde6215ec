//! C1: a key is loaded once in the whole fleet, whatever becomes of its loader.

use std::collections::HashMap;
use std::future::pending;
use tokio::time::Instant;

use futures_util::FutureExt;
use seawall::Error;
use testkit::{Child, Role, eventually, in_time};

use crate::database::Down;
use crate::fleet::*;

on_every_store![
    a_thousand_callers_share_one_load,
    an_aborted_first_caller_harms_no_other,
    a_loader_that_hangs_is_dropped_and_another_runs,
    a_panic_is_an_error_and_the_next_read_loads,
    waiters_share_the_loaders_own_error,
    the_loader_of_one_call_fills_the_cache,
    a_later_flight_does_not_need_the_spent_loader_of_a_call,
    no_flight_falls_back_on_a_value_that_was_invalidated_while_it_ran,
];

async fn a_thousand_callers_share_one_load(fleet: Fleet) {
    let cache = fleet.member().await;
    fleet.db.set(1, 10);
    fleet.db.pause(1);
    let reads: Vec<_> = (0..1000).map(|_| spawn_get(&cache, 1)).collect();
    until_misses(&cache, 1000).await;
    fleet.db.resume();

    for read in reads {
        assert_eq!(answer(read).await, Some(10));
    }
    assert_eq!(fleet.db.queries(), 1);
}

async fn an_aborted_first_caller_harms_no_other(fleet: Fleet) {
    let cache = fleet.member().await;
    fleet.db.set(1, 10);
    fleet.db.pause(1);
    let first = spawn_get(&cache, 1);
    fleet.db.until_paused(1).await;
    let others: Vec<_> = (0..100).map(|_| spawn_get(&cache, 1)).collect();
    until_misses(&cache, 101).await;

    first.abort();
    assert!(first.await.unwrap_err().is_cancelled());
    fleet.db.resume();
    for read in others {
        assert_eq!(answer(read).await, Some(10));
    }
    assert_eq!(fleet.db.queries(), 1);
}

async fn a_loader_that_hangs_is_dropped_and_another_runs(fleet: Fleet) {
    let cache = fleet.member_with(|c| c.load_timeout(ms(100))).await;
    fleet.db.set(1, 10);
    fleet.db.pause(1);

    assert!(matches!(try_get(&cache, 1).await, Err(Error::TimedOut(_))));
    assert_eq!(fleet.db.state().running, 0);
    assert_eq!(get(&cache, 1).await, Some(10));
}

async fn a_panic_is_an_error_and_the_next_read_loads(fleet: Fleet) {
    async fn panics() -> Result<Option<u64>, Down> {
        panic!("this panic is the test's")
    }
    let cache = fleet.member().await;
    fleet.db.set(1, 10);

    let outcome = cache.get_with(&1, panics).await;
    assert!(matches!(outcome, Err(Error::Panicked)));
    assert_eq!(get(&cache, 1).await, Some(10));
}

async fn waiters_share_the_loaders_own_error(fleet: Fleet) {
    let cache = fleet.member().await;
    fleet.db.state().is_down = true;
    fleet.db.pause(1);
    let reads: Vec<_> = (0..10).map(|_| spawn_get(&cache, 1)).collect();
    until_misses(&cache, 10).await;
    fleet.db.resume();

    for read in reads {
        let error = read.await.unwrap().unwrap_err();
        assert!(error.loader_error::<Down>().is_some(), "{error}");
    }
    assert_eq!(fleet.db.queries(), 1);
}

async fn the_loader_of_one_call_fills_the_cache(fleet: Fleet) {
    let cache = fleet.member().await;
    let loaded = cache.get_with(&1, async || Ok::<_, Down>(Some(7))).await;
    assert_eq!(loaded.unwrap().as_deref(), Some(&7));
    assert_eq!(get(&cache, 1).await, Some(7));
    assert_eq!(fleet.db.queries(), 0);
}

async fn a_later_flight_does_not_need_the_spent_loader_of_a_call(fleet: Fleet) {
    let cache = fleet.member().await;
    hold(&cache, 0).await;
    fleet.db.set(1, 10);
    fleet.db.pause(1);
    let (caller, db) = (cache.clone(), fleet.db.clone());
    let first = tokio::spawn(async move { caller.get_with(&1, || db.find(1)).await });
    fleet.db.until_paused(1).await;

    fleet.db.set(1, 11);
    cache.invalidate(&1).await.unwrap();
    assert_eq!(get(&cache, 1).await, Some(11));
    fleet.db.resume();
    assert!(first.await.unwrap().unwrap().is_some());
    assert_eq!((get(&cache, 1).await, fleet.db.loads_of(1)), (Some(11), 2));
}

async fn no_flight_falls_back_on_a_value_that_was_invalidated_while_it_ran(fleet: Fleet) {
    let settings = |c: Settings| c.ttl(ms(50)).stale_if_error(HOUR);
    let cache = fleet.member_with(settings).await;
    fleet.db.set(1, 10);
    get(&cache, 1).await;
    tokio::time::sleep(ms(100)).await;
    fleet.db.state().is_down = true;
    assert_eq!(get_marked(&cache, 1).await, (10, true));

    // The second flight takes the first one's place while that still runs.
    fleet.db.pause(2);
    let mut reads = Vec::new();
    for flights in 1..=2 {
        reads.push(spawn_get(&cache, 1));
        fleet.db.until_paused(flights).await;
        cache.invalidate(&1).await.unwrap();
    }
    fleet.db.resume();
    for read in reads {
        let outcome = read.await.unwrap();
        assert!(matches!(outcome, Err(Error::Load(_))), "{outcome:?}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn four_members_share_one_load_and_are_woken_by_push() {
    let fleet = Fleet::start();
    fleet.db.set(1, 10);
    fleet.db.pause(1);
    let mut reads = Vec::new();
    for _ in 0..4 {
        let cache = fleet.member().await;
        reads.extend((0..250).map(|_| spawn_get(&cache, 1)));
    }
    fleet.until_waiting(3).await;
    fleet.db.resume();

    for read in reads {
        assert_eq!(answer(read).await, Some(10));
    }
    assert_eq!(fleet.db.queries(), 1);
    // A waiter that was not pushed the entry would have had to fetch it.
    assert_eq!(fleet.redis().calls("GET"), 0);
    assert_eq!(fleet.keys_of("lease"), [""; 0]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_load_that_outlasts_its_lease_keeps_it() {
    let fleet = Fleet::start();
    let (a, b) = (fleet.member().await, fleet.member().await);
    fleet.db.set(1, 10);
    fleet.db.state().latency = ms(3000);

    let first = spawn_get(&a, 1);
    eventually("a load", async || fleet.db.queries() == 1).await;
    assert_eq!(get(&b, 1).await, Some(10));
    assert_eq!(answer(first).await, Some(10));
    assert_eq!(fleet.db.queries(), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_failed_load_hands_the_key_to_a_waiter() {
    let fleet = Fleet::start();
    let (a, b) = (fleet.member().await, fleet.member().await);
    fleet.db.set(1, 10);
    fleet.db.state().is_down = true;
    fleet.db.pause(1);
    let first = spawn_get(&a, 1);
    fleet.db.until_paused(1).await;
    let second = spawn_get(&b, 1);
    fleet.until_waiting(1).await;

    fleet.db.state().is_down = false;
    let wakes = fleet.redis().calls("PUBLISH");
    fleet.db.resume();
    assert!(first.await.unwrap().is_err());
    assert_eq!(fleet.redis().calls("PUBLISH"), wakes + 1);
    assert_eq!(answer(second).await, Some(10));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_value_that_cannot_be_cached_leaves_no_lease() {
    let fleet = Fleet::start();
    let wall = fleet.wall().await;
    // JSON has no maps with pairs for keys.
    let unfit = async |_: u64| Ok::<_, Down>(Some(HashMap::from([((1, 2), 3)])));
    let unfit = wall.cache("unfit").build(unfit).unwrap();
    let large = async |_: u64| Ok::<_, Down>(Some("x".repeat(32 * 1024 * 1024)));
    let large = wall.cache("large").build(large).unwrap();

    assert!(matches!(unfit.get(&1).await, Err(Error::BadValue(_))));
    let error = large.get(&1).await.unwrap_err();
    assert!(error.to_string().contains("limit is 33554432"), "{error}");
    assert_eq!(fleet.keys_of("lease"), [""; 0]);
    assert_eq!(fleet.keys_of("entry"), [""; 0]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_killed_loader_is_replaced() {
    if let Some(role) = Role::current() {
        let settings = patient_wall(role.arg(0)).await.cache::<u64, u64>("rows");
        let cache = settings
            .load_timeout(HOUR)
            .build(|_| pending::<Result<_, Down>>());
        return drop(cache.unwrap().get(&1).await);
    }
    let fleet = Fleet::start();
    fleet.db.set(1, 10);
    let mut loader = Child::spawn("loader", &[&fleet.url()]);
    fleet.until_waiting(0).await;
    let read = spawn_get(&fleet.member().await, 1);
    fleet.until_waiting(1).await;
    assert_eq!(fleet.db.queries(), 0);

    loader.kill();
    assert_eq!(answer(read).await, Some(10));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_waiter_whose_wake_is_lost_looks_again() {
    let fleet = Fleet::start();
    let (far, proxy) = fleet.wall_behind_a_proxy().await;
    let (a, b) = (fleet.member().await, fleet.build(far.cache("rows")));
    fleet.db.set(1, 10);
    fleet.db.pause(1);
    let first = spawn_get(&a, 1);
    fleet.db.until_paused(1).await;
    let second = spawn_get(&b, 1);
    fleet.until_waiting(1).await;

    proxy.hold_replies();
    fleet.db.resume();
    eventually("the wake", async || proxy.is_holding("wake:")).await;
    proxy.cut();
    proxy.heal();
    assert_eq!(answer(second).await, Some(10));
    assert_eq!(answer(first).await, Some(10));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn shutdown_gives_up_leases_and_the_membership() {
    let fleet = Fleet::start();
    let wall = fleet.wall().await;
    let cache = fleet.build(wall.cache("rows"));
    fleet.db.fill([1, 2]);
    hold(&cache, 2).await;
    fleet.db.pause(1);
    let _read = spawn_get(&cache, 1);
    fleet.db.until_paused(1).await;

    let began = Instant::now();
    in_time("shutdown", wall.shutdown()).await.unwrap();
    assert!(began.elapsed() < ms(9000), "it waited for the loader");
    assert_eq!(fleet.keys_of("lease"), [""; 0]);
    assert_eq!(fleet.members(), 0);
    assert!(matches!(try_get(&cache, 2).await, Err(Error::Closed)));
    assert!(matches!(cache.invalidate(&2).await, Err(Error::Closed)));
}

#[tokio::test]
async fn a_shutdown_that_is_cancelled_still_gives_up_the_locks() {
    let wall = seawall::Seawall::connect("memory://").await.unwrap();
    let guard = wall.locks().mutex("m").lock().await.unwrap();
    assert!(wall.shutdown().now_or_never().is_none());
    in_time("the end of the lock", guard.lost()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn callers_without_a_local_tier_share_a_load_and_few_failures() {
    let fleet = Fleet::start();
    let cache = fleet.member_with(|c| c.local_capacity(0)).await;
    for (is_down, queries) in [(true, 3), (false, 1)] {
        fleet.db.state().is_down = is_down;
        fleet.db.state().queries.clear();
        fleet.db.pause(1);
        let (mut reads, misses) = (Vec::new(), cache.stats().misses);
        for earlier in 0..20 {
            reads.push(spawn_get(&cache, 1));
            until_misses(&cache, misses + earlier + 1).await;
            fleet.until_waiting(usize::from(earlier > 0)).await;
        }
        fleet.db.resume();
        for read in reads {
            assert_eq!(read.await.unwrap().is_err(), is_down);
        }
        assert_eq!(fleet.db.queries(), queries);
    }
}
