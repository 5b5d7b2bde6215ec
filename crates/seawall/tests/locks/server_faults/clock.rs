//! The server's wall clock is stepped while it runs.

use seawall::Guard;
use testkit::{Clock, Redis, eventually, in_time};
use tokio::time::sleep;

use crate::layouts::with_layout;
use crate::site::{SHORT_LEASE, Site};

/// Longer than any lease here.
const HOUR: i64 = 3600;

#[derive(PartialEq)]
enum Tokens {
    Rise,
    Fall,
}

/// A guard whose client is as good as dead from now on.
async fn abandon(site: &Site) -> Guard {
    let (far_site, proxy) = site.behind_proxy();
    let guard = site.lock(&far_site.short_lease_client().await).await;
    drop(proxy);
    guard
}

async fn ahead_makes_an_overlap(clock: &Clock, url: &str) {
    let site = Site::new(url, "not renewed");
    let rival = site.client().await;
    let old = site.lock(&site.client().await).await;
    clock.set_off_by(HOUR);
    let new = site.lock(&rival).await;
    assert!(old.is_valid() && new.is_valid() && new.token() > old.token());

    // A renewal that comes before the rival may mend the lease, so it can take another step.
    let (site, mut offset) = (Site::new(url, "renewed"), HOUR);
    let old = site.lock(&site.short_lease_client().await).await;
    eventually("the rival gets in", async || {
        offset += HOUR;
        clock.set_off_by(offset);
        !site.is_busy(&rival).await
    })
    .await;
    in_time("the next renewal", old.lost()).await;
}

async fn back_makes_the_dead_linger(clock: &Clock, url: &str, tokens: Tokens) {
    let [live, dead] = ["live", "dead"].map(|name| Site::new(url, name));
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
    let [live, dead] = ["live", "dead"].map(|name| Site::new(zookeeper.url(), name));
    let (rival, holder) = (live.client().await, live.short_lease_client().await);
    for offset in [HOUR, -HOUR] {
        let old = live.lock(&holder).await;
        let abandoned = abandon(&dead).await;
        clock.set_off_by(offset);
        let heir = dead.lock(&rival).await;
        assert!(!abandoned.is_valid() && heir.token() > abandoned.token());
        assert!(live.is_busy(&rival).await);

        let since = rival.inspect("dead").await.unwrap().holders[0].since;
        let error = since.unwrap().duration_since(SystemTime::now());
        let is_ahead = error.is_ok();
        let error = error.unwrap_or_else(|behind| behind.duration());
        assert!(
            is_ahead == (offset > 0) && error > crate::site::LONG_LEASE,
            "the step had no effect"
        );
        old.unlock().await.unwrap();
        heir.unlock().await.unwrap();
    }
}
