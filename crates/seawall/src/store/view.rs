//! What a process knows of the log: enough to tell whether a stored entry still counts.

use std::collections::HashMap;
use std::time::Duration;

use super::{ALL_CACHES, MissedDeletions, ServerRun};
use crate::clock::Moment;

/// A place in the log. Positions compare only within one epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LogPosition {
    pub epoch: u64,
    pub position: u64,
}

impl LogPosition {
    /// Whether it is earlier than `other`. One of another epoch counts as earlier.
    pub(crate) fn is_before(self, other: Self) -> bool {
        self.epoch != other.epoch || self.position < other.position
    }
}

/// One reading of the server's clock, taken at some moment between `sent` and `received`.
/// Both conversions err early, so that passing a deadline on never lengthens it.
#[derive(Clone, Copy)]
pub(crate) struct ServerClock {
    pub sent: Moment,
    pub received: Moment,
    pub micros: u64,
}

impl ServerClock {
    pub(crate) fn local(self, micros: u64) -> Moment {
        if micros == u64::MAX {
            return Moment::NEVER;
        }
        match micros.checked_sub(self.micros) {
            Some(ahead) => self.sent + Duration::from_micros(ahead),
            None => self.sent - Duration::from_micros(self.micros - micros),
        }
    }

    pub(crate) fn server(self, moment: Moment) -> u64 {
        if moment == Moment::NEVER {
            return u64::MAX;
        }
        let ahead = moment.since(self.received).as_micros() as u64;
        let behind = self.received.since(moment).as_micros() as u64;
        self.micros.saturating_add(ahead).saturating_sub(behind)
    }
}

pub(crate) struct View {
    pub run: ServerRun,
    pub stamp: LogPosition,
    pub clock: ServerClock,
    /// Where each cache was last cleared.
    pub clears: HashMap<String, u64>,
    pub missed: MissedDeletions,
    /// The last of this process's own changes that missed a shard. Only a sync tells which slots
    /// those were, so the view is incomplete until it has reached this position.
    pub last_own_missed: u64,
}

impl View {
    pub(crate) fn new(run: ServerRun, stamp: LogPosition, clock: ServerClock) -> Self {
        Self {
            run,
            stamp,
            clock,
            clears: HashMap::new(),
            missed: MissedDeletions::default(),
            last_own_missed: 0,
        }
    }

    /// The view of a process that has seen no log; no entry is valid in it.
    pub(crate) fn blank() -> Self {
        let clock = ServerClock {
            sent: Moment::PAST,
            received: Moment::PAST,
            micros: 0,
        };
        Self::new(ServerRun::default(), LogPosition::default(), clock)
    }

    /// The cache's entries are outdated if their load began before this. An invalidation of a
    /// single key leaves no trace here: it deletes the entry and revokes the lease.
    pub(crate) fn valid_from(&self, cache: &str) -> LogPosition {
        let cleared_at = |name| self.clears.get(name).copied().unwrap_or(0);
        LogPosition {
            epoch: self.stamp.epoch,
            position: cleared_at(cache).max(cleared_at(ALL_CACHES)),
        }
    }

    pub(crate) fn record_own_missed(&mut self, at: LogPosition) {
        if at.epoch == self.stamp.epoch {
            self.last_own_missed = at.position;
        }
    }

    pub(crate) fn record_clear(&mut self, cache: &str, at: LogPosition) {
        if at.epoch == self.stamp.epoch {
            let cleared = self.clears.entry(cache.to_owned()).or_default();
            *cleared = at.position.max(*cleared);
        }
    }
}
