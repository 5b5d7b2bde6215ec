//! The suite on other clients' layouts, and the faults that are those layouts' own.

use futures_util::future::join_all;
use seawall::{ConnectError, LockError, Locks};
use testkit::{Redis, eventually, in_time};

use crate::fixture::{Fixture, LONG_LEASE, SHORT_LEASE, a_moment, granted};

pub const LAYOUTS: [&str; 2] = ["redisson", "plain"];

/// The URL with one more parameter.
pub fn with_layout(url: String, layout: &str) -> String {
    let joint = if url.contains('?') { '&' } else { '?' };
    format!("{url}{joint}layout={layout}")
}

mod redisson {
    // A database for each layout, since they cannot share a key.
    crate::suite::conformance! {
        #[ignore = "needs redis-server"]
        url: crate::redis::SHARED.url() + "/1?layout=redisson",
        rwlock: yes, semaphore: no, queue: no, processes: yes, network: yes,
    }
}

mod plain {
    crate::suite::conformance! {
        #[ignore = "needs redis-server"]
        url: crate::redis::SHARED.url() + "/2?layout=plain",
        rwlock: no, semaphore: no, queue: no, processes: yes, network: yes,
    }
}

#[tokio::test]
async fn an_unknown_layout_is_refused() {
    let error = Locks::connect("redis://127.0.0.1:1?layout=Java")
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("`redisson` or `plain`"),
        "{error}"
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_that_may_evict_keys_with_a_ttl_is_refused() {
    let redis = Redis::start_with(&["--maxmemory-policy", "volatile-lru"]);
    for layout in LAYOUTS {
        let url = with_layout(redis.url(), layout);
        redis.run(&["CONFIG", "SET", "maxmemory", "0"]);
        Locks::connect(&url).await.unwrap();
        redis.run(&["CONFIG", "SET", "maxmemory", "100mb"]);
        let outcome = Locks::connect(&url).await;
        assert!(matches!(outcome, Err(ConnectError::Unfit { .. })));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_key_with_other_data_is_an_error_and_is_left_alone() {
    let redis = Redis::start();
    redis.run(&["RPUSH", "list", "a"]);
    for layout in LAYOUTS {
        let locks = Fixture::new(with_layout(redis.url(), layout), "")
            .client()
            .await;
        let (wrong, right) = (locks.mutex("list"), locks.mutex("free"));
        let (wrong, right) = tokio::join!(wrong.lock(), right.lock());
        assert!(matches!(wrong, Err(LockError::Invalid(_))), "{wrong:?}");
        right.unwrap().unlock().await.unwrap();
        assert!(locks.force_unlock("list").await.is_err());
        locks.shutdown().await;
    }
    assert_eq!(
        redis.query::<Vec<String>>(&["LRANGE", "list", "0", "-1"]),
        ["a"]
    );

    redis.run(&["HSET", "redisson", "name", "Ada"]);
    redis.run(&["SET", "plain", "Ada"]);
    for layout in LAYOUTS {
        let locks = Fixture::new(with_layout(redis.url(), layout), "")
            .client()
            .await;
        assert!(matches!(
            locks.force_unlock(layout).await,
            Err(LockError::Invalid(_))
        ));
        assert_eq!(redis.query::<i64>(&["TTL", layout]), -1);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn cancelled_waits_on_many_names_leave_no_subscription_and_no_key() {
    let redis = Redis::start();
    let fixture = Fixture::new(with_layout(redis.url(), "redisson"), "");
    let (a, b) = (fixture.client().await, fixture.client().await);
    let names = || (0..1000).map(|name| name.to_string());
    let guards = join_all(names().map(async |name| a.mutex(name).lock().await.unwrap())).await;
    let waiters: Vec<_> = names()
        .map(|name| Fixture::new("", &name).spawn_waiter(&b))
        .collect();
    let channels = || redis.query::<Vec<String>>(&["PUBSUB", "CHANNELS"]).len();
    eventually("all subscribe", async || channels() == 2000).await;

    waiters.iter().for_each(|waiter| waiter.abort());
    drop(guards);
    eventually("none subscribes", async || channels() == 0).await;
    eventually("no key is left", async || {
        redis.keys() == ["seawall:lock-server:v1"]
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn our_readers_do_not_starve_our_writer() {
    let fixture = Fixture::new(crate::redis::SHARED.url() + "/1?layout=redisson", "starved");
    let (a, b) = (
        fixture.client().await.rwlock("starved"),
        fixture.client().await.rwlock("starved"),
    );
    let early = a.read().await.unwrap();
    let writer = tokio::spawn(async move { b.write().await });
    eventually("readers yield", async || {
        a.try_read().await.unwrap().is_none()
    })
    .await;
    drop(early);
    granted(writer).await.unlock().await.unwrap();
    a.try_read().await.unwrap().unwrap().unlock().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_lock_missing_from_a_snapshot_is_not_given_twice() {
    join_all(LAYOUTS.map(async |layout| {
        let mut redis = Redis::start();
        let fixture = Fixture::new(with_layout(redis.url(), layout), "m");
        let (proxied_fixture, proxy) = fixture.behind_proxy();
        let holder = proxied_fixture
            .client_with(Locks::builder().lease(SHORT_LEASE * 2))
            .await;
        redis.run(&["SAVE"]);
        let old = fixture.lock(&holder).await;
        proxy.refuse();
        redis.restart_from_snapshot();

        let new = fixture.lock(&fixture.short_lease_client().await).await;
        assert!(!old.is_valid() && new.token() > old.token());
    }))
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_namespace_goes_before_the_key() {
    let redis = Redis::start();
    let fixture = Fixture::new(with_layout(redis.url(), "plain"), "m");
    let shop = fixture
        .client_with(Locks::builder().lease(LONG_LEASE).namespace("shop"))
        .await;
    let _guards = (
        fixture.lock(&shop).await,
        fixture.lock(&fixture.client().await).await,
    );
    a_moment().await;
    assert_eq!(redis.query::<u32>(&["EXISTS", "m", "shop:m"]), 2);
    in_time("the shutdown", shop.shutdown()).await;
    assert_eq!(redis.query::<u32>(&["EXISTS", "m", "shop:m"]), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_record_of_the_server_is_back_soon_after_a_flush() {
    let redis = Redis::start();
    let fixture = Fixture::new(with_layout(redis.url(), "plain"), "m");
    let client = fixture.short_lease_client().await;
    redis.run(&["FLUSHALL"]);
    eventually("the record", async || {
        fixture.lock(&client).await.unlock().await.unwrap();
        redis.query(&["EXISTS", "seawall:lock-server:v1"])
    })
    .await;
}
