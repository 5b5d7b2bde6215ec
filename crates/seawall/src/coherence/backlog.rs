//! A bounded queue of changes, each with the moment that it matters from.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::clock::Moment;
use crate::store::{Change, Subject};

/// Room for about 250,000 changes of one short key each, or 900,000 keys in bulk.
const MOST_BYTES: usize = 64 * 1024 * 1024;

#[derive(Default)]
pub(super) struct Backlog {
    changes: BTreeMap<(Moment, u64), Arc<Change>>,
    pushed: u64,
    bytes: usize,
}

impl Backlog {
    /// Past the limit, each cache's changes become one `clear`, which covers them all.
    pub(super) fn push(&mut self, at: Moment, change: Arc<Change>) {
        self.insert(at, change);
        if self.bytes <= MOST_BYTES {
            return;
        }
        tracing::warn!("too many invalidations are waiting; clearing their caches instead");
        let changes = std::mem::take(self).changes.into_iter();
        let latest: HashMap<_, _> = changes
            .map(|((at, _), change)| (Arc::clone(&change.cache), at))
            .collect();
        for (cache, at) in latest {
            self.insert(at, Change::new(&cache, Subject::Everything));
        }
    }

    /// For a record that need not be whole: forgets the oldest changes to stay small.
    pub(super) fn push_forgetting(&mut self, at: Moment, change: Arc<Change>) {
        self.insert(at, change);
        while self.bytes > MOST_BYTES / 8 {
            self.pop_due(Moment::NEVER);
        }
    }

    /// The earliest change, if its moment is not after `limit`.
    pub(super) fn pop_due(&mut self, limit: Moment) -> Option<Arc<Change>> {
        let first = self.changes.first_entry().filter(|e| e.key().0 <= limit)?;
        let change = first.remove();
        self.bytes -= change.weight();
        Some(change)
    }

    pub(super) fn len(&self) -> usize {
        self.changes.len()
    }

    pub(super) fn next_due(&self) -> Option<Moment> {
        self.changes.first_key_value().map(|((at, _), _)| *at)
    }

    fn insert(&mut self, at: Moment, change: Arc<Change>) {
        self.bytes += change.weight();
        self.pushed += 1;
        self.changes.insert((at, self.pushed), change);
    }
}
