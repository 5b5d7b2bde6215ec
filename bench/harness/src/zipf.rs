//! Skewed popularity.

use fastrand::Rng;

/// An endless draw of ids, where that of rank n has a share of 1/n^exponent. Popular ids don't lie
/// side by side.
pub struct Zipf {
    up_to_rank: Vec<f64>,
    ids: Vec<u64>,
    random: Rng,
}

impl Zipf {
    /// Of the ids below `count`. They have the same ranks whatever the `seed` of the draw.
    pub fn new(count: u64, exponent: f64, seed: u64) -> Self {
        let add = |sum: &mut f64, rank| {
            *sum += (rank as f64).powf(-exponent);
            Some(*sum)
        };
        let mut ids = Vec::from_iter(0..count);
        Rng::with_seed(0).shuffle(&mut ids);
        Self {
            up_to_rank: (1..=count).scan(0.0, add).collect(),
            ids,
            random: Rng::with_seed(seed),
        }
    }
}

impl Iterator for Zipf {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        let point = self.random.f64() * self.up_to_rank.last()?;
        Some(self.ids[self.up_to_rank.partition_point(|sum| *sum < point)])
    }
}
