//! Many keys in few round trips and few queries.

use seawall::{Error, Origin};
use testkit::eventually;

use crate::fleet::*;

on_every_store![
    misses_share_one_query_and_answers_keep_their_order,
    a_query_has_at_most_a_thousand_keys,
    single_misses_that_wait_together_share_a_query,
    a_batch_from_before_an_invalidation_is_not_kept,
];

async fn values(cache: &Rows, ids: impl IntoIterator<Item = u64>) -> Vec<Option<u64>> {
    let answers = cache.get_many(ids).await.into_iter();
    answers.map(|a| a.unwrap().map(|value| *value)).collect()
}

async fn misses_share_one_query_and_answers_keep_their_order(fleet: Fleet) {
    let cache = fleet.build_batched(fleet.wall().await.cache("rows"));
    fleet.db.fill([1, 2, 3]);
    get(&cache, 2).await;

    let found = values(&cache, [3, 9, 2, 1, 3]).await;
    assert_eq!(found, [Some(3), None, Some(2), Some(1), Some(3)]);
    assert_eq!(fleet.db.state().queries, [vec![2], vec![3, 9, 1]]);
    assert_eq!(values(&cache, []).await, []);
}

async fn a_query_has_at_most_a_thousand_keys(fleet: Fleet) {
    let cache = fleet.build_batched(fleet.wall().await.cache("rows"));
    fleet.db.fill(0..2500);
    let expected: Vec<_> = (0..2500).map(Some).collect();
    assert_eq!(values(&cache, 0..2500).await, expected);
    let sizes: Vec<_> = fleet.db.state().queries.iter().map(Vec::len).collect();
    assert_eq!(sizes, [1000, 1000, 500]);
}

async fn single_misses_that_wait_together_share_a_query(fleet: Fleet) {
    let narrow = Origin::new("db").max_concurrent(1).queue_timeout(HOUR);
    let cache = fleet.build_batched(fleet.wall().await.cache("rows").origin(narrow));
    fleet.db.fill(0..=100);
    fleet.db.pause(1);
    let mut reads = vec![spawn_get(&cache, 0)];
    fleet.db.until_paused(1).await;
    reads.extend((1..=100).map(|id| spawn_get(&cache, id)));
    until_misses(&cache, 101).await;
    fleet.db.resume();

    for (id, read) in (0..).zip(reads) {
        assert_eq!(answer(read).await, Some(id));
    }
    assert_eq!(fleet.db.queries(), 2);
}

async fn a_batch_from_before_an_invalidation_is_not_kept(fleet: Fleet) {
    let cache = fleet.build_batched(fleet.wall().await.cache("rows"));
    fleet.db.fill([1, 2]);
    fleet.db.pause(1);
    tokio::join!(values(&cache, [1, 2]), async {
        fleet.db.until_paused(1).await;
        fleet.db.set(1, 10);
        cache.invalidate(&1).await.unwrap();
        fleet.db.resume();
    });
    assert_eq!(values(&cache, [1, 2]).await, [Some(10), Some(2)]);
    assert_eq!(fleet.db.loads_of(2), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_failed_batch_gives_errors_for_its_keys_alone() {
    let fleet = Fleet::start();
    fleet.db.fill(0..4);
    values(&fleet.member().await, [0, 1]).await;
    let cache = fleet.build_batched(fleet.wall().await.cache("rows"));

    fleet.db.state().is_down = true;
    let answers = cache.get_many(0..4).await;
    assert!(matches!(
        answers[..],
        [
            Ok(Some(_)),
            Ok(Some(_)),
            Err(Error::Load(_)),
            Err(Error::Load(_))
        ]
    ));
    fleet.db.state().is_down = false;
    assert_eq!(values(&cache, 2..4).await, [Some(2), Some(3)]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn hits_are_asked_for_before_any_reply() {
    let fleet = Fleet::start();
    fleet.db.fill(1000..1500);
    values(&fleet.member().await, 1000..1500).await;
    let (far, proxy) = fleet.wall_behind_a_proxy().await;
    let cache = fleet.build_batched(far.cache("rows"));
    hold(&cache, 0).await;
    let earlier_hits = cache.stats().redis_hits;

    proxy.hold_requests();
    let (found, ()) = tokio::join!(values(&cache, 1000..1500), async {
        eventually("the last key", async || proxy.is_holding("rows|1499")).await;
        proxy.release_requests();
    });
    assert_eq!(found, (1000..1500).map(Some).collect::<Vec<_>>());
    assert_eq!(cache.stats().redis_hits - earlier_hits, 500);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn overlapping_batches_load_each_key_once_in_the_fleet() {
    let fleet = Fleet::start();
    fleet.db.fill(0..300);
    fleet.db.state().latency = ms(30);
    let a = fleet.build_batched(fleet.wall().await.cache("rows"));
    let b = fleet.build_batched(fleet.wall().await.cache("rows"));

    let (from_a, from_b) = tokio::join!(values(&a, 0..200), values(&b, (100..300).rev()));
    assert!(from_a.iter().chain(&from_b).all(Option::is_some));
    assert_eq!(fleet.db.state().queries.concat().len(), 300);
}

#[tokio::test]
async fn the_queue_counts_batches_and_not_their_keys() {
    let fleet = Fleet::memory();
    let short = Origin::new("db").max_queued(10).queue_timeout(HOUR);
    let cache = fleet.build_batched(fleet.wall().await.cache("rows").origin(short));
    let calls = (0..50).map(|n| values(&cache, n * 100..n * 100 + 100));
    let answers = futures_util::future::join_all(calls).await;
    assert_eq!(answers.concat(), [None; 5000]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_run_of_misses_spares_the_reads_and_still_finds_entries() {
    let fleet = Fleet::start();
    fleet.db.fill(0..50);
    let (first, second) = (fleet.member().await, fleet.member().await);
    get(&first, 0).await;
    for id in 1..50 {
        get(&second, id).await;
    }
    assert!(fleet.redis().calls("MGET") < 10);
    assert_eq!(get(&second, 0).await, Some(0));
    assert_eq!((fleet.db.loads_of(0), second.stats().redis_hits), (1, 1));
}
