//! The two commonest uses of a mutex: a job that runs once in each period, and a leader.

use std::time::Duration;

use super::error::{LockError, Result};
use super::guard::Guard;
use super::locks::Locks;
use super::mutex::Mutex;
use super::named_lock::check_name;
use super::retry::{CALLER_RETRY_TIME, retry};
use crate::backoff::Backoff;

const SHORTEST_PERIOD: Duration = Duration::from_millis(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(366 * 24 * 3600);

impl Locks {
    /// Gives a guard to the first caller in each period, and `None` to all others.
    ///
    /// Periods are counted from the Unix epoch on the backend's clock, so a period of a day begins
    /// at midnight UTC. The guard holds the [mutex](Self::mutex) of this name.
    ///
    /// | If a run | then |
    /// |---|---|
    /// | ends early, fails or crashes | its period is used up all the same. |
    /// | outlasts its period | callers get `None` until it ends. After that, the present period can have its run. |
    ///
    /// ```
    /// # use std::time::Duration;
    /// # async fn send_report() {}
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let locks = seawall::Locks::connect("memory://").await?;
    /// let day = Duration::from_secs(24 * 3600);
    /// if let Some(guard) = locks.once_per("report", day).await? {
    ///     guard.run(send_report()).await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// A cancelled call holds nothing, but may have used the period up.
    ///
    /// # Errors
    ///
    /// As [`Mutex::try_lock`], or [`Invalid`](LockError::Invalid) unless the
    /// period is a whole number of milliseconds, up to 366 days. After an error the period may be
    /// used up or not.
    pub async fn once_per(&self, name: impl AsRef<str>, period: Duration) -> Result<Option<Guard>> {
        self.mutex(name).once_per(period).await
    }

    /// Runs `work` in one process at a time: the leader, which holds the [mutex](Self::mutex) of
    /// this name. The other processes wait in this call.
    ///
    /// `work` is given the fencing token. If the lock is lost, its future is dropped, this process
    /// joins the queue again, and `work` is called anew when its turn comes. An outage of the
    /// backend is waited out, however long it lasts. If `work` returns, the lock is released and
    /// this call returns its output.
    ///
    /// ```
    /// # async fn relay_events(_token: u64) {}
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let locks = seawall::Locks::connect("memory://").await?;
    /// locks.lead("relay", async |token| relay_events(token).await).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// It is as cancel safe as `work`. Dropping the future releases the lock.
    ///
    /// # Errors
    ///
    /// As [`Mutex::lock`], but never [`Unavailable`](LockError::Unavailable) or
    /// [`Refused`](LockError::Refused). Those are logged as warnings, and it tries again.
    pub async fn lead<T>(
        &self,
        name: impl AsRef<str>,
        work: impl AsyncFnMut(u64) -> T,
    ) -> Result<T> {
        self.mutex(name).lead(work).await
    }
}

impl Mutex {
    /// As [`Locks::once_per`], with this handle's [`lease`](Self::lease) and [`max_hold`](Self::max_hold).
    /// With a `max_hold`, a run that hangs doesn't keep later periods from having theirs.
    ///
    /// # Errors
    ///
    /// As [`Locks::once_per`].
    pub async fn once_per(&self, period: Duration) -> Result<Option<Guard>> {
        let (name, backend) = (&*self.0.name, self.0.engine.backend());
        check_name(name)?;
        let is_whole = period.subsec_nanos().is_multiple_of(1_000_000);
        if !is_whole || !(SHORTEST_PERIOD..=LONGEST_PERIOD).contains(&period) {
            return Err(LockError::Invalid(
                "a period is a whole number of milliseconds, from 1 ms to 366 days",
            ));
        }
        let read = || retry(CALLER_RETRY_TIME, || backend.read_period(name));

        // A caller that comes just before a period begins must not take the mutex only to find the
        // old period used up. That would turn away the caller who comes just after.
        if read().await?.is_used() {
            return Ok(None);
        }
        let Some(guard) = self.try_lock().await? else {
            return Ok(None);
        };
        // Another process may have had its whole run since the first read.
        let state = read().await?;
        if state.is_used() {
            _ = guard.unlock().await;
            return Ok(None);
        }
        let period = period.as_millis() as u64;
        let end = (state.now_ms / period + 1) * period;
        let recorded = retry(CALLER_RETRY_TIME, || backend.use_period(name, end));
        guard.run(recorded).await??;
        Ok(Some(guard))
    }

    /// As [`Locks::lead`], with this handle's [`lease`](Self::lease) and [`max_hold`](Self::max_hold).
    ///
    /// # Errors
    ///
    /// As [`Locks::lead`].
    pub async fn lead<T>(&self, mut work: impl AsyncFnMut(u64) -> T) -> Result<T> {
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
        loop {
            match self.lock().await {
                Ok(guard) => {
                    backoff.reset();
                    if let Ok(output) = guard.run(work(guard.token())).await {
                        // The work is done. A release that fails is repeated in the background.
                        _ = guard.unlock().await;
                        return Ok(output);
                    }
                }
                // A backend that is out of memory or disk refuses for a while, and then recovers.
                Err(error @ (LockError::Unavailable(_) | LockError::Refused(_))) => {
                    tracing::warn!(lock = ?self.0, %error, "cannot stand for leader");
                    backoff.wait().await;
                }
                Err(error) => return Err(error),
            }
        }
    }
}
