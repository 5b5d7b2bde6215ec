//! A value or an absence, as this process holds it and as callers get it.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::Moment;
use crate::codec::AnyValue;
use crate::coherence::{TagFlags, TagTable};
use crate::store::Tag;

/// A value, with what is known of its freshness. Made by [`Cache::get_entry`](crate::Cache::get_entry).
#[derive(Debug)]
#[non_exhaustive]
pub struct Entry<V> {
    /// The value.
    pub value: Arc<V>,
    /// The time since it was loaded, by whichever process.
    pub age: Duration,
    /// Whether it has expired, could not be checked during an outage, is the fallback, or was
    /// built from such a value.
    pub is_stale: bool,
}

impl<V> Clone for Entry<V> {
    fn clone(&self) -> Self {
        let value = Arc::clone(&self.value);
        Self { value, ..*self }
    }
}

#[derive(Clone)]
pub(crate) struct CachedValue {
    /// `None` for an absence.
    pub value: Option<AnyValue>,
    pub loaded_at: Moment,
    pub expires_at: Moment,
    /// Most values have none, and then take no room for them.
    pub conditions: Option<Arc<Conditions>>,
    /// The local tier's generation from before the value's fetch began.
    pub generation: u32,
    /// About how many bytes of memory the value and its conditions take.
    pub weight: u32,
}

/// What can end a value, besides its lifetime and the invalidation of its key.
pub(crate) struct Conditions {
    /// After this it is not served, not even as a stale value.
    pub deadline: Moment,
    pub tags: TagFlags,
}

impl CachedValue {
    /// An answer that is not kept, such as a fallback or a gate's denial.
    #[inline]
    pub fn uncached(value: Option<AnyValue>, now: Moment) -> Self {
        Self {
            value,
            loaded_at: now,
            expires_at: now,
            conditions: None,
            generation: 0,
            weight: 0,
        }
    }

    pub fn ttl(&self) -> Duration {
        self.expires_at.since(self.loaded_at)
    }

    pub fn deadline(&self) -> Moment {
        self.conditions
            .as_ref()
            .map_or(Moment::NEVER, |conditions| conditions.deadline)
    }

    pub fn tags(&self) -> impl Iterator<Item = Tag> {
        self.conditions
            .iter()
            .flat_map(|conditions| conditions.tags.tags())
    }

    pub fn has_dependencies(&self) -> bool {
        self.tags().any(Tag::is_whole_cache)
    }

    /// As [`has_invalidated_tag`](Self::has_invalidated_tag), negated and quick enough for a hit.
    #[inline]
    pub fn has_valid_tags(&self, table: &TagTable) -> bool {
        self.conditions
            .as_ref()
            .is_none_or(|conditions| conditions.tags.are_valid(table))
    }

    pub fn has_invalidated_tag(&self) -> bool {
        self.conditions
            .as_ref()
            .is_some_and(|conditions| conditions.tags.is_invalidated())
    }
}
