//! C2: once `invalidate` has returned, no read finds the old value.

use futures_util::FutureExt;
use seawall::Seawall;
use testkit::{Child, Role, eventually, in_time};
use tokio::time::sleep;

use crate::database::Down;
use crate::fleet::*;

on_every_store![
    an_insert_an_update_and_a_delete_show_at_once,
    a_later_read_does_not_join_an_earlier_load,
    a_load_from_before_a_clear_is_not_kept,
    refresh_loads_the_new_value_for_the_next_reader,
    a_cancelled_invalidation_still_arrives,
    a_lagging_replicas_value_is_dropped_after_the_lag,
    a_key_written_faster_than_it_loads_still_answers,
];

async fn an_insert_an_update_and_a_delete_show_at_once(fleet: Fleet) {
    let cache = fleet.member().await;
    for row in [None, Some(10), Some(11), None] {
        fleet.db.state().rows = row.map(|value| (1, value)).into_iter().collect();
        cache.invalidate(&1).await.unwrap();
        assert_eq!(get(&cache, 1).await, row);
        hold(&cache, 1).await;
    }
    assert_eq!(fleet.db.queries(), 4);
}

async fn a_later_read_does_not_join_an_earlier_load(fleet: Fleet) {
    let cache = fleet.member().await;
    let earlier = begin_old_load(&fleet, &cache).await;
    cache.invalidate(&1).await.unwrap();

    assert_eq!(answer(spawn_get(&cache, 1)).await, Some(2));
    fleet.db.resume();
    earlier.await;
    assert_eq!(get(&cache, 1).await, Some(2));
}

async fn a_load_from_before_a_clear_is_not_kept(fleet: Fleet) {
    let cache = fleet.member().await;
    let earlier = begin_old_load(&fleet, &cache).await;
    cache.clear().await.unwrap();

    let later = spawn_get(&cache, 1);
    until_misses(&cache, 2).await;
    fleet.db.resume();
    earlier.await;
    assert_eq!(answer(later).await, Some(2));
    assert_eq!(get(&cache, 1).await, Some(2));
}

async fn refresh_loads_the_new_value_for_the_next_reader(fleet: Fleet) {
    let cache = fleet.member_with(Settings::never_expire).await;
    fleet.db.set(1, 1);
    hold(&cache, 1).await;
    fleet.db.set(1, 2);

    assert_eq!(cache.refresh(&1).await.unwrap().as_deref(), Some(&2));
    assert_eq!(get(&cache, 1).await, Some(2));
    assert_eq!(fleet.db.queries(), 2);
}

async fn a_cancelled_invalidation_still_arrives(fleet: Fleet) {
    let cache = fleet.member().await;
    fleet.db.set(1, 1);
    hold(&cache, 1).await;
    fleet.db.set(1, 2);

    cache.invalidate(&1).now_or_never();
    eventually("the new value", async || get(&cache, 1).await == Some(2)).await;
}

async fn a_lagging_replicas_value_is_dropped_after_the_lag(fleet: Fleet) {
    let cache = fleet.member_with(|c| c.replica_lag(HOUR)).await;
    fleet.db.set(1, 1);
    cache.invalidate(&1).await.unwrap();
    hold(&cache, 1).await;

    // The replica catches up after this reader has loaded from it.
    let lagging = cache.invalidator().clone().replica_lag(ms(4000));
    lagging.invalidate(&1).await.unwrap();
    assert_eq!(get(&cache, 1).await, Some(1));
    fleet.db.set(1, 2);
    eventually("the repeat", async || get(&cache, 1).await == Some(2)).await;
}

async fn a_key_written_faster_than_it_loads_still_answers(fleet: Fleet) {
    let cache = fleet.member().await;
    cache.clear().await.unwrap();
    fleet.db.set(1, 1);
    fleet.db.state().latency = ms(200);
    let writing = async {
        for _ in 0..10_000 {
            cache.invalidate(&1).await.unwrap();
            sleep(ms(5)).await;
        }
    };
    tokio::select! {
        () = writing => panic!("the read starved"),
        value = get(&cache, 1) => assert_eq!(value, Some(1)),
    }
}

/// Leaves a load of key 1 paused with the value 1, and the row at 2. Await the result after
/// resuming the database.
pub async fn begin_old_load(fleet: &Fleet, cache: &Rows) -> impl Future<Output = ()> + use<> {
    fleet.db.set(1, 1);
    fleet.db.pause(1);
    let read = spawn_get(cache, 1);
    fleet.db.until_paused(1).await;
    fleet.db.set(1, 2);
    answer(read).map(|value| assert!(value.is_some()))
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_member_forgets_before_invalidate_returns() {
    let fleet = Fleet::start();
    let (far, proxy) = fleet.wall_behind_a_proxy().await;
    let readers = [fleet.member().await, fleet.build(far.cache("rows"))];
    let writer = fleet.wall().await.invalidator("rows").unwrap();
    proxy.delay_replies(ms(30));

    for value in 0..6 {
        fleet.db.set(1, value);
        match value % 3 {
            0 => writer.invalidate("1").await.unwrap(),
            1 => writer.invalidate_many(&[0_i8, 1]).await.unwrap(),
            _ => writer.clear().await.unwrap(),
        }
        for reader in readers.iter().rev() {
            assert_eq!(get(reader, 1).await, Some(value));
            hold(reader, 1).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lone_member_waits_for_no_acknowledgement() {
    let fleet = Fleet::start();
    let cache = fleet.member().await;
    hold(&cache, 1).await;
    for version in 0..100 {
        fleet.db.set(1, version);
        cache.invalidate(&1).await.unwrap();
        assert_eq!(get(&cache, 1).await, Some(version));
    }
    // Each has a hint. One that crosses a sync has an acknowledgement too.
    assert!(fleet.redis().calls("PUBLISH") < 200);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_load_that_another_member_outdated_fills_neither_tier() {
    let fleet = Fleet::start();
    let (a, b) = (fleet.member().await, fleet.member().await);
    let earlier = begin_old_load(&fleet, &a).await;
    b.invalidate(&1).await.unwrap();
    fleet.db.resume();
    earlier.await;

    assert_eq!(fleet.keys_of("entry"), [""; 0]);
    assert_eq!(get(&a, 1).await, Some(2));
    assert_eq!(get(&b, 1).await, Some(2));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_reply_that_was_held_back_is_not_kept() {
    let fleet = Fleet::start();
    let (far, proxy) = fleet.wall_behind_a_proxy().await;
    let (writer, reader) = (fleet.member().await, fleet.build(far.cache("rows")));
    fleet.db.set(1, 1111);
    hold(&writer, 1).await;
    hold(&reader, 0).await;

    proxy.hold_replies();
    let earlier = spawn_get(&reader, 1);
    eventually("the reply", async || proxy.is_holding("1111")).await;
    fleet.db.set(1, 2);
    writer.invalidate(&1).await.unwrap();
    let later = spawn_get(&reader, 1);
    proxy.release_replies();

    answer(earlier).await;
    assert_eq!(answer(later).await, Some(2));
    hold(&reader, 1).await;
    assert_eq!(get(&reader, 1).await, Some(2));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_member_that_hears_nothing_stops_answering_from_memory() {
    let fleet = Fleet::start();
    let (far, proxy) = fleet.wall_behind_a_proxy().await;
    let (writer, reader) = (fleet.member().await, fleet.build(far.cache("rows")));
    fleet.db.set(1, 1);
    writer.invalidate(&1).await.unwrap();
    hold(&reader, 1).await;

    proxy.hold_replies();
    fleet.db.set(1, 2);
    writer.invalidate(&1).await.unwrap();
    let mut read = Box::pin(get(&reader, 1));
    assert_eq!((&mut read).now_or_never(), None);
    proxy.release_replies();
    assert_eq!(read.await, Some(2));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_paused_process_wakes_up_distrustful() {
    if let Some(mut role) = Role::current() {
        let settings = patient_wall(role.arg(0)).await.cache("rows");
        let cache = settings.build(async |_| Err::<Option<u64>, _>(Down));
        let cache = cache.unwrap();
        hold(&cache, 1).await;
        role.say("holding");
        role.hear().await;
        return role.say(format!("{:?}", get(&cache, 1).await));
    }
    let fleet = Fleet::start();
    let writer = fleet.member().await;
    fleet.db.set(1, 1);
    writer.refresh(&1).await.unwrap();
    let mut reader = Child::spawn("reader", &[&fleet.url()]);
    reader.expect("holding").await;

    reader.freeze();
    fleet.db.set(1, 2);
    writer.refresh(&1).await.unwrap();
    reader.say("read");
    reader.thaw();
    reader.expect("Some(2)").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn after_a_short_break_a_member_keeps_what_was_not_invalidated() {
    let fleet = Fleet::start();
    let (far, proxy) = fleet.wall_behind_a_proxy().await;
    let (writer, reader) = (fleet.member().await, fleet.build(far.cache("rows")));
    fleet.db.fill([1, 2]);
    hold(&reader, 1).await;
    hold(&reader, 2).await;

    proxy.refuse();
    proxy.cut();
    fleet.db.set(1, 10);
    writer.invalidate(&1).await.unwrap();
    proxy.heal();
    until_trusted(&far).await;

    assert_eq!(reader.stats().local_entries, 1);
    assert_eq!(get(&reader, 1).await, Some(10));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_member_that_missed_more_than_the_log_keeps_drops_all() {
    let fleet = Fleet::start();
    let (far, proxy) = fleet.wall_behind_a_proxy().await;
    let reader = fleet.build(far.cache("rows"));
    let writer = fleet.wall().await.invalidator("rows").unwrap();
    fleet.db.set(1, 1);
    hold(&reader, 1).await;

    proxy.refuse();
    proxy.cut();
    fleet.db.set(1, 2);
    writer.invalidate(&1).await.unwrap();
    let long_keys: Vec<_> = (0..500).map(|n| format!("{n:10000}")).collect();
    writer.invalidate_many(&long_keys).await.unwrap();
    proxy.heal();
    until_trusted(&far).await;
    assert_eq!(get(&reader, 1).await, Some(2));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_clear_holds_for_processes_that_start_later() {
    let fleet = Fleet::start();
    fleet.db.fill([1, 2]);
    let first = fleet.member().await;
    first.get_many([1, 2]).await;
    fleet.db.set(1, 10);
    fleet.db.set(2, 20);
    first.clear().await.unwrap();

    assert_eq!(get(&fleet.member().await, 1).await, Some(10));
    let without_memory = fleet.member_with(|c| c.local_capacity(0)).await;
    assert_eq!(get(&without_memory, 2).await, Some(20));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_process_without_a_local_tier_is_no_member() {
    let fleet = Fleet::start();
    let cache = fleet.member_with(|c| c.local_capacity(0)).await;
    fleet.db.set(1, 1);
    for _ in 0..3 {
        assert_eq!(get(&cache, 1).await, Some(1));
    }
    assert_eq!((cache.stats().redis_hits, fleet.db.queries()), (2, 1));
    assert_eq!(fleet.members(), 0);

    let earlier = begin_old_load_after_invalidating(&fleet, &cache).await;
    fleet.member().await.invalidate(&1).await.unwrap();
    assert_eq!(answer(spawn_get(&cache, 1)).await, Some(2));
    fleet.db.resume();
    earlier.await;
    assert_eq!(get(&cache, 1).await, Some(2));
}

async fn begin_old_load_after_invalidating(
    fleet: &Fleet,
    cache: &Rows,
) -> impl Future<Output = ()> + use<> {
    cache.invalidate(&1).await.unwrap();
    begin_old_load(fleet, cache).await
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_eventual_writer_waits_for_nobody() {
    let fleet = Fleet::start();
    let (writer, reader) = (
        fleet.member_with(Settings::eventual).await,
        fleet.member().await,
    );
    fleet.db.set(1, 1);
    hold(&reader, 1).await;
    fleet.db.set(1, 2);

    writer.invalidate(&1).await.unwrap();
    assert_eq!(get(&writer, 1).await, Some(2));
    eventually("the new value", async || get(&reader, 1).await == Some(2)).await;
    // Only a waiting writer is told of acknowledgements; the one message is the hint.
    assert_eq!(fleet.redis().calls("PUBLISH"), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_dropped_handle_leaves_the_fleet() {
    let fleet = Fleet::start();
    let cache = fleet.member().await;
    hold(&cache, 1).await;
    assert_eq!(fleet.members(), 1);

    drop(cache);
    eventually("it has left", async || fleet.members() == 0).await;
    let connections = async || fleet.redis().info("connected_clients").unwrap() == "1";
    eventually("its connections are closed", connections).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn namespaces_and_databases_keep_fleets_apart() {
    let fleet = Fleet::start();
    let other = |namespace, path| {
        let builder = Seawall::builder().namespace(namespace);
        let url = format!("{}{path}", fleet.url());
        async move { builder.timeout(testkit::PATIENCE).connect(&url).await }
    };
    let walls = [other("a", ""), other("b", ""), other("a", "/3")];
    for (value, wall) in (0..).zip(walls) {
        let cache = fleet.build(in_time("a connection", wall).await.unwrap().cache("rows"));
        fleet.db.set(1, value);
        assert_eq!(get(&cache, 1).await, Some(value));
    }
}
