//! Sending a request again while the backend is unavailable.

use std::time::Duration;

use tokio::time::Instant;

use super::error::Result;
use crate::backoff::Backoff;

/// How long a request is retried while a caller waits for its answer.
pub(super) const CALLER_RETRY_TIME: Duration = Duration::from_secs(1);

const FIRST_DELAY: Duration = Duration::from_millis(5);
const LONGEST_DELAY: Duration = Duration::from_millis(250);

/// Sends a request until the backend answers it or `retry_time` has passed.
///
/// It is sent at least twice, because the first attempt may have spent all that time on a
/// connection that had died while it was idle.
pub(super) async fn retry<T, F>(retry_time: Duration, mut send: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let began = Instant::now();
    let mut backoff = Backoff::new(FIRST_DELAY, LONGEST_DELAY);
    let mut is_first = true;
    loop {
        match send().await {
            Err(error) if error.is_transient() && (is_first || began.elapsed() < retry_time) => {}
            answer => return answer,
        }
        is_first = false;
        backoff.wait().await;
    }
}
