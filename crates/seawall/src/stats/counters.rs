//! Counts on each thread apart, so that threads never contend.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use thread_local::ThreadLocal;

use super::sampler::{ReadKind, Sampler, Samples};
use super::{COUNTS, CacheStats, Count};

/// Only its own thread counts here, so it needs no atomic addition. Aligned so that two threads'
/// counts never share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct ThreadCounts {
    reads: [Reads; ReadKind::ALL.len()],
    counts: [AtomicU64; COUNTS],
}

/// One thread's reads of one kind.
#[derive(Default)]
struct Reads {
    count: AtomicU64,
    /// The count at which the next is sampled.
    next_sample: AtomicU64,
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
    samplers: Option<[Sampler; ReadKind::ALL.len()]>,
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

    pub(crate) fn add_query(&self, keys: usize, took: Duration, has_failed: bool) {
        let thread = self.threads.get_or_default();
        thread.add(Count::Queries, 1);
        thread.add(Count::Loads, keys as u64);
        thread.add(Count::QueryMicros, took.as_micros() as u64);
        thread.add(Count::FailedQueries, has_failed.into());
    }

    /// Adds one to each of `counts` for a read that has ended, and now and then samples its key.
    #[inline]
    pub(crate) fn add_read(&self, counts: &[Count], kind: ReadKind, text: &[u8]) {
        let thread = self.threads.get_or_default();
        counts.iter().for_each(|&count| thread.add(count, 1));
        let reads = &thread.reads[kind as usize];
        let count = reads.count.load(Relaxed) + 1;
        reads.count.store(count, Relaxed);
        if count >= reads.next_sample.load(Relaxed) {
            let stride = self.sample(kind, text);
            reads.next_sample.store(count + u64::from(stride), Relaxed);
        }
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
    pub(crate) fn take_samples(&self, kind: ReadKind) -> Samples {
        let Some(samplers) = &self.samplers else {
            return Samples::default();
        };
        let of_threads = || self.threads.iter().map(|t| &t.reads[kind as usize]);
        let total = of_threads().map(|reads| reads.count.load(Relaxed)).sum();
        let samples = samplers[kind as usize].take(total);
        // Or a stride that suited a burst would hide the few reads after it.
        of_threads().for_each(|reads| reads.next_sample.store(0, Relaxed));
        samples
    }

    #[cold]
    fn sample(&self, kind: ReadKind, text: &[u8]) -> u32 {
        let samplers = self.samplers.as_ref();
        samplers.map_or(u32::MAX, |all| all[kind as usize].offer(text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_stand_for_exactly_the_reads_of_their_round() {
        let counters = Counters::new(true);
        for reads in [150, 100_000, 3, 0, 1] {
            (0..reads).for_each(|_| counters.add_read(&[], ReadKind::Hit, b"a hot key"));
            let samples = counters.take_samples(ReadKind::Hit);
            let estimate = samples.weight * samples.keys().count() as f64;
            assert_eq!(estimate.round(), f64::from(reads));
        }
    }
}
