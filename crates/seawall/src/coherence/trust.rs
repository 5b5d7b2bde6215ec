use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use crate::clock::Moment;

/// How long after a sync was sent its process may answer from memory.
pub(crate) const TRUST_TIME: Duration = Duration::from_secs(1);
/// How long writers count on that, with a margin for clocks that run at different rates.
pub(super) const MEMBERSHIP_TIME: Duration = Duration::from_millis(1050);

/// Whether this process has applied every invalidation that has returned `Ok` anywhere.
///
/// Check it before looking at what it covers: it is extended only after that is up to date.
#[derive(Default)]
pub(crate) struct Trust {
    until: AtomicU64,
}

impl Trust {
    #[inline]
    pub(crate) fn holds(&self, now: Moment) -> bool {
        now < self.until()
    }

    /// When the process last knew that its copies were current.
    pub(crate) fn last_confirmed(&self) -> Moment {
        self.until() - TRUST_TIME
    }

    pub(super) fn set_until(&self, until: Moment) {
        self.until.store(until.to_nanos(), Release);
    }

    #[inline]
    fn until(&self) -> Moment {
        Moment::from_nanos(self.until.load(Acquire))
    }
}
