//! Maps keys to slots, and slots to a connection's nodes.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use redis::{Arg, Cmd};

use super::server::Primary;

pub(crate) const SLOTS: u16 = 16_384;

/// For each slot, the index of its primary. An outdated entry costs only a redirect.
pub(super) struct Slots(Box<[AtomicU16]>);

impl Slots {
    pub(super) fn of(primaries: &[Primary]) -> Self {
        let slots = Self((0..SLOTS).map(|_| AtomicU16::new(0)).collect());
        for (node, primary) in primaries.iter().enumerate() {
            let owned = primary.slots.iter().cloned().flatten();
            owned.for_each(|slot| slots.set(slot, node));
        }
        slots
    }

    pub(super) fn node_of(&self, key: &[u8]) -> usize {
        self.node_of_slot(slot_of(key))
    }

    pub(super) fn node_of_slot(&self, slot: u16) -> usize {
        self.0[usize::from(slot % SLOTS)].load(Relaxed).into()
    }

    pub(super) fn set(&self, slot: u16, node: usize) {
        self.0[usize::from(slot % SLOTS)].store(node as u16, Relaxed);
    }
}

/// The first key of a script call, or else the first argument.
pub(super) fn key_of(command: &Cmd) -> &[u8] {
    let mut words = command.args_iter().filter_map(|word| match word {
        Arg::Simple(bytes) => Some(bytes),
        _ => None,
    });
    let is_script = words.next().is_some_and(|name| name.starts_with(b"EVAL"));
    words.nth(if is_script { 2 } else { 0 }).unwrap_or_default()
}

pub(crate) fn slot_of(key: &[u8]) -> u16 {
    let tag = key.iter().position(|&byte| byte == b'{').and_then(|open| {
        let rest = &key[open + 1..];
        Some(&rest[..rest.iter().position(|&byte| byte == b'}')?])
    });
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(hashed) % SLOTS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_tag_counts_and_only_if_it_is_not_empty() {
        assert_eq!(slot_of(b"123456789"), 0x31c3);
        assert_eq!(slot_of(b"a{123456789}b{c}"), 0x31c3);
        assert_ne!(slot_of(b"a{}{123456789}"), 0x31c3);
        assert_eq!(slot_of(b"a{{b}}"), slot_of(b"{b"));
    }
}
