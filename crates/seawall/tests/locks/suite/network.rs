//! Faults between a client and its server.

use std::time::{Duration, UNIX_EPOCH};

use seawall::{LockError, Locks};
use testkit::{Clock, eventually, in_time};

use crate::actor;
use crate::site::{LONG_LEASE, SHORT_LEASE, Site, a_moment, granted};

pub async fn an_acquire_dropped_before_its_reply_leaves_the_lock_free(site: &Site) {
    let (far_site, proxy) = site.behind_proxy();
    let (far, near) = (far_site.client().await, site.client().await);
    site.lock(&far).await.unlock().await.unwrap();
    for reply_is_lost in [false, true] {
        proxy.hold_replies();
        let waiter = site.spawn_waiter(&far);
        eventually("a reply is held", async || proxy.is_holding("")).await;
        waiter.abort();
        assert!(waiter.await.unwrap_err().is_cancelled());
        if reply_is_lost {
            proxy.cut();
        }
        proxy.heal();
        a_moment().await;
        site.lock(&near).await.unlock().await.unwrap();
    }
}

pub async fn a_release_sent_again_harms_nobody(site: &Site) {
    let (far_site, proxy) = site.behind_proxy();
    let (far, near) = (far_site.client().await, site.client().await);
    let old = site.lock(&far).await;
    let waiter = site.spawn_waiter(&near);
    proxy.hold_replies();
    let unlock = tokio::spawn(old.unlock());
    eventually("a reply is held", async || proxy.is_holding("")).await;
    a_moment().await;
    proxy.cut();
    proxy.heal();

    let new = granted(waiter).await;
    assert!(!matches!(unlock.await.unwrap(), Err(LockError::Lost)));
    far.shutdown().await;
    assert!(site.is_busy(&site.client().await).await);
    new.unlock().await.unwrap();
}

pub async fn a_short_break_costs_no_lock(site: &Site) {
    let lease = SHORT_LEASE * 3 / 2;
    let (far_site, proxy) = site.behind_proxy();
    let far = far_site.client_with(Locks::builder().lease(lease)).await;
    let before = site.lock(&far).await;
    proxy.refuse();
    proxy.cut();
    tokio::time::sleep(Duration::from_millis(400)).await;
    proxy.heal();

    let later = far.mutex(format!("{}:later", site.name));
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

pub async fn a_release_during_the_waiters_reconnect_is_noticed(site: &Site) {
    let (far_site, proxy) = site.behind_proxy();
    let (far, near) = (far_site.client().await, site.client().await);
    let guard = site.lock(&near).await;
    let waiter = site.spawn_waiter(&far);
    // Other clients' layouts have no queue in which to see the waiter.
    if !site.url.contains("layout=") {
        site.until_waiting(&near, 1).await;
    }
    tokio::time::sleep(Duration::from_millis(500)).await;
    proxy.refuse();
    proxy.cut();
    guard.unlock().await.unwrap();
    a_moment().await;
    proxy.heal();
    granted(waiter).await.unlock().await.unwrap();
}

pub async fn a_cut_off_holder_is_told_before_a_rival_is_granted(site: &Site) {
    let (far_site, proxy) = site.behind_proxy();
    let (far, near) = (far_site.short_lease_client().await, site.client().await);
    let old = site.lock(&far).await;
    proxy.black_hole();
    let new = site.lock(&near).await;
    assert!(!old.is_valid());
    in_time("the news", old.lost()).await;

    proxy.heal();
    drop(old);
    new.unlock().await.unwrap();
    let is_back = async || matches!(far.mutex(&site.name).try_lock().await, Ok(Some(_)));
    eventually("the client is back", is_back).await;
}

pub async fn a_wrong_wall_clock_cannot_take_a_live_lock(site: &Site) {
    let locks = site.client().await;
    let guard = site.lock(&locks).await;
    let clock = Clock::off_by(3600);
    let mut actor = actor::spawn_on(&clock, site);
    actor.say("time?");
    let its_time = Duration::from_secs(actor.hear().await.parse().unwrap());
    assert!(its_time > UNIX_EPOCH.elapsed().unwrap() + LONG_LEASE);
    actor.say("try");
    actor.expect("busy").await;

    let token = guard.token();
    guard.unlock().await.unwrap();
    clock.set_off_by(-3600);
    assert!(actor::take(&mut actor, "lock").await > token);
    assert!(site.is_busy(&locks).await);
}
