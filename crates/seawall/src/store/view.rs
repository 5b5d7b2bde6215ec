//! What a process knows of the log: enough to tell whether a stored entry still counts.

use std::collections::HashMap;
use std::time::Duration;

use super::{Change, ServerRun, Subject, Tag, TagMarks};
use crate::clock::Moment;

/// A place in the log. Positions compare only within one epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LogPosition {
    pub epoch: u64,
    pub position: u64,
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
    pub clears: HashMap<String, u64>,
    pub tags: TagMarks,
}

impl View {
    pub(crate) fn new(run: ServerRun, stamp: LogPosition, clock: ServerClock) -> Self {
        Self {
            run,
            stamp,
            clock,
            clears: HashMap::new(),
            tags: TagMarks::default(),
        }
    }

    /// The view of a process that has seen no log; it admits nothing.
    pub(crate) fn blank() -> Self {
        let clock = ServerClock {
            sent: Moment::PAST,
            received: Moment::PAST,
            micros: 0,
        };
        Self::new(ServerRun::default(), LogPosition::default(), clock)
    }

    /// Whether nothing has outdated an entry whose load began at `stamp`. An invalidation of its
    /// key leaves no mark here: it deletes the entry and revokes the lease.
    pub(crate) fn admits(&self, cache: &str, stamp: LogPosition, tags: &[Tag]) -> bool {
        stamp.epoch == self.stamp.epoch
            && self
                .clears
                .get(cache)
                .is_none_or(|&at| at <= stamp.position)
            && !self.tags.outdate(tags, stamp.position)
    }

    pub(crate) fn mark(&mut self, change: &Change, at: LogPosition) {
        if at.epoch != self.stamp.epoch {
            return;
        }
        match &change.subject {
            Subject::Keys(_) => {}
            Subject::Tags(tags) => tags.iter().for_each(|&t| self.tags.mark(t, at.position)),
            Subject::Everything => {
                let cleared = self.clears.entry(change.cache.to_string()).or_default();
                *cleared = at.position.max(*cleared);
            }
        }
    }
}
