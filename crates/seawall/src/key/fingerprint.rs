//! Tells apart keys that have the same text form, by what their `Hash` implementation writes.

use std::any::TypeId;
use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::FixedState;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The same in every process, and for integers of any width.
///
/// Should a new Rust or a new version of a crate hash a type differently, the old entries in Redis
/// become misses, which is safe.
#[inline]
pub(crate) fn fingerprint(key: &(impl Hash + ?Sized)) -> u64 {
    let mut hasher = StableHasher(0);
    key.hash(&mut hasher);
    hasher.finish()
}

/// A quicker one for hits, which means nothing outside this process.
#[inline]
pub(crate) fn local_fingerprint(key: &(impl Hash + ?Sized)) -> u64 {
    FixedState::default().hash_one(key)
}

/// Whether no two keys of this type share a text form, so that a hit need not compare fingerprints.
#[inline]
pub(crate) fn has_unique_text<K: 'static>() -> bool {
    TypeId::of::<K>() == TypeId::of::<String>()
}

struct StableHasher(u64);

macro_rules! integers {
    ($($method:ident: $type:ty),+) => {$(
        #[inline]
        fn $method(&mut self, number: $type) {
            self.write_u64(number as u64);
        }
    )+};
}

impl Hasher for StableHasher {
    integers!(write_u8: u8, write_u16: u16, write_u32: u32, write_usize: usize);
    integers!(write_i8: i8, write_i16: i16, write_i32: i32, write_i64: i64, write_isize: isize);

    #[inline]
    fn write_u64(&mut self, number: u64) {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let mixed = (self.0 ^ number).wrapping_add(1).wrapping_mul(GOLDEN_RATIO);
        self.0 = mixed.rotate_left(29);
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0 = xxh3_64_with_seed(bytes, self.0);
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_ignores_widths_and_borrowing_but_not_order() {
        assert_eq!(
            fingerprint(&(7_u8, "en")),
            fingerprint(&(7_i64, String::from("en")))
        );
        assert_ne!(fingerprint(&(1, 2)), fingerprint(&(2, 1)));
        assert_ne!(fingerprint(&42), fingerprint("42"));
    }
}
