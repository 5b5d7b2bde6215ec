//! Explains the pause in grants to those who meet it.
//!
//! A Redis that has restarted or taken over from another may lack locks that are still held. So
//! nothing is granted until those have been renewed or have run out. The scripts enforce that.

use std::time::Duration;

use parking_lot::Mutex;

use crate::BoxError;
use crate::clock::Moment;
use crate::lock::error::LockError;

/// When the pauses that the scripts have reported end.
pub(super) struct PauseNotice(Mutex<Moment>);

impl PauseNotice {
    pub fn new() -> Self {
        Self(Mutex::new(Moment::PAST))
    }

    /// Logs a warning, once for each pause.
    pub fn record(&self, time_left: Duration) {
        let (now, mut end) = (Moment::now(), self.0.lock());
        if *end < now {
            tracing::warn!("{}", explanation(time_left));
        }
        *end = (now + time_left).max(*end);
    }

    pub fn end(&self) -> Moment {
        *self.0.lock()
    }

    /// Forgets a pause that has been ended early.
    pub fn clear(&self) {
        *self.0.lock() = Moment::PAST;
    }

    /// The error for a `try_` call on a lock that looks free, which must not be taken for busy.
    pub fn error(&self) -> LockError {
        let cause = BoxError::from(explanation(self.0.lock().remaining()));
        LockError::Unavailable(cause.into())
    }
}

fn explanation(time_left: Duration) -> String {
    format!(
        "Redis has just started or failed over and may lack locks that are still held, so it grants \
         none for another {:.1} s (for a new test server, add `restart_wait=off` to the URL)",
        time_left.as_secs_f64()
    )
}
