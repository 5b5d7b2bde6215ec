//! Each cache's last minutes, as sparklines.

use std::collections::{HashMap, VecDeque};

use seawall::CacheSnapshot;

const KEPT_SECONDS: usize = 120;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// For each cache and second: its reads, and its hit rate if it had any.
#[derive(Default)]
pub struct History(HashMap<String, VecDeque<(u64, Option<f64>)>>);

impl History {
    pub fn add(&mut self, caches: &[CacheSnapshot]) {
        let mut before = std::mem::take(&mut self.0);
        for cache in caches {
            let mut seconds = before.remove(&cache.name).unwrap_or_default();
            seconds.push_front((cache.per_second.reads(), cache.per_second.hit_rate()));
            seconds.truncate(KEPT_SECONDS);
            self.0.insert(cache.name.clone(), seconds);
        }
    }

    /// The reads and the hit rate, the latest last.
    pub fn sparklines(&self, cache: &str, width: usize) -> [String; 2] {
        let seconds = self.0.get(cache).into_iter().flatten().take(width);
        let seconds: Vec<_> = seconds.collect();
        let most = seconds.iter().map(|(reads, _)| *reads).max().unwrap_or(0);
        let seconds = seconds.iter().rev();
        let reads = |&&(reads, _): &&(u64, _)| (reads > 0).then(|| reads as f64 / most as f64);
        [
            seconds.clone().map(reads).map(bar).collect(),
            seconds.map(|(_, hit_rate)| bar(*hit_rate)).collect(),
        ]
    }
}

fn bar(share: Option<f64>) -> char {
    share.map_or(' ', |share| BARS[((share * 8.0) as usize).min(7)])
}
