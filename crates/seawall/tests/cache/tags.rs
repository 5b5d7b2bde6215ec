//! C2 for tags.

use seawall::Error;
use testkit::eventually;

use crate::coherence::begin_old_load;
use crate::fleet::*;

on_every_store![
    a_tag_invalidates_its_values_and_no_others,
    a_load_from_before_the_tags_invalidation_is_not_kept,
    a_tag_invalidates_absences,
    too_many_tags_are_an_error,
];

fn by_parity(settings: Settings) -> Settings {
    settings.tags(|id, _| [if id % 2 == 0 { "even" } else { "odd" }])
}

async fn a_tag_invalidates_its_values_and_no_others(fleet: Fleet) {
    let cache = fleet.member_with(by_parity).await;
    fleet.db.fill(0..4);
    cache.get_many(0..4).await;
    (0..4).for_each(|id| fleet.db.set(id, 9));

    cache.invalidate_tag("odd").await.unwrap();
    for (id, value) in (0..).zip([0, 9, 2, 9]) {
        assert_eq!(get(&cache, id).await, Some(value));
    }
}

async fn a_load_from_before_the_tags_invalidation_is_not_kept(fleet: Fleet) {
    let cache = fleet.member_with(by_parity).await;
    let earlier = begin_old_load(&fleet, &cache).await;
    cache.invalidate_tag("odd").await.unwrap();

    let later = spawn_get(&cache, 1);
    until_misses(&cache, 2).await;
    fleet.db.resume();
    earlier.await;
    assert_eq!(answer(later).await, Some(2));
    assert_eq!(get(&cache, 1).await, Some(2));
}

async fn a_tag_invalidates_absences(fleet: Fleet) {
    let cache = fleet.member_with(by_parity).await;
    hold(&cache, 1).await;
    fleet.db.set(1, 1);
    cache.invalidate_tag("odd").await.unwrap();
    assert_eq!(get(&cache, 1).await, Some(1));
}

async fn too_many_tags_are_an_error(fleet: Fleet) {
    let tags = |count: &u64, _: &u64| (0..*count).map(|tag| tag.to_string());
    let cache = fleet.member_with(|c| c.tags(tags)).await;
    fleet.db.fill([4096, 4097]);
    assert_eq!(get(&cache, 4096).await, Some(4096));
    let outcome = try_get(&cache, 4097).await;
    assert!(matches!(outcome, Err(Error::BadValue(_))));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_background_refresh_does_not_undo_a_tags_invalidation() {
    let fleet = Fleet::start();
    let stale = |c: Settings| by_parity(c).ttl(ms(100)).stale_while_revalidate(HOUR);
    let (a, b) = (fleet.member_with(stale).await, fleet.member().await);
    fleet.db.set(1, 1);
    get(&a, 1).await;
    fleet.db.pause(1);
    eventually("a refresh", async || {
        get(&a, 1).await;
        fleet.db.queries() == 2
    })
    .await;

    fleet.db.set(1, 2);
    b.invalidate_tag("odd").await.unwrap();
    fleet.db.resume();
    assert_eq!(get(&b, 1).await, Some(2));
    assert_eq!(get(&a, 1).await, Some(2));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_tag_touches_no_entry_and_holds_for_later_processes() {
    let fleet = Fleet::start();
    let first = fleet.member_with(by_parity).await;
    fleet.db.fill(0..100);
    first.get_many(0..100).await;
    (0..100).for_each(|id| fleet.db.set(id, 1000));
    first.invalidate_tag("odd").await.unwrap();
    assert_eq!(fleet.keys_of("entry").len(), 100);

    for (capacity, id) in [(1 << 20, 0), (0, 2)] {
        let later = |c: Settings| by_parity(c).local_capacity(capacity);
        let later = fleet.member_with(later).await;
        assert_eq!(get(&later, id).await, Some(id));
        assert_eq!(get(&later, id + 1).await, Some(1000));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_tag_that_redis_has_forgotten_still_holds() {
    let fleet = Fleet::start();
    let uncached = |c: Settings| by_parity(c).local_capacity(0);
    let cache = fleet.member_with(uncached).await;
    fleet.db.set(1, 1);
    get(&cache, 1).await;
    fleet.db.set(1, 2);
    cache.invalidate_tag("odd").await.unwrap();

    let others: Vec<_> = (0..33_000).map(|tag| tag.to_string()).collect();
    let sends = others.iter().map(|tag| cache.invalidate_tag(tag));
    futures_util::future::try_join_all(sends).await.unwrap();
    let log = fleet.keys_of("log");
    let tags = log.iter().find(|key| key.ends_with("tags")).unwrap();
    assert_eq!(fleet.redis().query::<u64>(&["ZCARD", tags]), 32_769);
    assert_eq!(get(&cache, 1).await, Some(2));
}
