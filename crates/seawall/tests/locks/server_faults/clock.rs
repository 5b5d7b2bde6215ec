//! The server's wall clock is stepped while it runs.

use seawall::Guard;
use testkit::{Clock, Redis, eventually, in_time};
use tokio::time::sleep;

use crate::fixture::{Fixture, SHORT_LEASE};
use crate::layouts::with_layout;

/// Longer than any lease here.
const HOUR: i64 = 3600;

#[derive(PartialEq)]
enum Tokens {
    Rise,
    Fall,
}

/// A guard whose client is as good as dead from now on.
async fn abandon(fixture: &Fixture) -> Guard {
    let (proxied_fixture, proxy) = fixture.behind_proxy();
    let guard = fixture
        .lock(&proxied_fixture.short_lease_client().await)
        .await;
    drop(proxy);
    guard
}

async fn ahead_makes_an_overlap(clock: &Clock, url: &str) {
    let fixture = Fixture::new(url, "not renewed");
    let rival = fixture.client().await;
    let old = fixture.lock(&fixture.client().await).await;
    clock.set_off_by(HOUR);
    let new = fixture.lock(&rival).await;
    assert!(old.is_valid() && new.is_valid() && new.token() > old.token());

    // A renewal that comes before the rival may mend the lease, so it can take another step.
    let (fixture, mut offset) = (Fixture::new(url, "renewed"), HOUR);
    let old = fixture.lock(&fixture.short_lease_client().await).await;
    eventually("the rival gets in", async || {
        offset += HOUR;
        clock.set_off_by(offset);
        !fixture.is_busy(&rival).await
    })
    .await;
    in_time("the next renewal", old.lost()).await;
}

async fn back_makes_the_dead_linger(clock: &Clock, url: &str, tokens: Tokens) {
    let [live, dead] = ["live", "dead"].map(|name| Fixture::new(url, name));
    let (holder, rival) = (live.short_lease_client().await, live.client().await);
    let old = live.lock(&holder).await;
    let _abandoned = abandon(&dead).await;
    clock.set_off_by(-HOUR);
    sleep(SHORT_LEASE * 5 / 4).await;
    assert!(live.is_busy(&rival).await && dead.is_busy(&rival).await);

    let token = old.token();
    old.unlock().await.unwrap();
    assert_eq!(
        live.lock(&rival).await.token() > token,
        tokens == Tokens::Rise
    );
    clock.set_off_by(0);
    assert!(!dead.is_busy(&rival).await, "the hour is over");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and faketime"]
async fn redis() {
    let clock = Clock::off_by(0);
    let redis = Redis::start_on(&clock);
    back_makes_the_dead_linger(&clock, &redis.url(), Tokens::Rise).await;
    ahead_makes_an_overlap(&clock, &redis.url()).await;
}

async fn layout(layout: &str) {
    let clock = Clock::off_by(0);
    let redis = Redis::start_on(&clock);
    let url = with_layout(redis.url(), layout);
    back_makes_the_dead_linger(&clock, &url, Tokens::Fall).await;
    ahead_makes_an_overlap(&clock, &url).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and faketime"]
async fn redissons_layout() {
    layout("redisson").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and faketime"]
async fn the_plain_layout() {
    layout("plain").await;
}

#[cfg(feature = "postgres")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and faketime"]
async fn postgres() {
    let clock = Clock::off_by(0);
    let postgres = testkit::Postgres::start_on(&clock);
    back_makes_the_dead_linger(&clock, &postgres.url(), Tokens::Rise).await;
    ahead_makes_an_overlap(&clock, &postgres.url()).await;
}

#[cfg(feature = "zookeeper")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper and faketime"]
async fn zookeeper_keeps_every_promise() {
    use std::time::SystemTime;

    let clock = Clock::off_by(0);
    let zookeeper = testkit::ZooKeeper::start_on(&clock);
    let [live, dead] = ["live", "dead"].map(|name| Fixture::new(zookeeper.url(), name));
    let (rival, holder) = (live.client().await, live.short_lease_client().await);
    for offset in [HOUR, -HOUR] {
        let old = live.lock(&holder).await;
        let abandoned = abandon(&dead).await;
        clock.set_off_by(offset);
        let next = dead.lock(&rival).await;
        assert!(!abandoned.is_valid() && next.token() > abandoned.token());
        assert!(live.is_busy(&rival).await);

        let since = rival.inspect("dead").await.unwrap().holders[0].since;
        let error = since.unwrap().duration_since(SystemTime::now());
        let is_ahead = error.is_ok();
        let error = error.unwrap_or_else(|behind| behind.duration());
        assert!(
            is_ahead == (offset > 0) && error > crate::fixture::LONG_LEASE,
            "the step had no effect"
        );
        old.unlock().await.unwrap();
        next.unlock().await.unwrap();
    }
}
