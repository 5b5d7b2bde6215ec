//! A Redis that has started empty, in every layout. Other tests turn its wait off.

use std::time::Instant;

use futures_util::future::join_all;
use seawall::{LockError, Locks};
use testkit::{Redis, in_time};

use crate::fixture::{Fixture, SHORT_LEASE};

const LAYOUTS: [&str; 3] = ["", "&layout=redisson", "&layout=plain"];

fn fixture(redis: &Redis, layout: &str) -> Fixture {
    Fixture::new(format!("{}?restart_wait=on{layout}", redis.url()), "m")
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn an_empty_restart_makes_no_second_holder_while_the_first_is_cut_off() {
    join_all(LAYOUTS.map(async |layout| {
        let mut redis = Redis::start();
        let (proxied, proxy) = fixture(&redis, layout).behind_proxy();
        let old = proxied.lock(&proxied.short_lease_client().await).await;
        proxy.refuse();
        tokio::task::block_in_place(|| redis.restart());

        let fixture = fixture(&redis, layout);
        let new = fixture.lock(&fixture.short_lease_client().await).await;
        assert!(!old.is_valid() && new.token() > old.token());
    }))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn by_default_a_new_server_grants_nothing_for_a_lease_and_says_why() {
    let began = Instant::now();
    let redis = Redis::start();
    let patient = Locks::builder()
        .namespace("patient")
        .lease(SHORT_LEASE * 100);
    let error = patient
        .connect(&redis.url())
        .await
        .unwrap()
        .mutex("m")
        .try_lock()
        .await;
    let Err(LockError::Unavailable(cause)) = error else {
        panic!("{error:?}");
    };
    assert!(cause.to_string().contains("just started"), "{cause}");

    let locks = Locks::builder()
        .lease(SHORT_LEASE)
        .connect(&redis.url())
        .await
        .unwrap();
    let _guard = in_time("the lock", locks.mutex("m").lock()).await.unwrap();
    assert!(began.elapsed() >= SHORT_LEASE);

    // The server is older than a lease now, so a namespace that is new to it does not wait.
    let new = Locks::builder().namespace("new").lease(SHORT_LEASE / 2);
    let attempt = new
        .connect(&redis.url())
        .await
        .unwrap()
        .mutex("m")
        .try_lock()
        .await;
    assert!(attempt.unwrap().is_some());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_holder_that_reconnects_keeps_its_lock_through_an_empty_restart() {
    let mut redis = Redis::start();
    let (fixture, settings) = (fixture(&redis, ""), Locks::builder().lease(SHORT_LEASE * 2));
    let guard = fixture
        .lock(&fixture.client_with(settings.clone()).await)
        .await;
    tokio::task::block_in_place(|| redis.restart());

    let rival = fixture.client_with(settings).await;
    let _after_the_pause = Fixture::new("", "other").lock(&rival).await;
    assert!(fixture.is_busy(&rival).await);
    guard.unlock().await.unwrap();
}
