//! A bounded queue of changes, ordered by a moment: when each is due, or when it was sent.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::clock::Moment;
use crate::key::Text;
use crate::store::{Change, Subject, Tag};

/// Room for about 250,000 changes of one short key each, or 900,000 keys in bulk.
const MOST_BYTES: usize = 64 * 1024 * 1024;
/// So that no merged change holds Redis up.
const TAGS_PER_CHANGE: usize = 64;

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

    /// Like [`push`](Self::push), but with a smaller limit, past which the oldest changes are dropped.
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

    /// Few changes with the same effect as all of these. The log keeps a limited number of changes,
    /// and a member that misses more than that has to drop its memory.
    pub(super) fn into_merged(self) -> Vec<Arc<Change>> {
        #[derive(Default)]
        struct Merged {
            keys: BTreeSet<Text>,
            tags: BTreeSet<Tag>,
            is_cleared: bool,
        }
        let mut caches = BTreeMap::<Arc<str>, Merged>::new();
        for change in self.changes.into_values() {
            let merged = caches.entry(Arc::clone(&change.cache)).or_default();
            merged.keys.extend(change.keys().iter().cloned());
            merged.tags.extend(change.tags());
            merged.is_cleared |= change.subject == Subject::Everything;
        }

        let mut changes = Vec::new();
        for (cache, merged) in caches {
            changes.extend(Change::parts(
                &cache,
                Subject::Keys(Vec::from_iter(merged.keys)),
            ));
            for tags in Vec::from_iter(merged.tags).chunks(TAGS_PER_CHANGE) {
                changes.push(Change::new(&cache, Subject::Tags(tags.to_vec())));
            }
            if merged.is_cleared {
                changes.push(Change::new(&cache, Subject::Everything));
            }
        }
        changes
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
