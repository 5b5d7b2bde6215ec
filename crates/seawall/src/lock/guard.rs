use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::engine::Hold;
use super::error::{LockError, Result};
use super::reentry::OwnerShare;

/// Proof of holding a lock, which is renewed in the background for as long as the guard lives.
///
/// Dropping the guard releases the lock in the background, without blocking. A process that is
/// about to exit should call [`unlock`](Self::unlock) or
/// [`Locks::shutdown`](super::Locks::shutdown), or others wait for the lease to run out.
///
/// ```
/// # async fn write_report(_token: u64) {}
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let locks = seawall::Locks::connect("memory://").await?;
/// let guard = locks.mutex("report").lock().await?;
/// // If the lock is lost, the work is dropped and `run` fails.
/// guard.run(write_report(guard.token())).await?;
/// guard.unlock().await?;
/// # Ok(()) }
/// ```
#[must_use = "the lock is released when the guard is dropped"]
pub struct Guard {
    /// `None` only while the guard is being dropped or unlocked.
    hold: Option<Arc<Hold>>,
    share: Option<OwnerShare>,
}

impl Guard {
    pub(super) fn new(hold: Arc<Hold>, share: Option<OwnerShare>) -> Self {
        let hold = Some(hold);
        Self { hold, share }
    }

    /// The lock's name.
    pub fn name(&self) -> &str {
        &self.hold().claim().name
    }

    /// The fencing token: larger than that of every earlier conflicting guard. It fits an `i64`.
    ///
    /// A process can be paused between checking its guard and acting on it. Send the token along
    /// with each write, and let the resource refuse one that is older than the last it saw.
    pub fn token(&self) -> u64 {
        self.hold().token
    }

    /// Whether the lock is still held, by this process's own clock. Once false, always false.
    pub fn is_valid(&self) -> bool {
        self.hold().claim().is_valid()
    }

    /// How long the guard stays valid if it is not renewed again. It is zero once the guard is invalid.
    ///
    /// This is for a deadline that something outside this process enforces. A guard can turn invalid
    /// sooner, if the lock is taken by force. On `memory://` only `max_hold` limits this time.
    pub fn time_left(&self) -> Duration {
        self.hold().claim().time_left()
    }

    /// Resolves when the guard turns invalid, which is before the lock can go to another.
    ///
    /// Cancel safe.
    pub async fn lost(&self) {
        self.hold().claim().lost().await;
    }

    /// Runs `work` while the lock is held, and drops it as soon as the lock is lost.
    ///
    /// It is as cancel safe as `work`. The guard keeps the lock either way.
    ///
    /// # Errors
    ///
    /// [`LockError::Lost`] if the guard turned invalid before the work had ended.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        run_while(|| self.is_valid(), self.lost(), work).await
    }

    /// Releases the lock, and says whether it was held to the end.
    ///
    /// Cancel safe: the release goes on in the background.
    ///
    /// # Errors
    ///
    /// [`LockError::Lost`] if the lock had been lost. [`LockError::Unavailable`] if it was held to
    /// the end but the backend did not answer; the release is then repeated in the background.
    pub async fn unlock(mut self) -> Result<()> {
        let was_valid = self.is_valid();
        match self.leave() {
            Some(last) => last.release().await,
            None if was_valid => Ok(()),
            None => Err(LockError::Lost),
        }
    }

    pub(super) async fn downgrade(&mut self) -> Result<()> {
        if self.share.as_mut().is_none_or(OwnerShare::stop_writing) {
            self.hold().downgrade().await?;
        }
        self.is_valid().then_some(()).ok_or(LockError::Lost)
    }

    fn hold(&self) -> &Hold {
        self.hold.as_ref().expect("a guard in use has its hold")
    }

    /// Returns the hold if no other guard shares it.
    fn leave(&mut self) -> Option<Hold> {
        let hold = self.hold.take()?;
        match self.share.take() {
            Some(share) => share.leave(hold),
            None => Arc::into_inner(hold),
        }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.leave();
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard")
            .field("name", &self.name())
            .field("token", &self.token())
            .field("valid", &self.is_valid())
            .finish()
    }
}

/// Checks the guard before and after every poll of `work`, because a process that wakes from a
/// pause may poll its work before any timer has fired.
pub(super) async fn run_while<T>(
    is_valid: impl Fn() -> bool,
    lost: impl Future<Output = ()>,
    work: impl Future<Output = T>,
) -> Result<T> {
    let (mut lost, mut work) = (pin!(lost), pin!(work));
    poll_fn(|cx| {
        if !is_valid() {
            return Poll::Ready(Err(LockError::Lost));
        }
        match work.as_mut().poll(cx) {
            Poll::Ready(output) => Poll::Ready(is_valid().then_some(output).ok_or(LockError::Lost)),
            Poll::Pending => lost.as_mut().poll(cx).map(|()| Err(LockError::Lost)),
        }
    })
    .await
}
