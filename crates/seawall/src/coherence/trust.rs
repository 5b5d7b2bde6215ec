use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::Moment;

/// What a process knows of the fleet's invalidations at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Footing {
    /// It knows of all of them, so it answers from memory.
    Trusted,
    /// It may have missed some, so it asks Redis on each read. This is no outage, and a process that
    /// keeps no copies is always in this state.
    #[default]
    Unsure,
    /// Redis is away, so it answers from what it holds and from the database.
    CutOff,
}

/// Whether this process has applied every invalidation that has returned `Ok` anywhere.
///
/// A reader checks it first and the local tier second, because the log reader updates them in the
/// opposite order.
#[derive(Default)]
pub(crate) struct Trust {
    until: AtomicU64,
    confirmed: AtomicU64,
}

impl Trust {
    #[inline]
    pub(crate) fn holds(&self, now: Moment) -> bool {
        now < self.until()
    }

    /// When the process last knew that its copies were current.
    pub(crate) fn last_confirmed(&self) -> Moment {
        Moment::from_nanos(self.confirmed.load(Acquire))
    }

    /// The process has applied all that the log had at `confirmed`.
    pub(super) fn renew(&self, confirmed: Moment, lasts: Duration) {
        self.confirmed.store(confirmed.to_nanos(), Release);
        self.until.store((confirmed + lasts).to_nanos(), Release);
    }

    pub(super) fn revoke(&self) {
        self.renew(Moment::PAST, Duration::ZERO);
    }

    #[inline]
    fn until(&self) -> Moment {
        Moment::from_nanos(self.until.load(Acquire))
    }
}
