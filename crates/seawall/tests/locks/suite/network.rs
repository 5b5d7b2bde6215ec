//! Faults between a client and its server.

use std::time::{Duration, UNIX_EPOCH};

use seawall::{LockError, Locks};
use testkit::{Clock, eventually, in_time};

use crate::child_client;
use crate::fixture::{Fixture, LONG_LEASE, SHORT_LEASE, a_moment, granted};

pub async fn an_acquire_dropped_before_its_reply_leaves_the_lock_free(fixture: &Fixture) {
    let (proxied_fixture, proxy) = fixture.behind_proxy();
    let (proxied, direct) = (proxied_fixture.client().await, fixture.client().await);
    fixture.lock(&proxied).await.unlock().await.unwrap();
    for reply_is_lost in [false, true] {
        proxy.hold_replies();
        let waiter = fixture.spawn_waiter(&proxied);
        eventually("a reply is held", async || proxy.is_holding("")).await;
        waiter.abort();
        assert!(waiter.await.unwrap_err().is_cancelled());
        if reply_is_lost {
            proxy.cut();
        }
        proxy.heal();
        a_moment().await;
        fixture.lock(&direct).await.unlock().await.unwrap();
    }
}

pub async fn a_release_sent_again_harms_nobody(fixture: &Fixture) {
    let (proxied_fixture, proxy) = fixture.behind_proxy();
    let (proxied, direct) = (proxied_fixture.client().await, fixture.client().await);
    let old = fixture.lock(&proxied).await;
    let waiter = fixture.spawn_waiter(&direct);
    proxy.hold_replies();
    let unlock = tokio::spawn(old.unlock());
    eventually("a reply is held", async || proxy.is_holding("")).await;
    a_moment().await;
    proxy.cut();
    proxy.heal();

    let new = granted(waiter).await;
    assert!(!matches!(unlock.await.unwrap(), Err(LockError::Lost)));
    proxied.shutdown().await;
    assert!(fixture.is_busy(&fixture.client().await).await);
    new.unlock().await.unwrap();
}

pub async fn a_short_break_costs_no_lock(fixture: &Fixture) {
    let lease = SHORT_LEASE * 3 / 2;
    let (proxied_fixture, proxy) = fixture.behind_proxy();
    let proxied = proxied_fixture
        .client_with(Locks::builder().lease(lease))
        .await;
    let before = fixture.lock(&proxied).await;
    proxy.refuse();
    proxy.cut();
    tokio::time::sleep(Duration::from_millis(400)).await;
    proxy.heal();

    let later = proxied.mutex(format!("{}:later", fixture.name));
    let mut after = None;
    eventually("a lock after the break", async || {
        after = later.lock().await.ok();
        after.is_some()
    })
    .await;
    tokio::time::sleep(lease).await;
    before.unlock().await.unwrap();
    after.unwrap().unlock().await.unwrap();
}

pub async fn a_release_during_the_waiters_reconnect_is_noticed(fixture: &Fixture) {
    let (proxied_fixture, proxy) = fixture.behind_proxy();
    let (proxied, direct) = (proxied_fixture.client().await, fixture.client().await);
    let guard = fixture.lock(&direct).await;
    let waiter = fixture.spawn_waiter(&proxied);
    // Other clients' layouts have no queue in which to see the waiter.
    if !fixture.url.contains("layout=") {
        fixture.until_waiting(&direct, 1).await;
    }
    tokio::time::sleep(Duration::from_millis(500)).await;
    proxy.refuse();
    proxy.cut();
    guard.unlock().await.unwrap();
    a_moment().await;
    proxy.heal();
    granted(waiter).await.unlock().await.unwrap();
}

pub async fn a_cut_off_holder_is_told_before_a_rival_is_granted(fixture: &Fixture) {
    let (proxied_fixture, proxy) = fixture.behind_proxy();
    let (proxied, direct) = (
        proxied_fixture.short_lease_client().await,
        fixture.client().await,
    );
    let old = fixture.lock(&proxied).await;
    proxy.black_hole();
    let new = fixture.lock(&direct).await;
    assert!(!old.is_valid());
    in_time("the loss", old.lost()).await;

    proxy.heal();
    drop(old);
    new.unlock().await.unwrap();
    let is_back = async || matches!(proxied.mutex(&fixture.name).try_lock().await, Ok(Some(_)));
    eventually("the client is back", is_back).await;
}

pub async fn one_lock_can_have_a_lease_of_its_own(fixture: &Fixture) {
    let (proxied_fixture, proxy) = fixture.behind_proxy();
    let (proxied, direct) = (proxied_fixture.client().await, fixture.client().await);
    let usual = Fixture::new("", &format!("{}:usual", fixture.name));
    let brief = proxied.mutex(&fixture.name).lease(SHORT_LEASE);
    let (brief, usual_guard) = tokio::join!(brief.lock(), usual.lock(&proxied));
    if fixture.url.starts_with("zookeeper") {
        return assert!(matches!(brief, Err(LockError::Unsupported(_))));
    }
    let brief = brief.unwrap();
    tokio::time::sleep(SHORT_LEASE).await;
    assert!(brief.is_valid() && fixture.is_busy(&direct).await);

    proxy.black_hole();
    let _next = fixture.lock(&direct).await;
    assert!(!brief.is_valid() && usual_guard.is_valid() && usual.is_busy(&direct).await);
}

pub async fn a_wrong_wall_clock_cannot_take_a_live_lock(fixture: &Fixture) {
    let locks = fixture.client().await;
    let guard = fixture.lock(&locks).await;
    let clock = Clock::off_by(3600);
    let mut child = child_client::spawn_on(&clock, fixture);
    child.say("time?");
    let its_time = Duration::from_secs(child.hear().await.parse().unwrap());
    assert!(its_time > UNIX_EPOCH.elapsed().unwrap() + LONG_LEASE);
    child.say("try");
    child.expect("busy").await;

    let token = guard.token();
    guard.unlock().await.unwrap();
    clock.set_off_by(-3600);
    assert!(child_client::take(&mut child, "lock").await > token);
    assert!(fixture.is_busy(&locks).await);
}
