//! Tags: the 64-bit names of whatever an entry can be invalidated by, apart from its own key.
//!
//! Users give tags to values. A dependency is a tag too: a value whose loader read a key of some
//! cache has that key's tag, and the tag of that whole cache.

use foldhash::HashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// How many of the latest invalidated tags are remembered. Redis remembers as many.
pub(crate) const REMEMBERED_TAGS: usize = 32_768;
/// Stands for a cache's name in what concerns all caches. No cache can have this name.
pub(crate) const ALL_CACHES: &str = "*";
/// Only the tags of whole caches are below this, which is how Redis's scripts know them.
const WHOLE_CACHE_LIMIT: u64 = 1 << 48;

/// A hash. A collision would only invalidate too much.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Tag(pub u64);

impl Tag {
    /// Marks a value that was built from something whose invalidations cannot be followed. It
    /// always counts as invalidated, and so does whatever is built from that value.
    pub(crate) const UNTRACKED: Self = Self(0);

    /// A user's tag, within one cache or [`ALL_CACHES`].
    pub(crate) fn new(cache: &str, name: &str) -> Self {
        Self(xxh3_64_with_seed(
            name.as_bytes(),
            Self::any_user_tag(cache).0,
        ))
    }

    /// It is invalidated along with every user's tag of the cache. An absence carries it, because
    /// it has no value to take tags from.
    pub(crate) fn any_user_tag(cache: &str) -> Self {
        Self(xxh3_64(cache.as_bytes()))
    }

    /// It is invalidated when the cache is cleared. The invalidations of a cache's keys are
    /// recorded only while some entry has this tag, so that other caches pay nothing.
    pub(crate) fn whole_cache(cache: &str) -> Self {
        Self(Self::any_user_tag(cache).0 % WHOLE_CACHE_LIMIT)
    }

    pub(crate) fn is_whole_cache(self) -> bool {
        self.0 < WHOLE_CACHE_LIMIT
    }

    /// From the tag of a whole cache, the tag of one of its keys.
    pub(crate) fn key(self, text: &[u8]) -> Self {
        Self(xxh3_64_with_seed(text, self.0) | WHOLE_CACHE_LIMIT)
    }

    /// From the tag of a whole cache, the tag that every invalidation in that cache invalidates.
    pub(crate) fn any_invalidation(self) -> Self {
        Self(!self.0)
    }

    pub(crate) fn decode_all(bytes: &[u8]) -> Vec<Self> {
        let (hashes, _) = bytes.as_chunks();
        hashes
            .iter()
            .map(|&hash| Self(u64::from_be_bytes(hash)))
            .collect()
    }
}

/// When tags were last invalidated, on any rising count. It stays bounded by forgetting the oldest.
#[derive(Default)]
pub(crate) struct RecentTags {
    /// The latest invalidation that has been forgotten.
    floor: u64,
    latest: HashMap<Tag, u64>,
}

impl RecentTags {
    pub(crate) fn record(&mut self, tag: Tag, at: u64) {
        self.latest.insert(tag, at);
        if self.latest.len() >= 2 * REMEMBERED_TAGS {
            let mut times: Vec<u64> = self.latest.values().copied().collect();
            self.floor = *times.select_nth_unstable(REMEMBERED_TAGS - 1).1;
            self.latest.retain(|_, at| *at > self.floor);
        }
    }

    /// The tag has surely not been invalidated after this.
    pub(crate) fn unchanged_since(&self, tag: Tag) -> u64 {
        self.latest.get(&tag).copied().unwrap_or(self.floor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forgotten_tag_still_counts_as_invalidated() {
        let mut recent = RecentTags::default();
        let last = 3 * REMEMBERED_TAGS as u64;
        (1..=last).for_each(|at| recent.record(Tag(at), at));

        assert!(recent.latest.len() < 2 * REMEMBERED_TAGS);
        assert!((1..=last).all(|at| recent.unchanged_since(Tag(at)) >= at));
        assert!(recent.unchanged_since(Tag(1)) <= last - REMEMBERED_TAGS as u64);
    }
}
