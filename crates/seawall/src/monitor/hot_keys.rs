//! The most frequent keys of late, in bounded memory.

use foldhash::HashMap;

use super::HotKey;
use crate::key::Text;
use crate::stats::Samples;

/// A key with more than one in this many reads is never lost.
const KEPT: usize = 512;
/// What is left of each count after a round: half after five.
const FADE: f64 = 0.87;

/// The summary of Misra and Gries, with weights and with counts that fade.
#[derive(Default)]
pub(super) struct FrequentKeys {
    counts: HashMap<Text, f64>,
    /// The time that the counts cover, faded like them.
    seconds: f64,
}

impl FrequentKeys {
    pub fn begin_round(&mut self, seconds: f64) {
        self.seconds = self.seconds * FADE + seconds;
        self.counts.retain(|_, count| {
            *count *= FADE;
            *count > 0.5
        });
    }

    pub fn add(&mut self, samples: &Samples) {
        for key in samples.keys() {
            match self.counts.get_mut(key) {
                Some(count) => *count += samples.weight,
                None => self.insert(key, samples.weight),
            }
        }
    }

    pub fn top(&self, most: usize) -> Vec<HotKey> {
        let mut keys: Vec<_> = self.counts.iter().collect();
        keys.sort_unstable_by(|a, b| b.1.total_cmp(a.1).then(a.0.cmp(b.0)));
        let hot = |(key, count): (&Text, &f64)| HotKey {
            key: Samples::show(key),
            per_second: (count / self.seconds * 10.0).round() / 10.0,
            mostly_through: None,
        };
        keys.into_iter().take(most).map(hot).collect()
    }

    fn insert(&mut self, key: &[u8], weight: f64) {
        if self.counts.len() >= 2 * KEPT {
            let mut counts: Vec<f64> = self.counts.values().copied().collect();
            let median = *counts.select_nth_unstable_by(KEPT, f64::total_cmp).1;
            self.counts.retain(|_, count| {
                *count -= median;
                *count > 0.0
            });
        }
        self.counts.insert(Text::from(key), weight);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_small_and_keeps_the_frequent_key_among_distinct_ones() {
        let mut frequent = FrequentKeys::default();
        frequent.begin_round(1.0);
        for id in 0..200_000_u32 {
            frequent.insert(&id.to_be_bytes(), 1.0);
            if id % 100 == 0 {
                *frequent.counts.entry(Text::from(&b"hot"[..])).or_default() += 1.0;
            }
        }
        assert!(frequent.counts.len() <= 2 * KEPT + 1);
        assert_eq!(frequent.top(1)[0].key, "hot");
    }
}
