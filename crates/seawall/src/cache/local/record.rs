//! What the local tier's map holds, and the ways to look it up.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};

use papaya::Equivalent;

use crate::key::Text;
use crate::value::CachedValue;

const MOST_USES: u8 = 3;

pub(super) type Map = papaya::HashMap<RecordKey, Record, foldhash::fast::FixedState>;

pub(super) struct Record {
    /// Its weight includes that of the record and its key.
    pub cached: CachedValue,
    pub key_fingerprint: u64,
    /// From this moment on, a read starts a refresh.
    pub refresh_at: AtomicU64,
    pub uses: AtomicU8,
    pub is_in_main: AtomicBool,
}

impl Record {
    pub fn weight(&self) -> usize {
        self.cached.weight as usize
    }

    /// Counts a use. It stops writing once a key is hot, so that its readers share the cache line.
    #[inline]
    pub fn use_value(&self) -> &CachedValue {
        let uses = self.uses.load(Relaxed);
        if uses < MOST_USES {
            self.uses.store(uses + 1, Relaxed);
        }
        &self.cached
    }
}

/// Finds a record in eight bytes, so that the eviction queues hold no keys.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct RecordId {
    pub hash: u32,
    pub serial: u32,
}

pub(super) struct RecordKey {
    pub text: Text,
    pub id: RecordId,
}

pub(super) struct Lookup<'a> {
    pub text: &'a [u8],
    pub hash: u32,
}

impl Hash for RecordId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(self.hash);
    }
}

impl Hash for RecordKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl Hash for Lookup<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(self.hash);
    }
}

impl PartialEq for RecordKey {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for RecordKey {}

impl Equivalent<RecordKey> for RecordId {
    fn equivalent(&self, key: &RecordKey) -> bool {
        *self == key.id
    }
}

impl Equivalent<RecordKey> for Lookup<'_> {
    #[inline]
    fn equivalent(&self, key: &RecordKey) -> bool {
        are_equal(self.text, &key.text)
    }
}

/// Most keys are short, and then the call of `memcmp` would be a fifth of a hit.
#[inline]
fn are_equal(a: &[u8], b: &[u8]) -> bool {
    match a.len() {
        length if length != b.len() => false,
        0..8 => a.iter().zip(b).all(|(a, b)| a == b),
        8..=16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
        _ => a == b,
    }
}
