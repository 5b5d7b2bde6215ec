use std::time::Duration;

use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::lock::error::Result;

/// How long a caller's request is sent again before the caller hears of the failure.
pub(super) const CALLER_PATIENCE: Duration = Duration::from_secs(1);

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Sends a request until the backend answers it, for `patience` and at least twice: the first attempt
/// may have timed out on a connection that had died while idle.
pub(in crate::lock) async fn persist<T, F>(
    patience: Duration,
    mut send: impl FnMut() -> F,
) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let began = Instant::now();
    let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
    let mut is_first = true;
    loop {
        match send().await {
            Err(error) if error.is_transient() && (is_first || began.elapsed() < patience) => {}
            answer => return answer,
        }
        is_first = false;
        backoff.wait().await;
    }
}
