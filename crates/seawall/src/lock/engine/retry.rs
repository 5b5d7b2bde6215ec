use std::time::Duration;

use tokio::time::{Instant, sleep};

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
    let mut pause = FIRST_PAUSE;
    loop {
        match send().await {
            Err(error)
                if error.is_transient() && (pause == FIRST_PAUSE || began.elapsed() < patience) =>
            {
                sleep(pause).await
            }
            answer => return answer,
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
