//! C7: a value is invalidated along with whatever its loader read through a cache.

use std::time::SystemTime;

use futures_util::future::try_join_all;
use seawall::{Error, Seawall};
use testkit::eventually;
use tokio::time::sleep;

use crate::fleet::*;

on_every_store![
    a_key_a_tag_and_a_clear_reach_all_that_was_built_from_them,
    an_absence_is_a_dependency_too,
    a_load_that_read_the_old_value_is_not_kept,
    a_value_built_from_a_fallback_or_an_error_is_not_cached,
    a_value_ends_with_the_deadline_of_what_it_read,
    a_value_with_very_many_dependencies_depends_on_the_whole_cache,
    a_value_that_read_another_seawall_is_not_cached,
    one_call_invalidates_several_caches,
    tags_of_the_key_leave_other_absences_alone,
];

on_shared_stores![a_dependency_holds_in_every_process_and_for_later_ones];

/// A cache of the same values as `inner`.
fn above(settings: Settings, inner: &Rows) -> Rows {
    let load = async |inner: Rows, id| try_get(&inner, id).await;
    settings.build_with(inner.clone(), load).unwrap()
}

struct Shop {
    brands: Rows,
    pages: Rows,
}

impl Shop {
    fn open(fleet: &Fleet, wall: &Seawall, local_capacity: usize) -> Self {
        let settings = |name| wall.cache(name).local_capacity(local_capacity);
        let brands = fleet.build(settings("brands").tags(|id, _| [format!("owner-{id}")]));
        let products = above(settings("products"), &brands);
        let pages = above(settings("pages"), &products);
        Self { brands, pages }
    }
}

async fn a_key_a_tag_and_a_clear_reach_all_that_was_built_from_them(fleet: Fleet) {
    let wall = fleet.wall().await;
    let Shop { brands, pages } = Shop::open(&fleet, &wall, 1 << 20);
    fleet.db.fill([1, 2]);
    for way in 0..4 {
        hold(&pages, 1).await;
        hold(&pages, 2).await;
        let loads = pages.stats().loads;
        fleet.db.set(1, 10 + way);
        match way {
            0 => brands.invalidate(&1).await.unwrap(),
            1 => brands.invalidate_tag("owner-1").await.unwrap(),
            2 => wall.invalidate_tag("owner-1").await.unwrap(),
            _ => brands.clear().await.unwrap(),
        }
        assert_eq!(
            (get(&pages, 1).await, get(&pages, 2).await),
            (Some(10 + way), Some(2))
        );
        assert_eq!(pages.stats().loads - loads, if way == 3 { 2 } else { 1 });
    }
}

async fn a_dependency_holds_in_every_process_and_for_later_ones(fleet: Fleet) {
    let open = async |capacity| Shop::open(&fleet, &fleet.wall().await, capacity);
    let (first, second) = (open(1 << 20).await, open(1 << 20).await);
    fleet.db.fill([1, 2]);
    for shop in [&first, &second] {
        hold(&shop.pages, 1).await;
        hold(&shop.pages, 2).await;
    }
    assert_eq!(second.pages.stats().loads, 0);

    let writer = fleet.wall().await.invalidator("brands").unwrap();
    for (value, reader) in (10..).zip([second, first, open(0).await, open(1 << 20).await]) {
        fleet.db.set(1, value);
        writer.invalidate(&1).await.unwrap();
        assert_eq!(
            (get(&reader.pages, 1).await, get(&reader.pages, 2).await),
            (Some(value), Some(2))
        );
    }
    assert_eq!(fleet.db.loads_of(2), 1);
}

async fn an_absence_is_a_dependency_too(fleet: Fleet) {
    let Shop { brands, pages } = Shop::open(&fleet, &fleet.wall().await, 1 << 20);
    hold(&pages, 1).await;
    fleet.db.set(1, 1);
    brands.invalidate(&1).await.unwrap();
    assert_eq!(get(&pages, 1).await, Some(1));
}

async fn a_load_that_read_the_old_value_is_not_kept(fleet: Fleet) {
    let wall = fleet.wall().await;
    let inner = fleet.build(wall.cache("inner"));
    let outer = wall.cache("outer").build_with(
        (inner.clone(), fleet.db.clone()),
        async |(inner, db), id| {
            let value = try_get(&inner, id).await;
            let _ = db.find(0).await;
            value
        },
    );
    let outer = outer.unwrap();
    fleet.db.set(1, 1);
    hold(&inner, 1).await;
    fleet.db.pause(1);
    let earlier = spawn_get(&outer, 1);
    fleet.db.until_paused(1).await;

    fleet.db.set(1, 2);
    inner.invalidate(&1).await.unwrap();
    let later = spawn_get(&outer, 1);
    until_misses(&outer, 2).await;
    fleet.db.resume();
    answer(earlier).await;
    assert_eq!(
        (answer(later).await, get(&outer, 1).await),
        (Some(2), Some(2))
    );
}

async fn a_value_built_from_a_fallback_or_an_error_is_not_cached(fleet: Fleet) {
    let wall = fleet.wall().await;
    let prices = fleet.build(wall.cache("prices").fallback(|&id| (id == 1).then_some(0)));
    let load =
        async |prices: Rows, id| Ok::<_, Error>(try_get(&prices, id).await.unwrap_or(Some(0)));
    let pages = wall.cache("pages").build_with(prices, load).unwrap();
    fleet.db.fill([1, 2]);
    for id in [1, 2] {
        fleet.db.state().is_down = true;
        assert_eq!(get_marked(&pages, id).await, (0, true));
        fleet.db.state().is_down = false;
        assert_eq!(get_marked(&pages, id).await, (id, false));
    }
}

async fn a_value_ends_with_the_deadline_of_what_it_read(fleet: Fleet) {
    let wall = fleet.wall().await;
    let tokens = fleet.build(
        wall.cache("tokens")
            .expires_at(|_, _| SystemTime::now() + ms(100)),
    );
    let outer = above(
        wall.cache("outer").stale_if_error(HOUR),
        &above(wall.cache("middle"), &tokens),
    );
    fleet.db.set(1, 1);
    get(&outer, 1).await;
    fleet.db.state().is_down = true;
    sleep(ms(110)).await;
    assert!(try_get(&outer, 1).await.is_err());
}

async fn a_value_with_very_many_dependencies_depends_on_the_whole_cache(fleet: Fleet) {
    let wall = fleet.wall().await;
    let rows = fleet.build_batched(wall.cache("rows"));
    let sums = wall
        .cache("sums")
        .build_with(rows.clone(), async |rows, count: u64| {
            let values = rows.get_many(0..count).await.into_iter();
            values
                .map(|value| Ok(value?.map_or(0, |value| *value)))
                .sum::<Result<u64, Error>>()
                .map(Some)
        });
    let sums = sums.unwrap();
    hold(&sums, 1500).await;
    fleet.db.set(1499, 7);
    rows.invalidate(&1499).await.unwrap();
    assert_eq!(get(&sums, 1500).await, Some(7));
    hold(&sums, 1500).await;
}

async fn a_value_that_read_another_seawall_is_not_cached(fleet: Fleet) {
    let inner = fleet.build(Fleet::memory().wall().await.cache("inner"));
    let wall = fleet.wall().await;
    let outer = above(wall.cache("outer"), &above(wall.cache("middle"), &inner));
    let refusal = wall
        .invalidation()
        .key(&inner, &1)
        .send()
        .await
        .unwrap_err();
    assert!(
        refusal.to_string().contains("another `Seawall`"),
        "{refusal}"
    );
    for value in 0..3 {
        fleet.db.set(1, value);
        inner.invalidate(&1).await.unwrap();
        assert_eq!(get_marked(&outer, 1).await, (value, false));
    }
}

async fn one_call_invalidates_several_caches(fleet: Fleet) {
    let wall = fleet.wall().await;
    let caches = ["a", "b", "c", "d", "e"]
        .map(|name| fleet.build(wall.cache(name).key_tags(move |_| [name])));
    for cache in &caches {
        hold(cache, 1).await;
    }
    fleet.db.set(1, 1);
    let [a, b, c, ..] = &caches;
    wall.invalidation()
        .key(a, &1)
        .tag(b, "b")
        .clear(c)
        .tag_everywhere("d")
        .send()
        .await
        .unwrap();

    let values = try_join_all(caches.iter().map(|cache| try_get(cache, 1)))
        .await
        .unwrap();
    assert_eq!(values, [Some(1), Some(1), Some(1), Some(1), None]);
    assert_eq!(wall.snapshot().writer.invalidations, 1);
}

async fn tags_of_the_key_leave_other_absences_alone(fleet: Fleet) {
    let cache = fleet
        .member_with(|c| c.key_tags(|id| [format!("tenant-{id}")]))
        .await;
    hold(&cache, 1).await;
    hold(&cache, 2).await;
    fleet.db.fill([1, 2]);
    cache.invalidate_tag("tenant-1").await.unwrap();
    assert_eq!(
        (get(&cache, 1).await, get(&cache, 2).await),
        (Some(1), None)
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn values_outlast_more_unrelated_invalidations_than_the_log_remembers() {
    let fleet = Fleet::start();
    let first = Shop::open(&fleet, &fleet.wall().await, 1 << 20);
    fleet.db.fill(0..20);
    first.pages.get_many(0..20).await;

    let others: Vec<u64> = (1000..71_000).collect();
    first.brands.invalidate_many(&others).await.unwrap();
    fleet.db.set(0, 7);
    first.brands.invalidate(&0).await.unwrap();

    let later = Shop::open(&fleet, &fleet.wall().await, 0);
    for shop in [later, first] {
        let loads = shop.pages.stats().loads;
        assert!(shop.pages.get_many(1..20).await.iter().all(Result::is_ok));
        assert_eq!(shop.pages.stats().loads, loads);
        assert_eq!(get(&shop.pages, 0).await, Some(7));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn losing_the_watched_tags_makes_dependents_misses() {
    let fleet = Fleet::start();
    let shop = Shop::open(&fleet, &fleet.wall().await, 0);
    fleet.db.set(1, 1);
    get(&shop.pages, 1).await;
    let watched = fleet
        .keys_of("log")
        .into_iter()
        .find(|key| key.ends_with("watched"))
        .unwrap();
    fleet.redis().run(&["DEL", &watched]);

    fleet.db.set(1, 2);
    shop.brands.invalidate(&1).await.unwrap();
    assert_eq!(get(&shop.pages, 1).await, Some(2));
    eventually("a hit", async || {
        get(&shop.pages, 1).await.is_some() && shop.pages.stats().redis_hits > 0
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_tag_of_all_caches_is_repeated_after_the_replica_lag() {
    let fleet = Fleet::simulated();
    let wall = fleet.wall().await;
    let cache = fleet.build(
        wall.cache("rows")
            .key_tags(|_| ["all"])
            .replica_lag(ms(2000)),
    );
    wall.invalidate_tag("all").await.unwrap();
    hold(&cache, 1).await;
    fleet.db.set(1, 1);
    sleep(ms(2100)).await;
    assert_eq!(get(&cache, 1).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_deferred_tag_of_all_caches_outlasts_an_overflow() {
    let fleet = Fleet::simulated();
    let (wall, cache) = (
        fleet.wall().await,
        fleet.member_with(|c| c.key_tags(|_| ["all"])).await,
    );
    hold(&cache, 1).await;
    fleet.simulation().start_outage();
    fleet.db.set(1, 1);
    wall.invalidate_tag("all").await.unwrap_err();
    let long_keys = vec!["k".repeat(16_000); 4300];
    wall.invalidator("others")
        .unwrap()
        .invalidate_many(&long_keys)
        .await
        .unwrap_err();

    fleet.simulation().end_outage();
    wall.flush().await.unwrap();
    assert_eq!(get(&cache, 1).await, Some(1));
}
