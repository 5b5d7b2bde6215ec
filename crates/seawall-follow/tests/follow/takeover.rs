//! Several followers, and what happens when one or all of them stop.

use seawall::AlarmKind;
use seawall_follow::Follower;
use testkit::{eventually, in_time};

use crate::fixture::{self, Fixture, by_id, logical_postgres, play_follower};

/// Waits until two followers have a checkpoint: the leader, and a standby that could take over.
async fn standby_is_ready(fixture: &Fixture) {
    eventually("a standby is ready", async || {
        let reports = fixture.wall.followers().await.unwrap();
        let ready = reports
            .iter()
            .filter(|r| r.age_millis < 1000 && !r.state["checkpoint"].is_null());
        ready.count() == 2
    })
    .await;
}

async fn change_is_followed(fixture: &Fixture, price: i64) {
    fixture
        .write(&format!("UPDATE products SET price = {price} WHERE id = 1"))
        .await;
    assert_eq!(fixture.price(1).await, Some(price));
    assert!(!fixture.was_cleared().await, "at the price {price}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgresql"]
async fn a_leader_that_is_paused_or_killed_loses_no_change_and_causes_no_clear() {
    play_follower().await;
    let postgres = logical_postgres();
    let fixture = Fixture::new(&postgres.url()).await;
    let mut leader = fixture
        .spawn_follower(&fixture.redis.url(), &fixture.url)
        .await;
    fixture.warm().await;
    let _standby = fixture.follow([by_id()]).await;
    standby_is_ready(&fixture).await;

    leader.freeze();
    change_is_followed(&fixture, 11).await;
    leader.thaw();
    change_is_followed(&fixture, 12).await;
    standby_is_ready(&fixture).await;
    leader.kill();
    change_is_followed(&fixture, 13).await;
    let reports = async || fixture.wall.followers().await.unwrap();
    eventually("the dead follower is forgotten", async || {
        reports().await.len() == 1
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgresql"]
async fn many_followers_take_two_slots_and_can_be_shut_down_in_turn_without_a_clear() {
    let postgres = logical_postgres();
    let fixture = Fixture::new(&postgres.url()).await;
    let mut followers = vec![fixture.follow([by_id()]).await];
    fixture.warm().await;
    for _ in 0..3 {
        followers.push(fixture.follow([by_id()]).await);
    }
    standby_is_ready(&fixture).await;
    let slots = "SELECT count(*) FROM pg_replication_slots";
    eventually("only two read the log", async || {
        fixture.number(slots).await == 2
    })
    .await;

    let _last = followers.pop();
    for (follower, price) in followers.into_iter().zip(11..) {
        follower.shutdown().await.unwrap();
        change_is_followed(&fixture, price).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and mariadb-server"]
async fn what_was_only_deferred_is_sent_by_the_next_follower() {
    play_follower().await;
    let server = fixture::mariadb();
    let fixture = Fixture::new(&server.url()).await;
    let set_rights = |rights: &[&str]| {
        fixture
            .redis
            .run(&[&["ACL", "SETUSER", "follower"], rights].concat())
    };
    set_rights(&["on", ">secret", "+@all", "&*", "~*"]);
    let redis_url = fixture.redis.url().replace("://", "://follower:secret@");
    let mut follower = fixture.spawn_follower(&redis_url, &fixture.url).await;
    fixture.warm().await;

    // Its invalidations are refused and so deferred, while a wrong checkpoint would still arrive.
    set_rights(&["resetkeys", "~*followers*"]);
    fixture
        .run("UPDATE products SET price = 11 WHERE id = 1")
        .await;
    let lag = async || fixture.wall.followers().await.unwrap()[0].lag_millis;
    eventually("the follower reports that it is behind", async || {
        lag().await > 2000
    })
    .await;
    follower.kill();
    assert_eq!(fixture.price(1).await, Some(10));

    let _next = fixture.follow([by_id()]).await;
    assert_eq!(fixture.price(1).await, Some(11));
    assert!(!fixture.was_cleared().await);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgresql"]
async fn a_follower_outlasts_an_outage_of_redis_and_holds_no_log_meanwhile() {
    let postgres = logical_postgres();
    let fixture = Fixture::new(&postgres.url()).await;
    let proxy = fixture.redis.proxy();
    let wall = seawall::Seawall::connect(&fixture.redis.url_via(&proxy))
        .await
        .unwrap();
    let follower = Follower::builder(&wall, &fixture.url)
        .rule(by_id())
        .start()
        .await
        .unwrap();
    follower.caught_up().await.unwrap();
    fixture.warm().await;

    proxy.refuse();
    fixture
        .run("UPDATE products SET price = 11 WHERE id = 1")
        .await;
    crate::postgres::log_is_read(&postgres).await;
    proxy.heal();
    follower.caught_up().await.unwrap();
    assert_eq!(fixture.price(1).await, Some(11));
    assert!(!fixture.was_cleared().await);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_follower_that_has_died_rings_an_alarm_in_the_processes_that_cache() {
    let (fixture, _directory) = Fixture::sqlite().await;
    let mut alarms = fixture.wall.alarms();
    drop(fixture.follow([by_id()]).await);
    let alarm = in_time("the alarm", async {
        loop {
            match alarms.recv().await.unwrap() {
                alarm if alarm.kind == AlarmKind::FollowerSilent => break alarm,
                _ => {}
            }
        }
    });
    assert!(alarm.await.subject.ends_with("shop.db"));

    let _next = fixture.follow([by_id()]).await;
    eventually("nothing is alarming", async || {
        let followers = fixture.wall.fleet().await.unwrap().followers;
        matches!(&followers[..], [one] if one.is_leader && !one.is_alarming())
    })
    .await;
}
