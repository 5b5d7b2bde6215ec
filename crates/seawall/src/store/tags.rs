//! Tags, and when each was last invalidated.

use foldhash::HashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// As many as Redis keeps.
const KEPT_TAGS: usize = 32_768;

/// The hash of a tag within its cache. A collision would only invalidate too much.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Tag(pub u64);

impl Tag {
    pub(crate) fn new(cache: &str, name: &str) -> Self {
        Self(xxh3_64_with_seed(name.as_bytes(), Self::absence(cache).0))
    }

    /// An absence has no value to take tags from, so it carries this tag, which is invalidated
    /// along with every other.
    pub(crate) fn absence(cache: &str) -> Self {
        Self(xxh3_64(cache.as_bytes()))
    }

    pub(crate) fn decode_all(bytes: &[u8]) -> Vec<Self> {
        let (hashes, _) = bytes.as_chunks();
        hashes
            .iter()
            .map(|&h| Self(u64::from_be_bytes(h)))
            .collect()
    }
}

/// When tags were last invalidated, on any rising count. It stays bounded by forgetting the
/// oldest, after which every tagged entry from before them counts as invalidated.
#[derive(Default)]
pub(crate) struct TagMarks {
    pub floor: u64,
    latest: HashMap<Tag, u64>,
}

impl TagMarks {
    pub(crate) fn mark(&mut self, tag: Tag, at: u64) {
        let latest = self.latest.entry(tag).or_default();
        *latest = at.max(*latest);

        if self.latest.len() >= 2 * KEPT_TAGS {
            let mut marks: Vec<u64> = self.latest.values().copied().collect();
            self.floor = self.floor.max(*marks.select_nth_unstable(KEPT_TAGS - 1).1);
            self.latest.retain(|_, at| *at > self.floor);
        }
    }

    /// Whether one of `tags` was invalidated after `loaded`.
    pub(crate) fn outdate(&self, tags: &[Tag], loaded: u64) -> bool {
        tags.iter()
            .any(|tag| loaded < self.floor.max(self.latest.get(tag).copied().unwrap_or(0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forgotten_tag_still_outdates_what_it_did() {
        let mut marks = TagMarks::default();
        let last = 3 * KEPT_TAGS as u64;
        (1..=last).for_each(|at| marks.mark(Tag(at), at));

        assert!(marks.latest.len() < 2 * KEPT_TAGS);
        assert!((1..=last).all(|at| marks.outdate(&[Tag(at)], at - 1)));
        assert!(!marks.outdate(&[Tag(1)], last - KEPT_TAGS as u64));
        assert!(!marks.outdate(&[], 0));
    }
}
