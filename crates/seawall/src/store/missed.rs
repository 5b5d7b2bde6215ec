//! What readers need to know of the deletions that a writer could not make, because a shard was away.

use std::ops::RangeInclusive;
use std::sync::Arc;

/// The slots that may still have invalidated entries, each range with the position of the last change
/// that missed it. Until the deletions have been made, an entry there counts only if its load began at
/// that position or later. See `docs/failover-design.md`.
#[derive(Clone, Default)]
pub(crate) struct MissedDeletions(Option<Arc<Ranges>>);

struct Ranges {
    slot_of: fn(&[u8]) -> u16,
    positions: Vec<(RangeInclusive<u16>, u64)>,
}

impl MissedDeletions {
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    pub(super) fn new(
        slot_of: fn(&[u8]) -> u16,
        positions: Vec<(RangeInclusive<u16>, u64)>,
    ) -> Self {
        Self((!positions.is_empty()).then(|| Arc::new(Ranges { slot_of, positions })))
    }

    /// The position of the last change that missed the key's slot, or 0.
    pub(crate) fn last_for(&self, key: &[u8]) -> u64 {
        let Some(ranges) = &self.0 else {
            return 0;
        };
        let slot = (ranges.slot_of)(key);
        let covering = ranges
            .positions
            .iter()
            .filter(|(slots, _)| slots.contains(&slot));
        covering.map(|(_, position)| *position).max().unwrap_or(0)
    }
}
