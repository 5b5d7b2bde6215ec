//! A Bloom filter whose check reads one cache line. Its bit layout is a stored format.
//!
//! A key's XXH3-128 hash picks a block of eight words by its high half, and one bit in each word
//! by six bits at a time of its low half.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use xxhash_rust::xxh3::xxh3_128;

pub(super) const BLOCK_BYTES: usize = size_of::<Block>();

#[derive(Default)]
#[repr(align(64))]
struct Block([AtomicU64; 8]);

pub(super) struct Bloom(Box<[Block]>);

impl Bloom {
    pub fn new(blocks: usize) -> Self {
        Self((0..blocks).map(|_| Block::default()).collect())
    }

    /// Gives `false` if the key seemed to be there already.
    pub fn add(&self, key: &[u8]) -> bool {
        let mut is_new = false;
        for (word, bit) in self.bits(key) {
            if word.load(Relaxed) & bit == 0 {
                word.fetch_or(bit, Relaxed);
                is_new = true;
            }
        }
        is_new
    }

    #[inline]
    pub fn may_contain(&self, key: &[u8]) -> bool {
        // Without a branch for each word, which could not be predicted.
        let missing =
            |missing, (word, bit): (&AtomicU64, u64)| missing | (!word.load(Relaxed) & bit);
        self.bits(key).fold(0, missing) == 0
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.0.len() * BLOCK_BYTES);
        for word in self.words() {
            bytes.extend_from_slice(&word.load(Relaxed).to_le_bytes());
        }
        bytes
    }

    /// Adds the keys of a filter of the same size.
    pub fn merge(&self, bytes: &[u8]) -> Option<()> {
        (bytes.len() == self.0.len() * BLOCK_BYTES).then(|| {
            for (word, other) in self.words().zip(bytes.as_chunks().0) {
                word.fetch_or(u64::from_le_bytes(*other), Relaxed);
            }
        })
    }

    fn words(&self) -> impl Iterator<Item = &AtomicU64> {
        self.0.iter().flat_map(|block| &block.0)
    }

    #[inline]
    fn bits(&self, key: &[u8]) -> impl Iterator<Item = (&AtomicU64, u64)> {
        let hash = xxh3_128(key);
        let block = &self.0[(((hash >> 64) * self.0.len() as u128) >> 64) as usize];
        let bit = move |index: usize| 1 << ((hash as u64 >> (6 * index)) & 63);
        (block.0.iter().enumerate()).map(move |(index, word)| (word, bit(index)))
    }
}

/// The mean number of keys that a block can take at this rate of false positives.
pub(super) fn keys_per_block(error_rate: f64) -> f64 {
    let (mut low, mut high) = (0.0, 256.0);
    for _ in 0..32 {
        let middle = f64::midpoint(low, high);
        if error_rate_at(middle) > error_rate {
            high = middle;
        } else {
            low = middle;
        }
    }
    low
}

/// Sums over the number of keys in a block, which follows a Poisson distribution.
fn error_rate_at(mean: f64) -> f64 {
    let (mut chance, mut rate) = ((-mean).exp(), 0.0);
    for keys in 1..512 {
        chance *= mean / f64::from(keys);
        rate += chance * (1.0 - (63.0_f64 / 64.0).powi(keys)).powi(8);
    }
    rate
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_pinned() {
        // The XXH3-128 hash of no bytes is 99aa06d3014798d8 6001c324468d497f.
        let bloom = Bloom::new(5);
        bloom.add(b"");
        let mut expected = vec![0; 5 * BLOCK_BYTES];
        for (word, bit) in [63, 37, 20, 35, 6, 17, 50, 48].into_iter().enumerate() {
            expected[3 * BLOCK_BYTES + 8 * word + bit / 8] = 1 << (bit % 8);
        }
        assert_eq!(bloom.to_bytes(), expected);
    }

    #[test]
    fn a_full_filter_has_all_its_keys_and_errs_as_stated() {
        for error_rate in [0.05, 0.001] {
            let keys = 200_000;
            let bloom = Bloom::new((f64::from(keys) / keys_per_block(error_rate)) as usize);
            let text = |id: u32| id.to_string().into_bytes();
            (0..keys).for_each(|id| _ = bloom.add(&text(id)));

            assert!((0..keys).all(|id| bloom.may_contain(&text(id))));
            let wrong = (keys..2 * keys).filter(|&id| bloom.may_contain(&text(id)));
            let ratio = wrong.count() as f64 / f64::from(keys) / error_rate;
            assert!((0.75..1.25).contains(&ratio), "{ratio} times the rate");
        }
    }
}
