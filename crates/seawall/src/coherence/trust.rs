use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use serde::{Deserialize, Serialize};

use crate::clock::Moment;
use crate::store::TRUST_TIME;

/// What a process knows of the fleet's invalidations at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Footing {
    /// All of them, so it answers from memory.
    Trusted,
    /// Not all, so it asks Redis on each read. A process that keeps no copies is always so.
    #[default]
    Unsure,
    /// Redis is away, so it makes do with what it holds and with the database.
    CutOff,
}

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
