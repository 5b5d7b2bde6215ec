//! The id under which a client stores its claims in one hash.
//!
//! A client hears of its grants on the channel `KEY:ID`. Some services let a script publish only to
//! channels in the slot of its keys. So the id begins with a hash tag that has the same slot as the
//! key, and the channel then falls into that slot too.

use std::sync::LazyLock;

use crate::redis::{SLOTS, slot_of};

pub(super) const CLIENT_ID_BYTES: usize = 16;
const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

/// For each slot, the lowest number whose tag lies in it. A search for each client would hold up the
/// thread on which all standby connections renew their locks.
static TAG_NUMBERS: LazyLock<Box<[u16]>> = LazyLock::new(|| {
    let mut numbers = vec![0; usize::from(SLOTS)];
    for number in (0..=u16::MAX).rev() {
        numbers[usize::from(slot_of(&tag(number)))] = number;
    }
    numbers.into()
});

/// `{TAG}`, and then 60 of the random bits in `client`, which is sixteen hexadecimal digits.
pub(super) fn client_id(key: &str, client: &str) -> String {
    let tag = tag(TAG_NUMBERS[usize::from(slot_of(key.as_bytes()))]);
    let random = u64::from_str_radix(client, 16).expect("a client's id is hexadecimal");
    let letters = (0..10).map(|position| ALPHABET[(random >> (6 * position)) as usize % 64]);
    let id = std::iter::once(b'{').chain(tag).chain(*b"}").chain(letters);
    id.map(char::from).collect()
}

/// Four characters from `@` to `O`, each of which has four bits of `number`.
fn tag(number: u16) -> [u8; 4] {
    [12, 8, 4, 0].map(|shift| b'@' | (number >> shift) as u8 & 0xf)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_slot_has_a_tag() {
        let slots: HashSet<_> = (0..=u16::MAX).map(|n| slot_of(&tag(n))).collect();
        assert_eq!(slots.len(), 16_384);
    }

    #[test]
    fn the_channel_is_in_the_slot_of_its_key() {
        for key in ["seawall:locks:v1", "shop:é:locks:v1:15"] {
            let [id, other] = ["0123456789abcdef", "0123456789abcdee"].map(|c| client_id(key, c));
            assert!(id.len() == CLIENT_ID_BYTES && id != other);
            assert_eq!(
                slot_of(format!("{key}:{id}").as_bytes()),
                slot_of(key.as_bytes())
            );
        }
    }
}
