//! What one member, or very many, cost the writers.

use std::sync::mpsc;

use futures_util::future::join_all;
use testkit::eventually;

use crate::fleet::*;

fn log_part(fleet: &Fleet, name: &str) -> String {
    let mut parts = fleet.keys_of("log").into_iter();
    parts.find(|key| key.ends_with(name)).unwrap()
}

fn head_field(fleet: &Fleet, name: &str) -> u64 {
    fleet
        .redis()
        .query(&["HGET", &log_part(fleet, ":head"), name])
}

/// The lowest score in one of the log's sorted sets.
fn lowest(fleet: &Fleet, set: &str) -> f64 {
    let first: Vec<(String, f64)> =
        fleet
            .redis()
            .query(&["ZRANGE", &log_part(fleet, set), "0", "0", "WITHSCORES"]);
    first[0].1
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_member_acknowledges_while_its_runtime_is_blocked() {
    let fleet = Fleet::start();
    let member = fleet.member().await;
    fleet.db.set(1, 1);
    hold(&member, 1).await;
    fleet.db.set(1, 2);

    let (done, blocked) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let runtime = tokio::runtime::Runtime::new().unwrap();
            runtime.block_on(async {
                let writer = fleet.wall().await.invalidator("rows").unwrap();
                writer.invalidate(&1).await.unwrap();
                let has_applied = async || lowest(&fleet, ":acks") == 1.0;
                eventually("the member's acknowledgement", has_applied).await;
            });
            drop(done);
        });
        // This blocks the only thread of the member's runtime.
        let _: Result<(), _> = blocked.recv();
    });
    assert_eq!(get(&member, 1).await, Some(2));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_punctual_member_shortens_the_time_that_writers_wait_for_it() {
    let fleet = Fleet::start();
    let member = fleet.member().await;
    hold(&member, 1).await;
    eventually("a shorter membership", async || {
        let (expires, synced) = (lowest(&fleet, ":expiries"), lowest(&fleet, ":witnesses"));
        (250.0..1000.0).contains(&(expires - synced))
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_hint_that_was_held_back_is_sent_even_if_no_append_follows() {
    let fleet = Fleet::start();
    let writer = fleet.wall().await.invalidator("rows").unwrap().eventual();
    writer.invalidate(&0).await.unwrap();
    // So many members that hints are more than half a second apart.
    let mut join = redis::cmd("ZADD");
    join.arg(log_part(&fleet, ":expiries"));
    (0..3000).for_each(|member| _ = join.arg(1_u64 << 50).arg(member));
    join.exec(&mut fleet.redis().connection()).unwrap();

    for id in 0..50 {
        writer.invalidate(&id).await.unwrap();
    }
    let is_hinted = async || head_field(&fleet, "hinted_to") == 51;
    eventually("a hint of the last change", is_hinted).await;
    assert!(fleet.redis().calls("PUBLISH") < 50);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_member_of_a_large_fleet_forgets_before_invalidate_returns() {
    let fleet = Fleet::start();
    let members = join_all((0..20).map(|_| fleet.member())).await;
    for value in 0..5 {
        fleet.db.set(1, value);
        members[0].invalidate(&1).await.unwrap();
        for member in &members {
            assert_eq!(get(member, 1).await, Some(value));
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_member_that_reconnects_late_after_a_restart_keeps_what_it_holds() {
    let mut fleet = Fleet::start();
    let (far, proxy) = fleet.wall_behind_a_proxy().await;
    let late = fleet.build(far.cache("rows"));
    fleet.db.set(1, 1);
    hold(&late, 1).await;
    let writer = fleet.wall().await.invalidator("rows").unwrap().eventual();
    // More than the log keeps, in rounds that the member can follow.
    for round in 1..=20_u64 {
        let ids = Vec::from_iter(round * 1000..(round + 1) * 1000);
        let outcomes = join_all(ids.iter().map(|id| writer.invalidate(id))).await;
        assert!(outcomes.iter().all(Result::is_ok));
        let has_followed = async || lowest(&fleet, ":acks") == (round * 1000) as f64;
        eventually("the member has followed", has_followed).await;
    }

    proxy.refuse();
    fleet.redis_mut().restart();
    eventually("Redis", async || writer.invalidate(&0).await.is_ok()).await;
    let has_resent = async || fleet.redis().calls("HDEL") > 20_000;
    eventually("the invalidations have been sent again", has_resent).await;
    writer.invalidate(&0).await.unwrap();
    proxy.heal();
    // Its trust from before the restart may not have ended yet, so that shows nothing.
    let has_followed = async || lowest(&fleet, ":acks") == head_field(&fleet, "position") as f64;
    eventually("the member has followed the new log", has_followed).await;
    until_trusted(&far).await;

    fleet.db.pause(usize::MAX);
    let read = testkit::in_time("the held value", get_marked(&late, 1));
    assert_eq!(read.await, (1, true));
}
