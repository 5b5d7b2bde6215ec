//! A value or an absence, as this process holds it and as callers get it.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::Moment;
use crate::store::Tag;

/// A value, with what is known of its freshness. Made by [`Cache::get_entry`](super::Cache::get_entry).
#[derive(Debug)]
#[non_exhaustive]
pub struct Entry<V> {
    /// The value.
    pub value: Arc<V>,
    /// The time since it was loaded, by whichever process.
    pub age: Duration,
    /// Whether it has expired, could not be checked during an outage, or is the fallback.
    pub is_stale: bool,
}

impl<V> Clone for Entry<V> {
    fn clone(&self) -> Self {
        let value = Arc::clone(&self.value);
        Self { value, ..*self }
    }
}

pub(super) struct Held<V> {
    /// `None` for an absence.
    pub value: Option<Arc<V>>,
    pub loaded_at: Moment,
    pub expires_at: Moment,
    /// Not a slice, whose pointer would make every record eight bytes larger.
    pub tags: Option<Arc<Vec<Tag>>>,
}

impl<V> Held<V> {
    pub fn tags(&self) -> &[Tag] {
        self.tags.as_deref().map_or(&[], Vec::as_slice)
    }

    pub fn ttl(&self) -> Duration {
        self.expires_at.since(self.loaded_at)
    }

    pub fn entry(&self, now: Moment, is_stale: bool) -> Option<Entry<V>> {
        Some(Entry {
            value: Arc::clone(self.value.as_ref()?),
            age: now.since(self.loaded_at),
            is_stale,
        })
    }
}

impl<V> Clone for Held<V> {
    fn clone(&self) -> Self {
        Self {
            value: self.value.clone(),
            tags: self.tags.clone(),
            ..*self
        }
    }
}

/// An entry that has just come from Redis or from the loader.
pub(super) struct Arrival<V> {
    pub held: Held<V>,
    pub encoded_bytes: usize,
    pub refresh_at: Moment,
}
