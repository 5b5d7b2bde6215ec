//! The suite on ZooKeeper, and the faults that are its own.

use std::sync::LazyLock;
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{ConnectError, LockError, Locks};
use testkit::{ZooKeeper, eventually, in_time};
use tokio::task::block_in_place;
use zookeeper_client::{Acls, Client, CreateMode, Error};

use crate::fixture::{Fixture, SHORT_LEASE, a_moment, granted};
use crate::suite::jobs::long_period;

pub static SHARED: LazyLock<ZooKeeper> = LazyLock::new(ZooKeeper::start);

crate::suite::conformance! {
    #[ignore = "needs zookeeper"]
    url: SHARED.url(),
    rwlock: yes, semaphore: yes, queue: yes, processes: yes, network: yes,
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper"]
async fn a_node_whose_reply_was_lost_is_adopted() {
    let fixture = Fixture::new(SHARED.url(), "adopted");
    let (proxied_fixture, proxy) = fixture.behind_proxy();
    let (proxied, direct) = (proxied_fixture.client().await, fixture.client().await);
    let guard = fixture.lock(&direct).await;
    proxy.hold_replies();
    let waiter = fixture.spawn_waiter(&proxied);
    fixture.until_waiting(&direct, 1).await;
    let queued = direct.inspect(&fixture.name).await.unwrap().waiters[0].since;
    proxy.cut();
    proxy.heal();

    guard.unlock().await.unwrap();
    let _guard = granted(waiter).await;
    let lock = direct.inspect(&fixture.name).await.unwrap();
    assert_eq!((lock.holders[0].since, lock.waiters.len()), (queued, 0));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper"]
async fn a_delete_that_was_cut_off_completes_after_the_reconnect() {
    let fixture = Fixture::new(SHARED.url(), "cut delete");
    let (proxied_fixture, proxy) = fixture.behind_proxy();
    let (proxied, direct) = (proxied_fixture.client().await, fixture.client().await);
    let guard = fixture.lock(&proxied).await;
    proxy.refuse();
    proxy.cut();
    assert!(matches!(
        guard.unlock().await,
        Err(LockError::Unavailable(_))
    ));
    assert!(fixture.is_busy(&direct).await);
    proxy.heal();
    fixture.lock(&direct).await.unlock().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper"]
async fn tokens_rise_when_a_locks_node_is_made_anew() {
    let fixture = Fixture::new(SHARED.url(), "reaped");
    let (locks, raw) = (
        fixture.client().await,
        Client::connect(&SHARED.host(0)).await.unwrap(),
    );
    let mut last = 0;
    for _ in 0..3 {
        let guard = fixture.lock(&locks).await;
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
    let fixture = Fixture::new(SHARED.url(), "wrapped");
    let (locks, raw) = (
        fixture.client().await,
        Client::connect(&SHARED.host(0)).await.unwrap(),
    );
    let anyone = |mode: CreateMode| mode.with_acls(Acls::anyone_all());
    let first = fixture.lock(&locks).await;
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

    let last = fixture.spawn_waiter(&locks);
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
    let fixture = Fixture::new(SHARED.url(), "watched");
    let locks = fixture.client().await;
    let _guard = fixture.lock(&locks).await;
    let clients = join_all([(); 4].map(|()| fixture.client())).await;
    let _waiters: Vec<_> = clients
        .iter()
        .map(|client| fixture.spawn_waiter(client))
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
    let fixture = Fixture::new(SHARED.url() + "/tree", "orders");
    let locks = fixture.client().await;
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
    let as_user = |user: &str| Fixture::new(url.replace("//", &format!("//{user}@")), "m");
    let fixture = as_user("app:s%40fe");
    let _guard = fixture.lock(&fixture.client().await).await;
    assert!(fixture.is_busy(&fixture.client().await).await);

    for stranger in [as_user("app:hunter2"), Fixture::new(&url, "m")] {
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
    crate::suite::mutex::a_dropped_guard_wakes_the_waiter(&Fixture::new(&url, "m")).await;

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
    let fixture = Fixture::new(zookeeper.url(), "m");
    let (proxied_fixture, proxy) = fixture.behind_proxy();
    let old = fixture.lock(&proxied_fixture.client().await).await;
    proxy.black_hole();
    // An ensemble's leader may time the session from a third of its timeout earlier.
    tokio::time::sleep(SHORT_LEASE * 2 / 3).await;
    assert!(!old.is_valid());
    assert!(fixture.lock(&fixture.client().await).await.token() > old.token());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper"]
async fn an_ensemble_keeps_locks_through_a_new_leader_and_renews_none_without_a_quorum() {
    let mut ensemble = block_in_place(ZooKeeper::start_ensemble);
    let fixture = Fixture::new(ensemble.url(), "m");
    let (a, b) = (fixture.client().await, fixture.client().await);
    let guard = fixture.lock(&a).await;
    let waiter = fixture.spawn_waiter(&b);
    let is_watched = |server| ensemble.ask(server, "wchp").contains("/locks/m/");
    eventually("the waiter has its place", async || (0..3).any(is_watched)).await;
    a_moment().await;

    let old_leader = ensemble.leader();
    ensemble.stop(old_leader);
    let leader = block_in_place(|| ensemble.leader());
    fixture.until_waiting(&a, 1).await;
    assert!(!waiter.is_finished());
    let token = guard.token();
    guard.unlock().await.unwrap();
    let next = granted(waiter).await;
    assert!(next.token() > token);
    next.unlock().await.unwrap();

    // The follower goes on answering reads for 5 s, which must not count as renewals.
    let follower = 3 - old_leader - leader;
    let direct = Fixture::new(
        format!("zookeeper://{}/locks", ensemble.host(follower)),
        "m",
    );
    let guard = fixture.lock(&direct.short_lease_client().await).await;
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
    let (fixture, proxy) = Fixture::new(SHARED.url(), "slow start").behind_proxy();
    proxy.hold_replies();
    let settings = Locks::builder().lease(SHORT_LEASE);
    let connecting = tokio::spawn(async move { settings.connect(&fixture.url).await });
    tokio::time::sleep(SHORT_LEASE / 2).await;
    proxy.heal();
    in_time("the session", connecting).await.unwrap().unwrap();
}

/// The session outlives the client's own attempts to release, which end after a lease.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper"]
async fn an_unanswered_node_is_deleted_after_a_break_that_outlasts_the_lease() {
    let zookeeper = ZooKeeper::start_with("minSessionTimeout=600000");
    let fixture = Fixture::new(zookeeper.url(), "m");
    let (proxied_fixture, proxy) = fixture.behind_proxy();
    let (proxied, direct) = (
        proxied_fixture.short_lease_client().await,
        fixture.client().await,
    );
    let _guard = fixture.lock(&direct).await;
    proxy.hold_replies();
    let waiter = fixture.spawn_waiter(&proxied);
    fixture.until_waiting(&direct, 1).await;
    proxy.refuse();
    proxy.cut();
    waiter.abort();
    tokio::time::sleep(SHORT_LEASE * 2).await;
    proxy.heal();
    fixture.until_waiting(&direct, 0).await;
}

/// A server that is starting accepts connections and closes them, as the proxy does here.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper"]
async fn a_server_that_listens_but_does_not_serve_yet_is_waited_for() {
    let (fixture, proxy) = Fixture::new(SHARED.url(), "not serving").behind_proxy();
    proxy.hold_requests();
    let connecting = tokio::spawn(async move { Locks::connect(&fixture.url).await });
    for _ in 0..3 {
        eventually("an attempt", async || proxy.is_holding("")).await;
        proxy.cut();
        a_moment().await;
    }
    proxy.heal();
    in_time("the session", connecting).await.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper"]
async fn the_records_of_periods_that_are_over_are_swept() {
    let (fixture, settings) = (
        Fixture::new(SHARED.url(), ""),
        Locks::builder().namespace("swept"),
    );
    let locks = fixture.client_with(settings.clone()).await;
    for (job, period) in [
        ("over", Duration::from_millis(1)),
        ("current", long_period()),
    ] {
        assert!(locks.once_per(job, period).await.unwrap().is_some());
    }
    a_moment().await;
    let _new_client = fixture.client_with(settings).await;
    let raw = Client::connect(&SHARED.host(0)).await.unwrap();
    let jobs = async || raw.list_children("/locks/%periods-v1:swept").await.unwrap();
    eventually("the sweep", async || jobs().await == ["current"]).await;
}
