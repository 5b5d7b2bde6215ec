//! C5: absence is cached briefly, and crowds nothing out.

use testkit::eventually;
use tokio::time::sleep;

use crate::fleet::*;

on_every_store![
    an_absence_is_cached_until_its_own_ttl_ends,
    an_absence_is_never_served_stale,
    an_error_is_never_cached,
    a_zero_ttl_turns_it_off,
];

async fn an_absence_is_cached_until_its_own_ttl_ends(fleet: Fleet) {
    let wall = fleet.wall().await;
    let long = fleet.build(wall.cache("long"));
    let short = fleet.build(wall.cache("short").absent_ttl(ms(50)));
    assert_eq!((get(&long, 1).await, get(&short, 1).await), (None, None));

    fleet.db.set(1, 1);
    eventually("the row", async || get(&short, 1).await == Some(1)).await;
    assert_eq!(get(&long, 1).await, None);
}

async fn an_absence_is_never_served_stale(fleet: Fleet) {
    let lenient = |c: Settings| c.stale_if_error(HOUR).stale_while_revalidate(HOUR);
    let cache = fleet.member_with(|c| lenient(c).absent_ttl(ms(20))).await;
    assert_eq!(get(&cache, 1).await, None);
    sleep(ms(30)).await;
    fleet.db.state().is_down = true;
    assert!(try_get(&cache, 1).await.is_err());
}

async fn an_error_is_never_cached(fleet: Fleet) {
    let cache = fleet.member().await;
    fleet.db.set(1, 1);
    fleet.db.state().is_down = true;
    assert!(try_get(&cache, 1).await.is_err());
    fleet.db.state().is_down = false;
    assert_eq!(get(&cache, 1).await, Some(1));
}

async fn a_zero_ttl_turns_it_off(fleet: Fleet) {
    let cache = fleet.member_with(|c| c.absent_ttl(ms(0))).await;
    assert_eq!(get(&cache, 1).await, None);
    fleet.db.set(1, 1);
    assert_eq!(get(&cache, 1).await, Some(1));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_fleet_shares_an_absence() {
    let fleet = Fleet::start();
    for _ in 0..3 {
        assert_eq!(get(&fleet.member().await, 1).await, None);
    }
    assert_eq!(fleet.db.queries(), 1);
}

#[tokio::test]
async fn a_flood_of_absences_evicts_no_value() {
    let fleet = Fleet::memory();
    let cache = fleet.member_with(|c| c.local_capacity(64 * 1024)).await;
    fleet.db.fill(0..300);
    cache.get_many(0..300).await;
    cache.get_many(1000..6000).await;

    let queries = fleet.db.queries();
    cache.get_many(0..300).await;
    assert_eq!(fleet.db.queries(), queries);
    assert!(cache.stats().local_bytes <= 64 * 1024);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_flood_of_absences_takes_a_bounded_part_of_redis() {
    let fleet = Fleet::start();
    let settings = fleet.wall().await.cache::<String, u64>("rows");
    let nothing = async |_| Ok::<_, crate::database::Down>([]);
    let cache = settings.absent_ttl(HOUR).build_batched(nothing).unwrap();

    let answers = cache.get_many((0..1500).map(|n| format!("{n:8000}"))).await;
    assert!(answers.iter().all(|answer| matches!(answer, Ok(None))));
    let stored = fleet.keys_of("entry").len();
    assert!((1..530).contains(&stored), "{stored} keys of 8 kB");
    assert_eq!(fleet.keys_of("lease"), [""; 0]);
}
