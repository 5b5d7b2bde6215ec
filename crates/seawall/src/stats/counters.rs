//! Counts on each thread apart, so that threads never contend.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use thread_local::ThreadLocal;

use super::sampler::{Fate, Sampler, Samples};
use super::{COUNTS, CacheStats, Count};

/// Only its own thread writes here, so it needs no atomic addition. Aligned so that two threads'
/// counts never share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct ThreadCounts {
    /// For each fate, how many reads go by before the next is sampled.
    gaps: [AtomicU32; Fate::ALL.len()],
    counts: [AtomicU64; COUNTS],
}

impl ThreadCounts {
    #[inline]
    fn add(&self, count: Count, amount: u64) {
        let count = &self.counts[count as usize];
        count.store(count.load(Relaxed) + amount, Relaxed);
    }
}

pub(crate) struct Counters {
    threads: ThreadLocal<ThreadCounts>,
    /// `None` for a cache whose keys are private.
    samplers: Option<[Sampler; Fate::ALL.len()]>,
}

impl Counters {
    pub(crate) fn new(samples_keys: bool) -> Self {
        Self {
            threads: ThreadLocal::new(),
            samplers: samples_keys.then(Default::default),
        }
    }

    #[inline]
    pub(crate) fn add(&self, count: Count, amount: u64) {
        self.threads.get_or_default().add(count, amount);
    }

    /// Adds one to each of `counts` for a read that has ended, and now and then samples its key.
    #[inline]
    pub(crate) fn add_read(&self, counts: &[Count], fate: Fate, text: &[u8]) {
        let thread = self.threads.get_or_default();
        counts.iter().for_each(|&count| thread.add(count, 1));
        let gap = &thread.gaps[fate as usize];
        let left = gap.load(Relaxed).checked_sub(1);
        gap.store(left.unwrap_or_else(|| self.sample(fate, text)), Relaxed);
    }

    pub(crate) fn stats(&self) -> CacheStats {
        CacheStats::default().with_counts(|count| {
            let of_thread = |thread: &ThreadCounts| thread.counts[count as usize].load(Relaxed);
            self.threads.iter().map(of_thread).sum()
        })
    }

    pub(crate) fn samples_keys(&self) -> bool {
        self.samplers.is_some()
    }

    /// The keys sampled since the last call.
    pub(crate) fn take_samples(&self, fate: Fate) -> Samples {
        let samplers = self.samplers.as_ref();
        samplers.map_or_else(Samples::default, |all| all[fate as usize].take())
    }

    #[cold]
    fn sample(&self, fate: Fate, text: &[u8]) -> u32 {
        let samplers = self.samplers.as_ref();
        samplers.map_or(u32::MAX, |all| all[fate as usize].offer(text))
    }
}
