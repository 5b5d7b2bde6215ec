use serde::{Deserialize, Serialize};

const MOST_EXACT: usize = 1000;
const INDEX_BITS: u32 = 12;
const REGISTERS: usize = 1 << INDEX_BITS;

/// Counts distinct hashes in at most 5 kB: exactly while they are few, and then as a HyperLogLog
/// with a standard error of 1.6%. This is a stored format.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Visitors {
    /// Sorted.
    #[serde(rename = "e")]
    Exact(Vec<u32>),
    #[serde(rename = "s")]
    Sketch(Vec<u8>),
}

impl Default for Visitors {
    fn default() -> Self {
        Self::Exact(Vec::new())
    }
}

impl Visitors {
    pub fn add(&mut self, hash: u32) {
        match self {
            Self::Exact(hashes) => {
                if let Err(place) = hashes.binary_search(&hash) {
                    hashes.insert(place, hash);
                }
                if hashes.len() > MOST_EXACT {
                    let mut sketch = Self::Sketch(vec![0; REGISTERS]);
                    hashes.iter().for_each(|hash| sketch.add(*hash));
                    *self = sketch;
                }
            }
            Self::Sketch(registers) => {
                let rank = (hash >> INDEX_BITS).leading_zeros() - INDEX_BITS + 1;
                if let Some(register) = registers.get_mut(hash as usize % REGISTERS) {
                    *register = (*register).max(rank as u8);
                }
            }
        }
    }

    pub fn count(&self) -> u64 {
        match self {
            Self::Exact(hashes) => hashes.len() as u64,
            Self::Sketch(registers) => estimate(registers).round() as u64,
        }
    }
}

/// Otmar Ertl's estimator, which needs no table of corrections for small counts.
fn estimate(registers: &[u8]) -> f64 {
    let size = REGISTERS as f64;
    let used = registers.iter().filter(|rank| **rank > 0);
    let empty_share = 1.0 - used.clone().count() as f64 / size;
    let series = (1..32).map(|k| empty_share.powf(2_f64.powi(k)) * 2_f64.powi(k - 1));
    let of_empty = size * (empty_share + series.sum::<f64>());
    let of_used: f64 = used.map(|rank| 0.5_f64.powi((*rank).into())).sum();
    size * size / (2.0 * std::f64::consts::LN_2 * (of_empty + of_used))
}

#[test]
fn few_are_counted_exactly_and_many_closely() {
    let mut visitors = Visitors::default();
    for added in 1..=300_000_u64 {
        let hash = xxhash_rust::xxh3::xxh3_64(&added.to_le_bytes()) as u32;
        visitors.add(hash);
        visitors.add(hash);
        if added <= 1000 {
            assert_eq!(visitors.count(), added);
        } else if [1001, 3000, 10_000, 50_000, 300_000].contains(&added) {
            let error = visitors.count().abs_diff(added) as f64 / added as f64;
            assert!(error < 0.04, "{} for {added}", visitors.count());
        }
    }
}
