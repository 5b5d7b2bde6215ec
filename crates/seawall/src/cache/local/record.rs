//! What the local tier's map holds, and the ways to look it up.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};

use papaya::Equivalent;

use crate::cache::held::Held;
use crate::key::Text;

const MOST_USES: u8 = 3;

pub(super) type Map<V> = papaya::HashMap<Name, Record<V>, foldhash::fast::FixedState>;

pub(super) struct Record<V> {
    pub held: Held<V>,
    /// The moment until which reads start no refresh.
    pub calm_until: AtomicU64,
    /// The tick at which it was last found current.
    pub checked: AtomicU64,
    pub weight: u32,
    pub uses: AtomicU8,
    pub is_proven: AtomicBool,
}

impl<V> Record<V> {
    /// Stops writing once a key is hot, so that its readers share the cache line.
    #[inline]
    pub fn note_use(&self) {
        let uses = self.uses.load(Relaxed);
        if uses < MOST_USES {
            self.uses.store(uses + 1, Relaxed);
        }
    }
}

/// Finds a record in eight bytes, so that the eviction queues hold no keys.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Ticket {
    pub hash: u32,
    pub serial: u32,
}

pub(super) struct Name {
    pub text: Text,
    pub ticket: Ticket,
}

pub(super) struct Probe<'a> {
    pub text: &'a [u8],
    pub hash: u32,
}

impl Hash for Ticket {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(self.hash);
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.ticket.hash(state);
    }
}

impl Hash for Probe<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(self.hash);
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Name {}

impl Equivalent<Name> for Ticket {
    fn equivalent(&self, name: &Name) -> bool {
        *self == name.ticket
    }
}

impl Equivalent<Name> for Probe<'_> {
    #[inline]
    fn equivalent(&self, name: &Name) -> bool {
        self.text == name.text.as_slice()
    }
}
