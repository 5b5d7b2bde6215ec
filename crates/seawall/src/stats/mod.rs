//! What a cache has done.

mod counters;
mod sampler;

pub(crate) use counters::Counters;
pub(crate) use sampler::{ReadKind, Samples};
use serde::{Deserialize, Serialize};

macro_rules! counts {
    ($($(#[doc = $doc:literal])+ $field:ident: $variant:ident,)+) => {
        /// One cache's figures in this process. The counts run from when it was built.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        pub struct CacheStats {
            $($(#[doc = $doc])+ pub $field: u64,)+
            /// Values and absences in the local tier now.
            pub local_entries: u64,
            /// Their estimated size, which `local_capacity` bounds.
            pub local_bytes: u64,
        }

        #[derive(Clone, Copy)]
        pub(crate) enum Count {
            $($variant,)+
        }

        impl Count {
            #[cfg(feature = "metrics")]
            pub(crate) const ALL: [Self; COUNTS] = [$(Self::$variant),+];

            #[cfg(feature = "metrics")]
            pub(crate) fn metric(self) -> &'static str {
                match self {
                    $(Self::$variant => concat!("seawall_", stringify!($field), "_total"),)+
                }
            }

            #[cfg(feature = "metrics")]
            pub(crate) fn description(self) -> &'static str {
                match self {
                    $(Self::$variant => concat!($($doc),+).trim_start(),)+
                }
            }
        }

        const COUNTS: usize = [$(Count::$variant),+].len();

        impl CacheStats {
            pub(crate) fn count(&self, count: Count) -> u64 {
                match count {
                    $(Count::$variant => self.$field,)+
                }
            }

            /// The same local tier, with other counts.
            pub(crate) fn with_counts(self, mut count: impl FnMut(Count) -> u64) -> Self {
                Self {
                    $($field: count(Count::$variant),)+
                    ..self
                }
            }
        }
    };
}

counts! {
    /// Reads answered from this process's memory, with a value or an absence.
    local_hits: LocalHits,
    /// Reads that the gate answered.
    gate_denials: GateDenials,
    /// Reads that had to wait for Redis or the database.
    misses: Misses,
    /// Misses that shared another's wait.
    merged_misses: MergedMisses,
    /// Misses that Redis answered, with no wait for a load.
    redis_hits: RedisHits,
    /// Entries in memory that a read found expired or about to expire, and set out to replace.
    expiries: Expiries,
    /// Keys given to the loader, in the background too.
    loads: Loads,
    /// Calls of the loader; with batches, fewer than the loads.
    queries: Queries,
    /// Queries that failed, panicked or timed out.
    failed_queries: FailedQueries,
    /// The time that all queries took, in microseconds.
    query_micros: QueryMicros,
    /// Reads answered with `None`, the gate's denials aside.
    absences: Absences,
    /// Reads answered with a stale value or the fallback.
    stale_answers: StaleAnswers,
    /// Reads whose load was refused by the origin's queue or breaker.
    refusals: Refusals,
    /// Hits that `audit` has compared with the database.
    audits: Audits,
    /// Audits that found a value which should have been invalidated.
    audit_mismatches: AuditMismatches,
}

impl CacheStats {
    /// All reads: local hits, gate denials and misses.
    pub fn reads(&self) -> u64 {
        (self.local_hits.saturating_add(self.gate_denials)).saturating_add(self.misses)
    }

    /// The share of reads that memory, the gate or Redis answered, if there were any reads.
    pub fn hit_rate(&self) -> Option<f64> {
        let unanswered = self.misses.saturating_sub(self.redis_hits);
        (self.reads() > 0).then(|| 1.0 - unanswered as f64 / self.reads() as f64)
    }

    pub(crate) fn since(self, earlier: &Self) -> Self {
        self.with_counts(|count| self.count(count).saturating_sub(earlier.count(count)))
    }

    pub(crate) fn plus(self, other: &Self) -> Self {
        Self {
            local_entries: self.local_entries.saturating_add(other.local_entries),
            local_bytes: self.local_bytes.saturating_add(other.local_bytes),
            ..self.with_counts(|count| self.count(count).saturating_add(other.count(count)))
        }
    }

    pub(crate) fn times(self, factor: f64) -> Self {
        self.with_counts(|count| (self.count(count) as f64 * factor).round() as u64)
    }
}
