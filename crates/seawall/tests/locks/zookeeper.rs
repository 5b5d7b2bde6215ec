//! The suite on ZooKeeper, and the faults that are its own.

use std::sync::LazyLock;
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{ConnectError, LockError, Locks};
use testkit::{ZooKeeper, eventually, in_time};
use tokio::task::block_in_place;
use zookeeper_client::{Acls, Client, CreateMode, Error};

use crate::site::{SHORT_LEASE, Site, a_moment, granted};

pub static SHARED: LazyLock<ZooKeeper> = LazyLock::new(ZooKeeper::start);

crate::suite::conformance! {
    #[ignore = "needs zookeeper"]
    url: SHARED.url(),
    rwlock: yes, semaphore: yes, queue: yes, processes: yes, network: yes,
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper"]
async fn a_node_whose_reply_was_lost_is_adopted() {
    let site = Site::new(SHARED.url(), "adopted");
    let (far_site, proxy) = site.behind_proxy();
    let (far, near) = (far_site.client().await, site.client().await);
    let guard = site.lock(&near).await;
    proxy.hold_replies();
    let waiter = site.spawn_waiter(&far);
    site.until_waiting(&near, 1).await;
    let queued = near.inspect(&site.name).await.unwrap().waiters[0].since;
    proxy.cut();
    proxy.heal();

    guard.unlock().await.unwrap();
    let _guard = granted(waiter).await;
    let lock = near.inspect(&site.name).await.unwrap();
    assert_eq!((lock.holders[0].since, lock.waiters.len()), (queued, 0));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper"]
async fn a_delete_that_was_cut_off_completes_after_the_reconnect() {
    let site = Site::new(SHARED.url(), "cut delete");
    let (far_site, proxy) = site.behind_proxy();
    let (far, near) = (far_site.client().await, site.client().await);
    let guard = site.lock(&far).await;
    proxy.refuse();
    proxy.cut();
    assert!(matches!(
        guard.unlock().await,
        Err(LockError::Unavailable(_))
    ));
    assert!(site.is_busy(&near).await);
    proxy.heal();
    site.lock(&near).await.unlock().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper"]
async fn tokens_rise_when_a_locks_node_is_made_anew() {
    let site = Site::new(SHARED.url(), "reaped");
    let (locks, raw) = (
        site.client().await,
        Client::connect(&SHARED.host(0)).await.unwrap(),
    );
    let mut last = 0;
    for _ in 0..3 {
        let guard = site.lock(&locks).await;
        assert!(std::mem::replace(&mut last, guard.token()) < last);
        guard.unlock().await.unwrap();
        // The server does this to an empty container, once a minute.
        let reaped = raw.delete("/locks/reaped", None).await;
        assert!(matches!(reaped, Ok(()) | Err(Error::NoNode)));
    }
}

/// A parent's counter cannot be set, so the node from before the wrap is made by hand.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper"]
async fn creation_order_holds_when_sequence_numbers_wrap() {
    let site = Site::new(SHARED.url(), "wrapped");
    let (locks, raw) = (
        site.client().await,
        Client::connect(&SHARED.host(0)).await.unwrap(),
    );
    let anyone = |mode: CreateMode| mode.with_acls(Acls::anyone_all());
    let first = site.lock(&locks).await;
    let [before, after] =
        ["2147483647", "-2147483648"].map(|n| format!("/locks/wrapped/_c_x-lock-{n}"));
    for path in [&before, &after] {
        raw.create(path, b"", &anyone(CreateMode::Ephemeral))
            .await
            .unwrap();
    }
    assert_eq!(
        locks.inspect("wrapped").await.unwrap().holders[0].token,
        Some(first.token())
    );
    first.unlock().await.unwrap();

    let last = site.spawn_waiter(&locks);
    for path in [before, after] {
        a_moment().await;
        assert!(!last.is_finished());
        raw.delete(&path, None).await.unwrap();
    }
    granted(last).await.unlock().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper"]
async fn each_waiter_watches_only_the_one_before_it() {
    let site = Site::new(SHARED.url(), "watched");
    let locks = site.client().await;
    let _guard = site.lock(&locks).await;
    let clients = join_all([(); 4].map(|()| site.client())).await;
    let _waiters: Vec<_> = clients
        .iter()
        .map(|client| site.spawn_waiter(client))
        .collect();
    let watchers = || {
        let report = SHARED.ask(0, "wchp");
        let ours = report
            .split("/locks/")
            .filter(|part| part.starts_with("watched"));
        ours.map(|part| part.matches("\t0x").count())
            .collect::<Vec<_>>()
    };
    eventually("four nodes have one watcher each", async || {
        watchers() == [1; 4]
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper"]
async fn a_lock_and_the_locks_below_its_path_are_apart() {
    let site = Site::new(SHARED.url() + "/tree", "orders");
    let locks = site.client().await;
    let _inner = locks.mutex("orders/7").lock().await.unwrap();
    let _outer = locks.mutex("orders").try_lock().await.unwrap().unwrap();
    let listed = locks.list().await.unwrap();
    assert!(
        listed
            .iter()
            .map(|lock| &lock.name)
            .eq(["orders", "orders/7"])
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper"]
async fn locks_made_with_a_password_are_closed_to_others() {
    // Or the first client here would make the other tests' parent, for itself alone.
    let url = SHARED.url().replace("/locks", "/private");
    let as_user = |user: &str| Site::new(url.replace("//", &format!("//{user}@")), "m");
    let site = as_user("app:s%40fe");
    let _guard = site.lock(&site.client().await).await;
    assert!(site.is_busy(&site.client().await).await);

    for stranger in [as_user("app:hunter2"), Site::new(&url, "m")] {
        let locks = stranger.client().await;
        let error = locks.mutex("m").lock().await.unwrap_err();
        assert!(matches!(error, LockError::Refused(_)), "{error:?}");
        assert!(!format!("{error:?}").contains("hunter2"));
        assert!(locks.force_unlock("m").await.is_err());
        in_time("the shutdown", locks.shutdown()).await;
    }
}

#[cfg(feature = "tls")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper and openssl"]
async fn tls_needs_a_good_certificate_on_both_sides() {
    let (certificates, stranger) = (
        testkit::Certificates::generate(),
        testkit::Certificates::generate(),
    );
    let (_zookeeper, url) = ZooKeeper::start_secure(&certificates);
    crate::suite::mutex::a_dropped_guard_wakes_the_waiter(&Site::new(&url, "m")).await;

    let (place, _) = url.split_once('?').unwrap();
    let (anonymous, _) = url.split_once('&').unwrap();
    for url in [anonymous, &format!("{place}?{}", stranger.query())] {
        let outcome = Locks::connect(url).await;
        assert!(
            matches!(outcome, Err(ConnectError::Unreachable { .. })),
            "{outcome:?}"
        );
    }
}

#[tokio::test]
async fn a_bad_url_is_named() {
    for (url, cause) in [
        ("zookeeper:///locks", "host"),
        ("zookeeper://app@127.0.0.1:1", "password"),
        ("zookeeper://127.0.0.1:1?ca=x", "parameters"),
        ("zookeeper://127.0.0.1:1/a//b", "path"),
    ] {
        let error = Locks::connect(url).await.unwrap_err();
        assert!(
            matches!(&error, ConnectError::BadUrl { reason } if reason.contains(cause)),
            "{error}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper"]
async fn a_session_shorter_than_the_lease_shortens_the_guard() {
    let zookeeper =
        ZooKeeper::start_with(&format!("maxSessionTimeout={}", SHORT_LEASE.as_millis()));
    let site = Site::new(zookeeper.url(), "m");
    let (far_site, proxy) = site.behind_proxy();
    let old = site.lock(&far_site.client().await).await;
    proxy.black_hole();
    // An ensemble's leader may time the session from a third of its timeout earlier.
    tokio::time::sleep(SHORT_LEASE * 2 / 3).await;
    assert!(!old.is_valid());
    assert!(site.lock(&site.client().await).await.token() > old.token());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper"]
async fn an_ensemble_keeps_locks_through_a_new_leader_and_renews_none_without_a_quorum() {
    let mut ensemble = block_in_place(ZooKeeper::start_ensemble);
    let site = Site::new(ensemble.url(), "m");
    let (a, b) = (site.client().await, site.client().await);
    let guard = site.lock(&a).await;
    let waiter = site.spawn_waiter(&b);
    let is_watched = |server| ensemble.ask(server, "wchp").contains("/locks/m/");
    eventually("the waiter has its place", async || (0..3).any(is_watched)).await;
    a_moment().await;

    let old_leader = ensemble.leader();
    ensemble.stop(old_leader);
    let leader = block_in_place(|| ensemble.leader());
    site.until_waiting(&a, 1).await;
    assert!(!waiter.is_finished());
    let token = guard.token();
    guard.unlock().await.unwrap();
    let next = granted(waiter).await;
    assert!(next.token() > token);
    next.unlock().await.unwrap();

    // The follower goes on answering reads for 5 s, which must not count as renewals.
    let follower = 3 - old_leader - leader;
    let near = Site::new(
        format!("zookeeper://{}/locks", ensemble.host(follower)),
        "m",
    );
    let guard = site.lock(&near.short_lease_client().await).await;
    ensemble.freeze(leader);
    tokio::time::sleep(SHORT_LEASE).await;
    assert!(!guard.is_valid());
    ensemble.thaw(leader);
    let lock = async || {
        a.mutex("m")
            .lock_timeout(Duration::from_secs(1))
            .await
            .is_ok()
    };
    drop(guard);
    eventually("the lock is had again", lock).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper"]
async fn a_server_that_is_slow_over_the_first_session_is_waited_for() {
    let (site, proxy) = Site::new(SHARED.url(), "slow start").behind_proxy();
    proxy.hold_replies();
    let settings = Locks::builder().lease(SHORT_LEASE);
    let connecting = tokio::spawn(async move { settings.connect(&site.url).await });
    tokio::time::sleep(SHORT_LEASE / 2).await;
    proxy.heal();
    in_time("the session", connecting).await.unwrap().unwrap();
}

/// The session outlives the client's own attempts to release, which end after a lease.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper"]
async fn an_unanswered_node_is_deleted_after_a_break_that_outlasts_the_lease() {
    let zookeeper = ZooKeeper::start_with("minSessionTimeout=600000");
    let site = Site::new(zookeeper.url(), "m");
    let (far_site, proxy) = site.behind_proxy();
    let (far, near) = (far_site.short_lease_client().await, site.client().await);
    let _guard = site.lock(&near).await;
    proxy.hold_replies();
    let waiter = site.spawn_waiter(&far);
    site.until_waiting(&near, 1).await;
    proxy.refuse();
    proxy.cut();
    waiter.abort();
    tokio::time::sleep(SHORT_LEASE * 2).await;
    proxy.heal();
    site.until_waiting(&near, 0).await;
}
