//! Waiting for conditions, not for fixed times.

use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

/// How long a test waits for what must happen: long enough for a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Asks `condition` until it holds. Panics, naming `what`, after [`PATIENCE`].
///
/// ```
/// # async fn example(redis: testkit::Redis) {
/// testkit::eventually("the lease is gone", async || redis.keys().is_empty()).await;
/// # }
/// ```
pub async fn eventually(what: &str, condition: impl AsyncFnMut() -> bool) {
    eventually_within(PATIENCE, what, condition).await;
}

/// Asks `condition` until it holds. Panics, naming `what`, after `limit`.
pub async fn eventually_within(
    limit: Duration,
    what: &str,
    mut condition: impl AsyncFnMut() -> bool,
) {
    let holds = async {
        while !condition().await {
            sleep(Duration::from_millis(5)).await;
        }
    };
    within(limit, what, holds).await;
}

/// Awaits `future`. Panics, naming `what`, after [`PATIENCE`].
pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    within(PATIENCE, what, future).await
}

async fn within<T>(limit: Duration, what: &str, future: impl Future<Output = T>) -> T {
    timeout(limit, future)
        .await
        .unwrap_or_else(|_| panic!("waited {limit:?} in vain for this: {what}"))
}

/// Blocks until `holds` does. Servers that agree among themselves get twice the usual patience.
pub(crate) fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(
            began.elapsed() < 2 * PATIENCE,
            "waited in vain for this: {what}"
        );
        std::thread::sleep(Duration::from_millis(50));
    }
}
