//! The suite on Redis, and the faults that are Redis's own.

use std::sync::LazyLock;
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{ConnectError, LockError, Locks};
use testkit::{Redis, eventually, eventually_within, in_time, without_restart_wait};
use tokio::time::timeout;

use crate::fixture::{Fixture, LONG_LEASE, SHORT_LEASE, a_moment, granted};
use crate::suite::jobs::run_jobs_with_short_periods;

pub static SHARED: LazyLock<Redis> = LazyLock::new(Redis::start);
/// How long to wait for thousands of claims on a busy machine. No renewal is due within it.
const BULK_PATIENCE: Duration = Duration::from_secs(120);
const HASH: &str = "seawall:locks:v1";

crate::suite::conformance! {
    #[ignore = "needs redis-server"]
    url: SHARED.url(),
    rwlock: yes, semaphore: yes, queue: yes, processes: yes, network: yes,
}

fn own_server(options: &[&str]) -> (Redis, Fixture) {
    let redis = Redis::start_with(options);
    let fixture = Fixture::new(redis.url(), "m");
    (redis, fixture)
}

fn locks_stored(redis: &Redis) -> usize {
    let fields: Vec<String> = redis.query(&["HKEYS", HASH]);
    fields.iter().filter(|field| !field.is_empty()).count()
}

/// Writes keys until the server has refused some or evicted some.
fn fill(redis: &Redis, options: &[&str]) {
    let (mut connection, value) = (redis.connection(), "x".repeat(20_000));
    for key in 0..400 {
        let mut set = redis::cmd("SET");
        _ = set.arg(key).arg(&value).arg(options).exec(&mut connection);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lock_and_an_unlock_are_one_call_each_and_leave_no_key() {
    let (redis, fixture) = own_server(&[]);
    let locks = fixture.client().await;
    fixture.lock(&locks).await.unlock().await.unwrap();
    a_moment().await;
    let before = redis.calls("evalsha");
    for name in 0..100 {
        locks
            .mutex(name.to_string())
            .lock()
            .await
            .unwrap()
            .unlock()
            .await
            .unwrap();
    }
    assert_eq!(redis.calls("evalsha") - before, 200);
    assert_eq!((redis.keys(), locks_stored(&redis)), (vec![HASH.into()], 0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_waiter_sends_nothing_between_its_renewals() {
    let (redis, fixture) = own_server(&[]);
    let (a, b) = (fixture.client().await, fixture.client().await);
    let guard = fixture.lock(&a).await;
    let waiter = fixture.spawn_waiter(&b);
    fixture.until_waiting(&a, 1).await;
    a_moment().await;

    let before = redis.calls("evalsha");
    tokio::time::sleep(Duration::from_millis(500)).await;
    guard.unlock().await.unwrap();
    let _guard = granted(waiter).await;
    assert_eq!(redis.calls("evalsha") - before, 1, "only the release");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn waiters_keep_their_order_through_ten_leases() {
    let fixture = Fixture::new(SHARED.url(), "ten leases");
    crate::suite::queue::keep_order_through(&fixture, SHORT_LEASE * 10).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_release_at_each_step_of_a_waiters_set_up_reaches_it() {
    let fixture = Fixture::new(SHARED.url(), "set-up");
    let (proxied_fixture, proxy) = fixture.behind_proxy();
    let (proxied, direct) = (proxied_fixture.client().await, fixture.client().await);
    for hold in [testkit::Proxy::hold_requests, testkit::Proxy::hold_replies] {
        let guard = fixture.lock(&direct).await;
        hold(&proxy);
        let waiter = fixture.spawn_waiter(&proxied);
        eventually("the step is reached", async || proxy.is_holding("")).await;
        guard.unlock().await.unwrap();
        proxy.heal();
        granted(waiter).await.unlock().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_acquire_that_timed_out_on_a_paused_server_is_undone() {
    let (redis, fixture) = own_server(&[]);
    let (a, b) = (fixture.client().await, fixture.client().await);
    fixture.lock(&a).await.unlock().await.unwrap();
    redis.freeze();
    let outcome = in_time("the failure", a.mutex("m").lock()).await;
    assert!(matches!(outcome, Err(LockError::Unavailable(_))));
    redis.thaw();
    a_moment().await;
    fixture.lock(&b).await.unlock().await.unwrap();
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_grant_that_arrives_after_its_lease_gives_no_guard() {
    let fixture = Fixture::new(SHARED.url(), "late grant");
    let (proxied_fixture, proxy) = fixture.behind_proxy();
    let brief = Locks::builder().lease(Duration::from_millis(200));
    let (proxied, direct) = (
        proxied_fixture.client_with(brief).await,
        fixture.client().await,
    );
    fixture.lock(&direct).await.unlock().await.unwrap();
    a_moment().await;

    proxy.hold_replies();
    let mutex = proxied.mutex(&fixture.name);
    let attempt = tokio::spawn(async move { mutex.try_lock().await });
    eventually("the grant is held", async || proxy.is_holding("")).await;
    let _rival = fixture.lock(&direct).await;
    proxy.heal();
    assert!(!matches!(attempt.await.unwrap(), Ok(Some(_))));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn cancelled_waits_on_many_names_leave_nothing() {
    let (redis, fixture) = own_server(&[]);
    let (a, b) = (fixture.client().await, fixture.client().await);
    let names = || (0..10_000).map(|name| name.to_string());
    let take = async |name| a.mutex(name).lock().await.unwrap();
    let guards = join_all(names().map(take)).await;
    let waiters: Vec<_> = names()
        .map(|name| Fixture::new("", &name).spawn_waiter(&b))
        .collect();
    let all_wait = async || a.list().await.unwrap().iter().all(|l| l.waiters.len() == 1);
    eventually_within(BULK_PATIENCE, "all are queued", all_wait).await;

    let channels: Vec<String> = redis.query(&["PUBSUB", "CHANNELS"]);
    let connections: String = redis.query(&["CLIENT", "LIST", "TYPE", "pubsub"]);
    assert_eq!((channels.len(), connections.lines().count()), (2, 2));
    waiters.iter().for_each(|waiter| waiter.abort());
    drop(guards);
    eventually_within(BULK_PATIENCE, "nothing is stored", async || {
        locks_stored(&redis) == 0
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn locks_of_a_dead_client_are_swept_though_nobody_asks_for_them() {
    let (redis, fixture) = own_server(&[]);
    let (proxied_fixture, proxy) = fixture.behind_proxy();
    let (proxied, direct) = (
        proxied_fixture.short_lease_client().await,
        fixture.client().await,
    );
    let take = async |name: u32| proxied.mutex(name.to_string()).lock().await.unwrap();
    let _guards = join_all((0..1000).map(take)).await;
    proxy.black_hole();
    eventually("expiry", async || direct.list().await.unwrap().is_empty()).await;

    let _new_client = fixture.client().await;
    eventually("the sweep", async || locks_stored(&redis) == 0).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_that_may_evict_any_key_is_refused_unless_allowed() {
    let (_redis, fixture) = own_server(&["--maxmemory-policy", "allkeys-lru"]);
    let Err(ConnectError::Unfit { source, .. }) = Locks::connect(&fixture.url).await else {
        panic!("accepted");
    };
    assert!(source.to_string().contains("allkeys-lru"));
    let allowed = fixture
        .client_with(Locks::builder().allow_eviction(true))
        .await;
    assert!(!fixture.is_busy(&allowed).await);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_eviction_policy_is_checked_again_after_a_reconnect() {
    let (redis, fixture) = own_server(&[]);
    let locks = fixture.client().await;
    redis.run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-random"]);
    redis.run(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    let outcome = locks.mutex("m").lock().await;
    assert!(
        matches!(outcome, Err(LockError::Evicting { .. })),
        "{outcome:?}"
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_that_evicts_volatile_keys_keeps_the_lock() {
    let (redis, fixture) =
        own_server(&["--maxmemory", "3mb", "--maxmemory-policy", "volatile-lru"]);
    let (a, b) = (fixture.client().await, fixture.client().await);
    let guard = fixture.lock(&a).await;
    fill(&redis, &["EX", "1000"]);
    assert_ne!(redis.info("evicted_keys").unwrap(), "0");
    assert!(fixture.is_busy(&b).await);
    guard.unlock().await.unwrap();
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_full_server_refuses_new_locks_but_renews_and_hands_over() {
    let (redis, fixture) = own_server(&[]);
    let (a, b) = (
        fixture.short_lease_client().await,
        fixture.short_lease_client().await,
    );
    let guard = fixture.lock(&a).await;
    let waiter = fixture.spawn_waiter(&b);
    fixture.until_waiting(&a, 1).await;
    redis.run(&["CONFIG", "SET", "maxmemory", "1"]);

    assert!(matches!(
        a.mutex("new").lock().await,
        Err(LockError::Refused(_))
    ));
    tokio::time::sleep(SHORT_LEASE * 3 / 2).await;
    guard.unlock().await.unwrap();
    granted(waiter).await.unlock().await.unwrap();
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn tokens_rise_across_a_flush_and_a_restart_and_the_holder_is_told() {
    let (mut redis, fixture) = own_server(&[]);
    let flushed = fixture.lock(&fixture.short_lease_client().await).await;
    redis.run(&["FLUSHALL"]);
    redis.run(&["SCRIPT", "FLUSH"]);
    let restarted = fixture.lock(&fixture.client().await).await;
    assert!(restarted.token() > flushed.token());
    in_time("the next renewal", flushed.lost()).await;

    redis.restart();
    in_time("the reconnect", restarted.lost()).await;
    assert!(fixture.lock(&fixture.client().await).await.token() > restarted.token());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_lock_missing_from_a_snapshot_stays_with_its_holder() {
    let (mut redis, fixture) = own_server(&[]);
    let (proxied_fixture, proxy) = fixture.behind_proxy();
    let settings = Locks::builder().lease(SHORT_LEASE * 3);
    let holder = proxied_fixture.client_with(settings.clone()).await;
    fixture.lock(&holder).await.unlock().await.unwrap();
    redis.run(&["SAVE"]);
    let guard = fixture.lock(&holder).await;

    proxy.refuse();
    redis.restart_from_snapshot();
    let rival = fixture.client_with(settings).await;
    let attempt = rival.mutex("m").try_lock().await;
    assert!(
        matches!(attempt, Err(LockError::Unavailable(_))),
        "{attempt:?}"
    );
    let waiter = fixture.spawn_waiter(&rival);
    proxy.heal();

    // Granted when the pause in grants is over.
    in_time("another lock", rival.mutex("other").lock())
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
    a_moment().await;
    assert!(!waiter.is_finished());
    let token = guard.token();
    guard.unlock().await.unwrap();
    assert!(granted(waiter).await.token() > token);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn namespaces_keep_locks_apart() {
    let fixture = Fixture::new(SHARED.url(), "namespaced");
    let other = Locks::builder().lease(LONG_LEASE).namespace("other");
    let _guard = fixture.lock(&fixture.client().await).await;
    assert!(!fixture.is_busy(&fixture.client_with(other).await).await);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_wrong_password_is_named_but_not_shown() {
    let (_redis, fixture) = own_server(&["--requirepass", "right"]);
    let error = Locks::connect(&fixture.url.replace("right", "hunter2"))
        .await
        .unwrap_err();
    assert!(matches!(error, ConnectError::Credentials { .. }));
    assert!(!format!("{error} {error:?}").contains("hunter2"));
    assert!(!fixture.is_busy(&fixture.client().await).await);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_seawall_has_locks_in_its_namespace_and_releases_them_at_shutdown() {
    let fixture = Fixture::new(SHARED.url(), "of a wall");
    let settings = seawall::Seawall::builder().namespace("shop:é");
    let url = without_restart_wait(&fixture.url);
    let wall = settings.connect(&url).await.unwrap();
    let other = fixture
        .client_with(Locks::builder().namespace("shop:é"))
        .await;
    let locks = std::thread::scope(|away| away.spawn(|| wall.locks()).join().unwrap());
    let guard = fixture.lock(&locks).await;
    assert!(fixture.is_busy(&other).await);
    assert_eq!(wall.locks().stats().held, 1);
    wall.shutdown().await.unwrap();
    assert!(!guard.is_valid() && !fixture.is_busy(&other).await);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_restart_of_long_ago_causes_no_pause() {
    let mut redis = Redis::start();
    let fixtures = ["", "?layout=redisson"].map(|layout| Fixture::new(redis.url() + layout, "m"));
    for fixture in &fixtures {
        assert!(!fixture.is_busy(&fixture.short_lease_client().await).await);
    }
    redis.run(&["SAVE"]);
    redis.restart_from_snapshot();
    tokio::time::sleep(SHORT_LEASE + Duration::from_secs(2)).await;
    for fixture in &fixtures {
        assert!(!fixture.is_busy(&fixture.short_lease_client().await).await);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn in_an_outage_the_tasks_of_one_mutex_fail_together() {
    let (mut redis, fixture) = own_server(&[]);
    let mutex = fixture.client().await.mutex("m");
    redis.stop();
    let outcomes = in_time("all failures", join_all((0..300).map(|_| mutex.lock()))).await;
    assert!(
        outcomes
            .iter()
            .all(|outcome| matches!(outcome, Err(LockError::Unavailable(_))))
    );
    redis.restart();
    eventually("a lock", async || mutex.lock().await.is_ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_long_queue_is_served_to_its_end() {
    let (redis, fixture) = own_server(&[]);
    let semaphore = fixture.client().await.semaphore("m", 100);
    let pass = async |_| semaphore.acquire().await?.unlock().await;
    let outcomes = timeout(BULK_PATIENCE, join_all((0..1500).map(pass)))
        .await
        .unwrap();
    assert!(outcomes.iter().all(Result::is_ok) && locks_stored(&redis) == 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_records_of_periods_that_are_over_do_not_pile_up() {
    let (redis, fixture) = own_server(&[]);
    run_jobs_with_short_periods(&fixture.client().await).await;
    let jobs: Vec<String> = redis.query(&["ZRANGE", "seawall:periods:v1", "0", "-1"]);
    assert_eq!(jobs, ["last"]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_leader_waits_out_an_outage() {
    let (mut redis, fixture) = own_server(&[]);
    let locks = fixture.client().await;
    redis.stop();
    let mut leading = Box::pin(locks.lead("m", async |token| token));
    assert!(timeout(Duration::from_secs(2), &mut leading).await.is_err());
    redis.restart();
    in_time("the lead", leading).await.unwrap();
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_leader_waits_until_a_full_server_has_room() {
    let (redis, fixture) = own_server(&[]);
    let locks = fixture.client().await;
    redis.run(&["CONFIG", "SET", "maxmemory", "1"]);
    let refusal = locks.mutex("m").lock().await;
    assert!(matches!(refusal, Err(LockError::Refused(_))));
    let mut leading = Box::pin(locks.lead("m", async |token| token));
    assert!(timeout(Duration::from_secs(1), &mut leading).await.is_err());
    redis.run(&["CONFIG", "SET", "maxmemory", "0"]);
    in_time("the lead", leading).await.unwrap();
}
