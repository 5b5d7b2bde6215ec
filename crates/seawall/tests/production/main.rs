//! Redis as it is run in production: ways to connect, Sentinel, Cluster and their failovers.

mod connecting;
mod lock_failover;
#[cfg(feature = "tls")]
mod tls;

use seawall::{ConnectError, Locks};

/// Takes a lock and gives it back, which needs a connection, a script and a subscription.
async fn works(url: &str) {
    let locks = Locks::connect(url).await.unwrap();
    let guard = locks.mutex("m").lock().await.unwrap();
    guard.unlock().await.unwrap();
}

/// The message for a URL that must fail, and whose password, if any, is `hunter2`.
async fn complaint(url: &str) -> String {
    let error: ConnectError = Locks::connect(url).await.expect_err(url);
    let complaint = format!("{error} {error:?}");
    assert!(!complaint.contains("hunter2"), "{complaint}");
    complaint
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in: {text}");
}
