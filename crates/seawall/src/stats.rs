//! What a cache has done, counted so that threads never contend.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use thread_local::ThreadLocal;

macro_rules! counts {
    ($($(#[$doc:meta])+ $field:ident: $variant:ident,)+) => {
        /// One cache's figures in this process. The counts run from when it was built.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Stats {
            $($(#[$doc])+ pub $field: u64,)+
            /// Values and absences in the local tier now.
            pub local_entries: u64,
            /// Their estimated size, which `local_capacity` bounds.
            pub local_bytes: u64,
        }

        #[derive(Clone, Copy)]
        pub(crate) enum Count {
            $($variant,)+
        }

        const COUNTS: usize = [$(Count::$variant),+].len();

        impl Counters {
            pub(crate) fn stats(&self) -> Stats {
                Stats {
                    $($field: self.total(Count::$variant),)+
                    ..Stats::default()
                }
            }
        }
    };
}

counts! {
    /// Reads answered from this process's memory, with a value or an absence that is not stale.
    local_hits: LocalHits,
    /// Reads that the gate answered.
    gate_denials: GateDenials,
    /// Reads that had to wait for Redis or the database.
    misses: Misses,
    /// Those of the misses that shared another's wait.
    merged_misses: MergedMisses,
    /// Entries taken from Redis, or from another process's load.
    redis_hits: RedisHits,
    /// Keys given to the loader, in the background too.
    loads: Loads,
    /// Calls of the loader; with batches, fewer than the loads.
    queries: Queries,
    /// Those of the queries that failed, panicked or timed out.
    failed_queries: FailedQueries,
    /// The time that all queries took.
    query_micros: QueryMicros,
    /// Reads answered with `None`, the gate's denials aside.
    absences: Absences,
    /// Reads answered with a stale value or the fallback.
    stale_answers: StaleAnswers,
    /// Reads whose load was refused by the origin's queue or breaker.
    refusals: Refusals,
}

/// Aligned so that two threads' counts never share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct ThreadCounts([AtomicU64; COUNTS]);

#[derive(Default)]
pub(crate) struct Counters(ThreadLocal<ThreadCounts>);

impl Counters {
    #[inline]
    pub(crate) fn add(&self, count: Count, amount: u64) {
        // Only this thread writes here, so it needs no atomic addition.
        let count = &self.0.get_or_default().0[count as usize];
        count.store(count.load(Relaxed) + amount, Relaxed);
    }

    fn total(&self, count: Count) -> u64 {
        let of_thread = |counts: &ThreadCounts| counts.0[count as usize].load(Relaxed);
        self.0.iter().map(of_thread).sum()
    }
}
