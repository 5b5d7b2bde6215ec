//! Filling a cache ahead of a peak.

use seawall::Origin;
use tokio::time::{Instant, sleep};

use crate::database::Down;
use crate::fleet::*;

on_every_store![
    it_loads_what_is_missing_and_reports_progress,
    it_keeps_to_its_rate,
    a_longer_ttl_replaces_entries_that_would_expire,
    it_does_not_undo_an_invalidation,
    it_counts_failures,
    it_isolates_a_bad_key_under_a_rate_limit,
    the_halves_of_its_batches_keep_to_half_the_budget,
];

async fn it_loads_what_is_missing_and_reports_progress(fleet: Fleet) {
    let cache = fleet.member().await;
    fleet.db.fill(0..90);
    cache.get_many(0..10).await;

    let mut reports = Vec::new();
    let warming = cache.warm(0..100);
    let warmed = warming.progress(|w| reports.push(w.found + w.absent)).await;
    assert_eq!((warmed.found, warmed.absent, warmed.failed), (90, 10, 0));
    assert!(reports.len() > 1 && reports.is_sorted() && reports.ends_with(&[100]));
    cache.get_many(0..100).await;
    assert_eq!(fleet.db.queries(), 100);
}

async fn it_keeps_to_its_rate(fleet: Fleet) {
    let cache = fleet.build_batched(fleet.wall().await.cache("rows"));
    let began = Instant::now();
    assert_eq!(cache.warm(0..400).rate(1000).await.absent, 400);
    assert!(began.elapsed() >= ms(300));
    assert_eq!(fleet.db.queries(), 4);
}

async fn a_longer_ttl_replaces_entries_that_would_expire(fleet: Fleet) {
    let cache = fleet.member_with(|c| c.ttl(ms(100))).await;
    fleet.db.fill([1]);
    get(&cache, 1).await;
    assert_eq!(cache.warm([1]).ttl(HOUR).await.found, 1);
    sleep(ms(120)).await;
    assert_eq!(get_marked(&cache, 1).await, (1, false));
    assert_eq!(fleet.db.queries(), 2);
}

async fn it_does_not_undo_an_invalidation(fleet: Fleet) {
    let cache = fleet.member().await;
    fleet.db.set(1, 1);
    fleet.db.pause(1);
    tokio::join!(cache.warm([1]).into_future(), async {
        fleet.db.until_paused(1).await;
        fleet.db.set(1, 2);
        cache.invalidate(&1).await.unwrap();
        fleet.db.resume();
    });
    assert_eq!(get(&cache, 1).await, Some(2));
}

async fn it_counts_failures(fleet: Fleet) {
    let cache = fleet.member().await;
    fleet.db.state().is_down = true;
    let warmed = cache.warm(0..50).await;
    assert_eq!((warmed.found, warmed.absent, warmed.failed), (0, 0, 50));
    assert!(warmed.last_error.is_some());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_process_warms_the_fleet() {
    let fleet = Fleet::start();
    fleet.db.fill(0..50);
    let warmer = fleet.member_with(|c| c.local_capacity(0)).await;
    warmer.warm(0..50).await;
    fleet.member().await.get_many(0..50).await;
    assert_eq!(fleet.db.queries(), 50);
}

async fn the_halves_of_its_batches_keep_to_half_the_budget(fleet: Fleet) {
    let settings = fleet.wall().await.cache("rows");
    let settings = settings.origin(Origin::new("db").max_concurrent(2));
    let cache = settings.build_batched_with(fleet.db.clone(), async |db, ids: Vec<u64>| {
        let has_bad_key = ids.iter().any(|id| id % 100 == 7);
        let rows = db.find_all(ids).await?;
        if has_bad_key { Err(Down) } else { Ok(rows) }
    });
    let cache: Rows = cache.unwrap();
    fleet.db.state().latency = ms(10);

    let later = async {
        sleep(ms(5)).await;
        cache.warm(200..400).await
    };
    let (first, second) = tokio::join!(cache.warm(0..200).into_future(), later);
    assert_eq!((first.failed, second.failed), (2, 2));
    assert_eq!(fleet.db.state().peak, 1);
}

async fn it_isolates_a_bad_key_under_a_rate_limit(fleet: Fleet) {
    let settings = fleet.wall().await.cache("rows");
    let settings = settings.origin(Origin::new("db").rate_limit(5));
    let cache = settings.build_batched(async |ids: Vec<u64>| match ids.contains(&0) {
        true => Err(Down),
        false => Ok([]),
    });
    let cache: Rows = cache.unwrap();
    let warmed = testkit::in_time("the warming", cache.warm(0..4).into_future()).await;
    assert_eq!((warmed.absent, warmed.failed), (3, 1));
}
