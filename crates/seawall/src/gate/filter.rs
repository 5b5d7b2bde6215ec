//! The set of keys that may exist, in either of its forms.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::RwLock;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::bloom::{BLOCK_BYTES, Bloom, keys_per_block};

/// Enough for a billion keys at the default error rate.
pub(super) const MOST_BYTES: usize = 2 * 1024 * 1024 * 1024;
/// A filter is rebuilt at this much of its capacity, where it errs under three times as often...
const OVERFULL: f64 = 1.15;
/// ...for this many times the keys that it has.
const GROWTH: f64 = 1.2;

/// What the user asked for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Design {
    Bloom { expected: u64, error_rate: f64 },
    Whitelist,
}

/// What one filter was made as. It is part of the stored manifest.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(super) enum Shape {
    Bloom { blocks: usize, capacity: u64 },
    Whitelist,
}

impl Design {
    /// The shape for a database that is known to have `keys` keys.
    pub fn shape(self, keys: u64) -> Shape {
        let Self::Bloom {
            expected,
            error_rate,
        } = self
        else {
            return Shape::Whitelist;
        };
        let capacity = if keys > expected {
            (keys as f64 * GROWTH) as u64
        } else {
            expected
        };
        let blocks = (capacity as f64 / keys_per_block(error_rate)).ceil() as usize;
        let blocks = blocks.clamp(1, MOST_BYTES / BLOCK_BYTES);
        Shape::Bloom { blocks, capacity }
    }
}

impl Shape {
    pub fn is_at_the_limit(self) -> bool {
        matches!(self, Self::Bloom { blocks, .. } if blocks >= MOST_BYTES / BLOCK_BYTES)
    }

    /// Whether a filter of this shape will do where `least` is wanted.
    pub fn covers(self, least: Self) -> bool {
        match (self, least) {
            (Self::Bloom { blocks, .. }, Self::Bloom { blocks: least, .. }) => {
                (least..=MOST_BYTES / BLOCK_BYTES).contains(&blocks)
            }
            _ => self == least,
        }
    }

    /// Whether a stored filter of this shape can have so many bytes.
    pub fn fits(self, bytes: usize) -> bool {
        let is_whole = match self {
            Self::Bloom { blocks, .. } => blocks.checked_mul(BLOCK_BYTES) == Some(bytes),
            Self::Whitelist => true,
        };
        is_whole && bytes <= MOST_BYTES
    }

    pub fn is_overfull(self, keys: u64) -> bool {
        let Self::Bloom { capacity, .. } = self else {
            return false;
        };
        keys as f64 > capacity as f64 * OVERFULL && !self.is_at_the_limit()
    }
}

enum Set {
    Bloom(Bloom),
    Whitelist(RwLock<RoaringTreemap>),
}

/// Keys are only ever added, so it can be filled from several sides in any order.
pub(super) struct Filter {
    pub shape: Shape,
    set: Set,
    keys: AtomicU64,
}

impl Filter {
    pub fn new(shape: Shape) -> Self {
        let set = match shape {
            Shape::Bloom { blocks, .. } => Set::Bloom(Bloom::new(blocks)),
            Shape::Whitelist => Set::Whitelist(RwLock::default()),
        };
        let keys = AtomicU64::new(0);
        Self { shape, set, keys }
    }

    /// Adds an invalidated key, which most often is one that it has.
    pub fn add(&self, text: &[u8]) {
        if self.insert(text) == Some(true) {
            self.keys.fetch_add(1, Relaxed);
        }
    }

    /// Adds a key that the scan found, unless it is one that a whitelist cannot hold.
    pub fn add_scanned(&self, text: &[u8]) -> Option<()> {
        // Always counted: a filter that is far too small finds every key to be there already.
        self.keys.fetch_add(1, Relaxed);
        self.insert(text).map(drop)
    }

    #[inline]
    pub fn may_contain(&self, text: &[u8]) -> bool {
        match &self.set {
            Set::Bloom(bloom) => bloom.may_contain(text),
            Set::Whitelist(ids) => id(text).is_none_or(|id| ids.read().contains(id)),
        }
    }

    /// About how many keys it has.
    pub fn keys(&self) -> u64 {
        self.keys.load(Relaxed)
    }

    pub fn is_overfull(&self) -> bool {
        self.shape.is_overfull(self.keys())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        match &self.set {
            Set::Bloom(bloom) => bloom.to_bytes(),
            Set::Whitelist(ids) => {
                let mut bytes = Vec::new();
                // Writing to memory cannot fail.
                let _ = ids.read().serialize_into(&mut bytes);
                bytes
            }
        }
    }

    /// Adds the `keys` keys of a stored filter of the same shape, unless it is damaged.
    pub fn merge(&self, bytes: &[u8], keys: u64) -> Option<()> {
        self.keys.fetch_add(keys, Relaxed);
        match &self.set {
            Set::Bloom(bloom) => bloom.merge(bytes),
            Set::Whitelist(ids) => {
                let stored = RoaringTreemap::deserialize_from(bytes).ok()?;
                *ids.write() |= stored;
                Some(())
            }
        }
    }

    /// Gives whether the key was new.
    fn insert(&self, text: &[u8]) -> Option<bool> {
        match &self.set {
            Set::Bloom(bloom) => Some(bloom.add(text)),
            Set::Whitelist(ids) => id(text).map(|id| ids.write().insert(id)),
        }
    }
}

/// Only the low 64 bits count. Two ids that share them could at worst let a read through.
#[inline]
fn id(text: &[u8]) -> Option<u64> {
    let id: i128 = str::from_utf8(text).ok()?.parse().ok()?;
    Some(id as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_filters_do_no_harm() {
        let bloom = Shape::Bloom {
            blocks: 2,
            capacity: 9,
        };
        for shape in [bloom, Shape::Whitelist] {
            let sample = Filter::new(shape);
            for id in ["1", "2", "70000", "-5"] {
                sample.add(id.as_bytes());
            }
            crate::fuzz::survives(&[&sample.to_bytes()], |bytes| {
                let filter = Filter::new(shape);
                filter.add(b"3");
                filter.merge(bytes, u64::MAX);
                assert!(filter.may_contain(b"3"));
            });
        }
    }
}
