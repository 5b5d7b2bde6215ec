//! What a loader has read from caches, which its value then depends on (promise C7).

use std::collections::BTreeSet;

use super::cached::CachedValue;
use crate::clock::Moment;
use crate::store::{ALL_CACHES, Tag};

/// The most dependencies of one value, and of all values of a batch together. Past either limit
/// a value depends on every key of the caches that were read.
const MOST_DEPENDENCIES: usize = 1024;
const MOST_DEPENDENCIES_OF_A_BATCH: usize = 100_000;

#[derive(Clone, Default)]
pub(crate) struct Dependencies {
    pub tags: BTreeSet<Tag>,
    /// Whether one of the values had been invalidated by the time the loader got it.
    pub has_invalidated_value: bool,
    /// The earliest hard deadline of those values.
    deadline: Option<Moment>,
    /// How many reads have not given a current answer: they gave a stale value, a fallback or an
    /// error, or the loader did not wait for them.
    reads_without_fresh_answer: usize,
}

impl Dependencies {
    /// `cache` is the tag of the whole cache that is read.
    pub fn begin_read(&mut self, cache: Tag, key: &[u8]) {
        self.tags.extend([cache, cache.key(key)]);
        self.reads_without_fresh_answer += 1;
    }

    pub fn add_answer(&mut self, cached: &CachedValue, is_stale: bool) {
        self.tags.extend(cached.tags());
        self.has_invalidated_value |= cached.has_invalidated_tag();
        self.deadline = Some(self.deadline().min(cached.deadline()));
        // A task that the loader spawned may answer after the load has taken its dependencies.
        let reads = &mut self.reads_without_fresh_answer;
        *reads = reads.saturating_sub(usize::from(!is_stale));
    }

    pub(super) fn deadline(&self) -> Moment {
        self.deadline.unwrap_or(Moment::NEVER)
    }

    pub(super) fn has_stale_value(&self) -> bool {
        self.reads_without_fresh_answer > 0
    }

    /// The tags for each value of a batch of this size.
    pub(super) fn bounded_tags(&self, batch_size: usize) -> Vec<Tag> {
        let tags = self.tags.iter().copied();
        if tags.len() <= MOST_DEPENDENCIES.min(MOST_DEPENDENCIES_OF_A_BATCH / batch_size) {
            return tags.collect();
        }
        let caches = tags.filter(|tag| tag.is_whole_cache());
        caches
            .flat_map(|cache| [cache, cache.any_invalidation()])
            .chain([Tag::any_user_tag(ALL_CACHES)])
            .collect()
    }
}
