//! C5: a gate denies unknown keys, and never one that exists.

use std::time::Instant;

use seawall::Gate;
use testkit::{eventually, in_time};
use tokio::time::sleep;

use crate::database::Down;
use crate::fleet::*;

on_every_store![
    a_bloom_filter_stops_nearly_all_unknown_keys,
    a_whitelist_stops_all_but_those_that_it_checks,
    a_predicate_needs_no_scan,
    a_key_inserted_during_the_scan_is_let_through,
    clear_opens_the_gate_and_rebuilds_it,
    the_gate_is_open_until_a_scan_succeeds,
    a_filter_that_is_too_small_grows,
    a_writer_that_bypasses_the_cache_is_found_out,
];

const UNKNOWN: u64 = 1 << 40;

fn bloom(fleet: &Fleet, expected: u64) -> Gate<u64> {
    let db = fleet.db.clone();
    Gate::bloom(expected, move |sink| db.clone().scan(sink))
}

pub fn whitelist(fleet: &Fleet) -> Gate<u64> {
    let db = fleet.db.clone();
    Gate::whitelist(move |sink| db.clone().scan(sink))
}

async fn gated(fleet: &Fleet, gate: Gate<u64>) -> Rows {
    let cache = fleet.build_batched(fleet.wall().await.cache("rows").gate(gate));
    until_shut(&cache).await;
    cache
}

/// Resolves once the gate denies keys.
pub async fn until_shut(cache: &Rows) {
    in_time("the gate", cache.gate_ready()).await;
    eventually("a denial", async || {
        let before = cache.stats().gate_denials;
        get(cache, fastrand::u64(UNKNOWN..)).await;
        cache.stats().gate_denials > before
    })
    .await;
}

async fn all_exist(cache: &Rows, ids: impl IntoIterator<Item = u64>) -> bool {
    let answers = cache.get_many(ids).await;
    answers.into_iter().all(|answer| answer.unwrap().is_some())
}

/// How many of 20,000 unknown keys get past the gate, and how many queries they cause. A round in
/// which the machine stalled doesn't count: trust may have run out, which opens the gate.
async fn let_through(cache: &Rows) -> (u64, u64) {
    let (mut passed, mut queries, mut rounds) = (0, 0, 0);
    for from in (UNKNOWN..).step_by(500) {
        let began = Instant::now();
        until_shut(cache).await;
        let before = cache.stats();
        let answers = cache.get_many(from..from + 500).await;
        assert!(answers.iter().all(|answer| matches!(answer, Ok(None))));
        let (after, took) = (cache.stats(), began.elapsed());
        let denied = after.gate_denials - before.gate_denials;
        if denied == 500 || took < ms(100) {
            passed += 500 - denied;
            queries += after.queries - before.queries;
            rounds += 1;
        }
        if rounds == 40 {
            break;
        }
        sleep(ms(1)).await;
    }
    (passed, queries)
}

async fn a_bloom_filter_stops_nearly_all_unknown_keys(fleet: Fleet) {
    fleet.db.fill(0..5000);
    let cache = gated(&fleet, bloom(&fleet, 5000)).await;
    let (passed, _) = let_through(&cache).await;
    assert!(passed <= 40, "{passed}");
    assert!(all_exist(&cache, 0..5000).await);
}

async fn a_whitelist_stops_all_but_those_that_it_checks(fleet: Fleet) {
    let ids = [0, 1, 70_000, u64::MAX];
    fleet.db.fill(ids);
    let cache = gated(&fleet, whitelist(&fleet)).await;
    let began = Instant::now();
    let (passed, checks) = let_through(&cache).await;
    assert_eq!(passed, 0);
    assert!(checks <= 3 + 2 * began.elapsed().as_secs() + 2);
    assert!(all_exist(&cache, ids).await);
}

async fn a_predicate_needs_no_scan(fleet: Fleet) {
    let even = Gate::predicate(|id| id % 2 == 0);
    let cache = fleet.member_with(|c| c.gate(even)).await;
    fleet.db.fill([2]);
    assert_eq!(
        (get(&cache, 1).await, get(&cache, 2).await),
        (None, Some(2))
    );
    assert_eq!(fleet.db.state().queries, [[2]]);
}

async fn a_key_inserted_during_the_scan_is_let_through(fleet: Fleet) {
    fleet.db.pause(1);
    let cache = fleet.member_with(|c| c.gate(whitelist(&fleet))).await;
    fleet.db.until_paused(1).await;
    fleet.db.fill([1]);
    cache.invalidate(&1).await.unwrap();
    fleet.db.resume();

    until_shut(&cache).await;
    assert_eq!(get(&cache, 1).await, Some(1));
    assert_eq!(fleet.db.state().scans, 1);
}

async fn clear_opens_the_gate_and_rebuilds_it(fleet: Fleet) {
    let cache = gated(&fleet, whitelist(&fleet)).await;
    fleet.db.fill(0..100);
    cache.clear().await.unwrap();
    assert!(all_exist(&cache, 0..50).await);
    until_shut(&cache).await;
    assert!(all_exist(&cache, 50..100).await);
}

async fn the_gate_is_open_until_a_scan_succeeds(fleet: Fleet) {
    fleet.db.state().is_down = true;
    let cache = fleet.member_with(|c| c.gate(whitelist(&fleet))).await;
    eventually("a second try", async || fleet.db.state().scans == 2).await;
    let own = cache.get_with(&1, async || Ok::<_, Down>(Some(1))).await;
    assert!(own.unwrap().is_some());

    fleet.db.state().is_down = false;
    until_shut(&cache).await;
}

async fn a_filter_that_is_too_small_grows(fleet: Fleet) {
    fleet.db.fill(0..100);
    let cache = gated(&fleet, bloom(&fleet, 100)).await;
    let more: Vec<u64> = (100..3000).collect();
    fleet.db.fill(more.clone());
    cache.invalidate_many(&more).await.unwrap();

    eventually("a filter that is large enough", async || {
        let before = cache.stats().gate_denials;
        let from = fastrand::u64(UNKNOWN..2 * UNKNOWN);
        cache.get_many(from..from + 200).await;
        cache.stats().gate_denials - before == 200
    })
    .await;
    assert!(all_exist(&cache, 0..3000).await);
}

async fn a_writer_that_bypasses_the_cache_is_found_out(fleet: Fleet) {
    let cache = gated(&fleet, whitelist(&fleet)).await;
    fleet.db.fill(1..10_000);
    let mut ids = 1..;
    eventually("a new scan", async || {
        get(&cache, ids.next().unwrap()).await;
        fleet.db.state().scans >= 2
    })
    .await;
    until_shut(&cache).await;
    assert_eq!(get(&cache, 9999).await, Some(9999));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_process_scans_and_later_ones_get_the_keys_added_since() {
    let fleet = Fleet::start();
    fleet.db.fill(0..100);
    fleet.db.state().latency = ms(50);
    // Large enough for several chunks.
    let member = || gated(&fleet, bloom(&fleet, 1_500_000));
    let (a, b) = tokio::join!(member(), member());
    assert!(fleet.keys_of("chunk").len() > 1);

    fleet.db.fill([500, 501, 502]);
    let writer = fleet.wall().await.invalidator("rows").unwrap();
    writer.invalidate_many(&[500, 501, 502]).await.unwrap();
    let late = member().await;
    for (cache, id) in [(&a, 500), (&b, 501), (&late, 502)] {
        assert!(all_exist(cache, [99, id]).await);
    }
    assert_eq!(fleet.db.state().scans, 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_gate_that_is_damaged_in_redis_denies_no_key_that_exists() {
    let fleet = Fleet::start();
    fleet.db.fill(0..100);
    let first = gated(&fleet, bloom(&fleet, 1000)).await;

    for (id, part) in (100..).zip(["}chunk:", "}log:added:", "}entry:rows/gate", "}log:changes"]) {
        let find = || fleet.redis().keys().into_iter().find(|k| k.contains(part));
        eventually("the part", async || find().is_some()).await;
        fleet.db.fill([id]);
        first.invalidate(&id).await.unwrap();
        match part {
            "}chunk:" => fleet
                .redis()
                .run(&["SETRANGE", &find().unwrap(), "8", &"\0".repeat(999)]),
            _ => fleet.redis().run(&["DEL", &find().unwrap()]),
        }

        let new = gated(&fleet, bloom(&fleet, 1000)).await;
        assert!(all_exist(&new, 0..=id).await, "{part}");
        until_shut(&first).await;
        assert!(all_exist(&first, 0..=id).await, "{part}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_member_without_trust_lets_all_through() {
    let fleet = Fleet::start();
    let (far, proxy) = fleet.wall_behind_a_proxy().await;
    let reader = fleet.build(far.cache("rows").gate(whitelist(&fleet)));
    until_shut(&reader).await;

    proxy.refuse();
    proxy.cut();
    fleet.db.fill([1]);
    fleet.member().await.invalidate(&1).await.unwrap();
    assert_eq!(get(&reader, 1).await, Some(1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs redis-server"]
async fn rebuilds_and_flushes_under_inserts_deny_no_key_that_exists() {
    let fleet = Fleet::start();
    fleet.db.state().latency = ms(3);
    let writer = gated(&fleet, bloom(&fleet, 10)).await;
    let mut reader = gated(&fleet, bloom(&fleet, 10)).await;

    for id in 0..300 {
        match id % 100 {
            30 => reader = fleet.member_with(|c| c.gate(bloom(&fleet, 10))).await,
            60 => writer.clear().await.unwrap(),
            90 => fleet.redis().run(&["FLUSHALL"]),
            _ => {}
        }
        fleet.db.fill([id]);
        writer.invalidate(&id).await.unwrap();
        assert!(all_exist(&reader, [id, id / 2]).await, "{id}");
    }
    until_shut(&reader).await;
    assert!(all_exist(&reader, 0..300).await);
}

#[tokio::test]
async fn a_key_that_the_scan_never_gives_causes_one_rebuild_and_stays_known() {
    let fleet = Fleet::memory();
    let unscanned = crate::database::Database::default();
    let scanned = unscanned.clone();
    let cache = gated(
        &fleet,
        Gate::whitelist(move |sink| scanned.clone().scan(sink)),
    )
    .await;
    fleet.db.fill([1, 2]);
    for id in [1, 2] {
        eventually("the check", async || get(&cache, id).await.is_some()).await;
    }
    sleep(ms(4000)).await;
    assert_eq!(unscanned.state().scans, 2);

    cache.clear().await.unwrap();
    until_shut(&cache).await;
    assert!(all_exist(&cache, [1, 2]).await);
}
