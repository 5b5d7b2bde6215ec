//! When entries expire, are refreshed, and serve stale.

use tokio::time::Instant;

use seawall::Error;
use testkit::{eventually, in_time};
use tokio::time::sleep;

use crate::fleet::*;

on_every_store![
    reads_do_not_extend_a_life,
    each_value_can_have_its_own_life,
    a_key_in_use_is_refreshed_before_it_expires,
    a_stale_value_answers_at_once_while_one_load_replaces_it,
    an_expired_value_answers_when_its_load_fails,
    an_invalidated_value_is_no_backup,
    the_backup_ends_too,
];

async fn reads_do_not_extend_a_life(fleet: Fleet) {
    let brief = |c: Settings| c.ttl(ms(300));
    let cache = fleet.member_with(brief).await;
    fleet.db.set(1, 1);
    get(&cache, 1).await;
    let loaded = Instant::now();
    fleet.db.state().is_down = true;

    loop {
        let asked = loaded.elapsed();
        match try_get(&cache, 1).await {
            Ok(_) => assert!(asked < ms(300), "served after {asked:?}"),
            Err(_) => break,
        }
        sleep(ms(2)).await;
    }
}

async fn each_value_can_have_its_own_life(fleet: Fleet) {
    let own = |c: Settings| c.ttl_for(|id, _| if *id == 1 { ms(30) } else { HOUR });
    let cache = fleet.member_with(own).await;
    fleet.db.fill([1, 2]);
    cache.get_many([1, 2]).await;
    sleep(ms(40)).await;
    cache.get_many([1, 2]).await;
    assert_eq!((fleet.db.loads_of(1), fleet.db.loads_of(2)), (2, 1));
}

async fn a_key_in_use_is_refreshed_before_it_expires(fleet: Fleet) {
    let cache = fleet.member_with(|c| c.ttl(ms(8000)).jitter(0.0)).await;
    fleet.db.fill([1, 2]);
    // A slow load widens the window to its most, the last half of the life.
    fleet.db.state().latency = ms(1000);
    cache.get_many([1, 2]).await;
    fleet.db.set(1, 10);

    eventually("the new value", async || {
        let entry = cache.get_entry(&1).await.unwrap().unwrap();
        assert!(!entry.is_stale);
        *entry.value == 10
    })
    .await;
    assert_eq!((fleet.db.loads_of(1), fleet.db.loads_of(2)), (2, 1));
    let stats = cache.stats();
    assert_eq!(stats.misses - stats.redis_hits, 2, "a caller had to wait");
}

async fn a_stale_value_answers_at_once_while_one_load_replaces_it(fleet: Fleet) {
    let stale = |c: Settings| c.ttl(ms(30)).stale_while_revalidate(HOUR);
    let cache = fleet.member_with(stale).await;
    fleet.db.set(1, 1);
    get(&cache, 1).await;
    sleep(ms(40)).await;
    fleet.db.set(1, 2);
    fleet.db.pause(1);

    for _ in 0..30 {
        assert_eq!(in_time("a read", get_marked(&cache, 1)).await, (1, true));
        sleep(ms(10)).await;
    }
    fleet.db.until_paused(1).await;
    assert_eq!(fleet.db.queries(), 2);
    fleet.db.resume();
    eventually("the new value", async || get(&cache, 1).await == Some(2)).await;
}

async fn expired_with_the_database_down(fleet: &Fleet, backup: u64) -> Rows {
    let brief = |c: Settings| c.ttl(ms(30)).stale_if_error(ms(backup));
    let cache = fleet.member_with(brief).await;
    fleet.db.set(1, 1);
    get(&cache, 1).await;
    sleep(ms(40)).await;
    fleet.db.state().is_down = true;
    cache
}

async fn an_expired_value_answers_when_its_load_fails(fleet: Fleet) {
    let cache = expired_with_the_database_down(&fleet, 60_000).await;
    let entry = cache.get_entry(&1).await.unwrap().unwrap();
    assert!(entry.is_stale && entry.age >= ms(40), "{entry:?}");
    assert_eq!(cache.stats().stale_answers, 1);

    fleet.db.state().is_down = false;
    assert_eq!(get_marked(&cache, 1).await, (1, false));
}

async fn an_invalidated_value_is_no_backup(fleet: Fleet) {
    let cache = expired_with_the_database_down(&fleet, 60_000).await;
    cache.clear().await.unwrap();
    assert!(matches!(try_get(&cache, 1).await, Err(Error::Load(_))));
}

async fn the_backup_ends_too(fleet: Fleet) {
    let cache = expired_with_the_database_down(&fleet, 5).await;
    assert!(matches!(try_get(&cache, 1).await, Err(Error::Load(_))));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_new_process_finds_the_backup_in_redis() {
    let fleet = Fleet::start();
    let _first = expired_with_the_database_down(&fleet, 60_000).await;
    let second = fleet.member_with(|c| c.stale_if_error(HOUR)).await;
    assert_eq!(get_marked(&second, 1).await, (1, true));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_copy_taken_from_redis_expires_with_the_original() {
    let fleet = Fleet::start();
    let first = fleet.member_with(|c| c.ttl(ms(4000))).await;
    let second = fleet.member().await;
    fleet.db.set(1, 1);
    get(&first, 1).await;
    get(&second, 1).await;
    sleep(ms(4000)).await;
    assert_eq!(second.stats().loads, 0);
    get(&second, 1).await;
    assert_eq!(second.stats().loads, 1);
}

/// The seconds that Redis keeps each of 200 entries, in order.
async fn lives(set: impl FnOnce(Settings) -> Settings) -> Vec<i64> {
    let fleet = Fleet::start();
    let cache = fleet.member_with(set).await;
    fleet.db.fill(0..200);
    cache.get_many(0..200).await;
    let mut ttls = redis::pipe();
    for key in fleet.keys_of("entry") {
        ttls.cmd("TTL").arg(key);
    }
    let mut lives: Vec<i64> = ttls.query(&mut fleet.redis().connection()).unwrap();
    lives.sort();
    assert_eq!(lives.len(), 200);
    lives
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn jitter_spreads_the_lives() {
    let spans = |lives: Vec<i64>, from: i64, to: i64| {
        let quarter = (to - from) / 4;
        assert!((from - 30..from + quarter).contains(&lives[0]), "{lives:?}");
        assert!((to - quarter..=to).contains(&lives[199]), "{lives:?}");
    };
    spans(lives(|c| c.ttl(HOUR)).await, 3240, 3600);
    spans(
        lives(|c| c.ttl(HOUR).jitter(HOUR..HOUR * 2)).await,
        7200,
        10_800,
    );

    let own = lives(|c| c.ttl_for(|_, _| HOUR).jitter(HOUR..HOUR * 2)).await;
    assert!(own[199] <= 3600, "{own:?}");
    assert!(lives(Settings::never_expire).await[0] > 364 * 24 * 3600);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_key_in_use_is_refreshed_without_a_local_tier_too() {
    let fleet = Fleet::start();
    let uncached = |c: Settings| c.ttl(ms(8000)).jitter(0.0).local_capacity(0);
    let cache = fleet.member_with(uncached).await;
    fleet.db.fill([1]);
    fleet.db.state().latency = ms(1000);
    get(&cache, 1).await;
    fleet.db.pause(1);

    // A read that had to load would wait for the paused database.
    eventually("a refresh", async || {
        get(&cache, 1).await;
        fleet.db.queries() == 2
    })
    .await;
    assert_eq!(cache.stats().failed_queries, 0);
}
