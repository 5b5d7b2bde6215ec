//! Redis as it is run in production: ways to connect, Sentinel, Cluster and their failovers.

mod cache_failover;
mod carry_over;
mod commands;
mod connecting;
mod damage;
mod double_faults;
mod lock_failover;
mod services;
mod shard_away;
mod shop;
mod slow_link;
#[cfg(all(feature = "tls", feature = "postgres", feature = "mysql"))]
mod ssl_modes;
#[cfg(feature = "tls")]
mod tls;

use seawall::{ConnectError, Locks};

/// Uses a cache, its gate and a lock, which needs connections, scripts and subscriptions.
async fn works(url: &str) {
    let shop = shop::Shop::with_rows(3);
    let (writer, reader) = (shop.member(url).await, shop.member(url).await);
    shop.assert_shared(&writer, &reader).await;
    shop.until_confirmed(&writer).await;
    shop.assert_current(&reader).await;

    let locks = Locks::connect(&testkit::without_restart_wait(url))
        .await
        .unwrap();
    let guard = locks.mutex("m").lock().await.unwrap();
    guard.unlock().await.unwrap();
}

/// The message for a URL that must fail, and whose password, if any, is `hunter2`.
async fn connect_error(url: &str) -> String {
    let error: ConnectError = Locks::connect(url).await.expect_err(url);
    let message = format!("{error} {error:?}");
    assert!(!message.contains("hunter2"), "{message}");
    message
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in: {text}");
}
