//! What counts as Redis's silence.

use std::convert::Infallible;
use std::time::Duration;

use seawall::{Cache, Error, Seawall};
use testkit::{PATIENCE, Redis, in_time};

const TIMEOUT: Duration = Duration::from_secs(1);
const VALUE_BYTES: u32 = 1 << 20;

async fn member(url: &str, timeout: Duration) -> Cache<u8, String> {
    let wall = Seawall::builder()
        .timeout(timeout)
        .connect(url)
        .await
        .unwrap();
    let load = async |_| Ok::<_, Infallible>(Some("x".repeat(VALUE_BYTES as usize)));
    wall.cache("large").build(load).unwrap()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_reply_that_takes_longer_than_the_timeout_is_no_outage() {
    let redis = Redis::start();
    member(&redis.url(), PATIENCE).await.get(&1).await.unwrap();
    let proxy = redis.proxy();
    let cache = member(&redis.url_via(&proxy), TIMEOUT * 2).await;
    proxy.throttle_replies(VALUE_BYTES / 4);
    cache.get(&1).await.unwrap();
    assert_eq!(cache.stats().loads, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn pushes_do_not_hide_that_no_request_gets_through() {
    let redis = Redis::start();
    let proxy = redis.proxy();
    let cache = member(&redis.url_via(&proxy), TIMEOUT).await;
    proxy.hold_requests();
    let push = async {
        // A connection that stayed up would keep the caller for ten timeouts.
        for _ in 0..70 {
            redis.run(&["PUBLISH", "seawall:hints:0", "noise"]);
            tokio::time::sleep(TIMEOUT / 10).await;
        }
    };
    tokio::select! {
        outcome = in_time("an outcome", cache.clear()) => assert!(matches!(outcome, Err(Error::Deferred { .. }))),
        () = push => panic!("the link was never given up"),
    }
}
