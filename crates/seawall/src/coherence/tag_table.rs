//! Tells the values in this process's memory when one of their tags has been invalidated.
//!
//! Each tag of a held value has one flag, which all values with that tag share. So an invalidation
//! costs the same however many values it reaches, and the invalidation of any other tag costs them
//! nothing. A value's tags are known only once it has been loaded, so the table also remembers the
//! latest invalidations, to check the time of the load against.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use crate::store::{Change, RecentTags, Tag};

#[derive(Default)]
pub(crate) struct TagTable {
    /// Counts the changes that have invalidated any tag.
    sequence: AtomicU64,
    /// Counts the changes that have set a flag. While it stands still, hits need not look at flags.
    flag_changes: AtomicU32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    recent: RecentTags,
    /// Only flags that are not set. A tag that has been invalidated gets a new one.
    flags: HashMap<Tag, Arc<AtomicBool>>,
    /// How many flags were in use when the unused ones were last removed.
    flags_in_use: usize,
    /// The tags of the whole caches that values here may depend on.
    tracked_caches: HashSet<Tag>,
}

/// The tags of one value, each with its flag.
#[derive(Default)]
pub(crate) struct TagFlags {
    flags: Box<[(Tag, Arc<AtomicBool>)]>,
    /// The table's count of flag changes when none of these was set.
    checked_at: AtomicU32,
}

impl TagFlags {
    pub(crate) fn tags(&self) -> impl Iterator<Item = Tag> {
        self.flags.iter().map(|(tag, _)| *tag)
    }

    pub(crate) fn is_invalidated(&self) -> bool {
        self.flags.iter().any(|(_, flag)| flag.load(Acquire))
    }

    /// The opposite of [`is_invalidated`](Self::is_invalidated), for a hit. It looks at the flags
    /// only if some flag in the table has been set since it last did.
    #[inline]
    pub(crate) fn are_valid(&self, table: &TagTable) -> bool {
        let flag_changes = table.flag_changes();
        if self.checked_at.load(Relaxed) != flag_changes {
            if self.is_invalidated() {
                return false;
            }
            self.checked_at.store(flag_changes, Relaxed);
        }
        true
    }
}

impl TagTable {
    /// Read it before a fetch begins, and give it to [`flags_for`](Self::flags_for) afterwards.
    pub(crate) fn sequence(&self) -> u64 {
        self.sequence.load(Acquire)
    }

    /// From now on, records the invalidated keys of the whole caches that are among `tags`.
    pub(crate) fn track_caches(&self, tags: &[Tag]) {
        let caches = tags.iter().filter(|tag| tag.is_whole_cache());
        self.state.lock().tracked_caches.extend(caches);
    }

    /// The flags for the tags of a value whose fetch began at `sequence`. With `None` the value is
    /// known to be invalidated, and all its flags are set.
    pub(crate) fn flags_for(&self, tags: &[Tag], sequence: Option<u64>) -> TagFlags {
        if tags.is_empty() {
            return TagFlags::default();
        }
        let mut state = self.state.lock();
        if state.flags.len() > 2 * state.flags_in_use + 1024 {
            state.remove_unused_flags();
        }
        let flag = |&tag: &Tag| match tag != Tag::UNTRACKED
            && sequence.is_some_and(|sequence| state.recent.unchanged_since(tag) <= sequence)
        {
            true => (tag, Arc::clone(state.flags.entry(tag).or_default())),
            false => (tag, Arc::new(AtomicBool::new(true))),
        };
        TagFlags {
            flags: tags.iter().map(flag).collect(),
            checked_at: self.flag_changes().wrapping_sub(1).into(),
        }
    }

    /// It changes whenever a held value may have been invalidated by a tag.
    #[inline]
    pub(crate) fn flag_changes(&self) -> u32 {
        self.flag_changes.load(Acquire)
    }

    pub(crate) fn remove_unused_flags(&self) {
        self.state.lock().remove_unused_flags();
    }

    pub(super) fn apply(&self, change: &Change) {
        let mut state = self.state.lock();
        let is_tracked = state
            .tracked_caches
            .contains(&Tag::whole_cache(&change.cache));
        if !is_tracked && change.tags().is_empty() {
            return;
        }
        let (sequence, mut has_set_a_flag) = (self.sequence() + 1, false);
        let dependency_tags = is_tracked.then(|| change.dependency_tags());
        for tag in change
            .tags()
            .iter()
            .copied()
            .chain(dependency_tags.into_iter().flatten())
        {
            state.recent.record(tag, sequence);
            if let Some(flag) = state.flags.remove(&tag) {
                flag.store(true, Release);
                has_set_a_flag = true;
            }
        }
        if has_set_a_flag {
            self.flag_changes.fetch_add(1, Release);
        }
        // This comes last, so that a fetch which reads the new number finds the flags set.
        self.sequence.store(sequence, Release);
    }
}

impl State {
    fn remove_unused_flags(&mut self) {
        self.flags.retain(|_, flag| Arc::strong_count(flag) > 1);
        self.flags_in_use = self.flags.len();
        self.flags.shrink_to(2 * self.flags_in_use);
    }
}
