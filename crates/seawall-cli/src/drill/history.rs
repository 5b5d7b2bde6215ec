//! What happened in a trial, and the figures that follow from it.

use std::collections::HashMap;
use std::ops::Range;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::table::ROWS;

/// Nanoseconds on a clock that all of the machine's processes share.
pub type Moment = u64;

pub fn now() -> Moment {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec.cast_unsigned() * 1_000_000_000 + time.tv_nsec as u64
}

#[derive(Default, Serialize, Deserialize)]
pub struct History {
    pub reads: Vec<Read>,
    pub writes: Vec<Write>,
    pub queries: Vec<Query>,
}

#[derive(Serialize, Deserialize)]
pub struct Read {
    pub id: u64,
    pub span: Range<Moment>,
    pub answer: Answer,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Version(u64),
    Absent,
    Failed,
}

#[derive(Serialize, Deserialize)]
pub struct Write {
    pub id: u64,
    pub version: u64,
    /// When the cache should have forgotten the old version, unless something failed.
    pub invalidated: Option<Moment>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Query {
    /// Includes the wait for a connection.
    pub span: Range<Moment>,
    pub keys: usize,
    pub under_attack: bool,
}

#[derive(Serialize)]
pub struct Figures {
    pub reads: usize,
    pub writes: usize,
    pub queries: usize,
    pub keys_queried: usize,
    pub peak_queries: usize,
    pub warm_up_queries: usize,
    pub p99_ms: f64,
    pub errors: usize,
    pub old_values: usize,
}

impl History {
    pub fn merge(&mut self, other: Self) {
        self.reads.extend(other.reads);
        self.writes.extend(other.writes);
        self.queries.extend(other.queries);
    }

    pub fn figures(&self) -> Figures {
        let (queries, warm_up): (Vec<_>, Vec<_>) =
            self.queries.iter().partition(|query| query.under_attack);
        let failed_reads = self
            .reads
            .iter()
            .filter(|read| matches!(read.answer, Answer::Failed));
        let failed_writes = self
            .writes
            .iter()
            .filter(|write| write.invalidated.is_none());
        Figures {
            reads: self.reads.len(),
            writes: self.writes.len(),
            queries: queries.len(),
            keys_queried: queries.iter().map(|query| query.keys).sum(),
            peak_queries: peak(queries.iter().map(|query| &query.span)),
            warm_up_queries: warm_up.len(),
            p99_ms: self.p99() as f64 / 1e6,
            errors: failed_reads.count() + failed_writes.count(),
            old_values: self.old_values(),
        }
    }

    fn p99(&self) -> u64 {
        let mut latencies: Vec<u64> = self
            .reads
            .iter()
            .map(|read| read.span.end - read.span.start)
            .collect();
        latencies.sort_unstable();
        latencies
            .get(latencies.len() * 99 / 100)
            .copied()
            .unwrap_or(0)
    }

    /// Counts the wrong answers: no row although there is one, or a version
    /// that had been replaced and invalidated before they began.
    fn old_values(&self) -> usize {
        let mut writes_by_id: HashMap<u64, Vec<&Write>> = HashMap::new();
        for write in &self.writes {
            writes_by_id.entry(write.id).or_default().push(write);
        }
        let is_old = |read: &&Read| match read.answer {
            Answer::Failed => false,
            Answer::Absent => read.id < ROWS,
            Answer::Version(version) => {
                writes_by_id
                    .get(&read.id)
                    .into_iter()
                    .flatten()
                    .any(|write| {
                        write.version > version
                            && write.invalidated.is_some_and(|at| at < read.span.start)
                    })
            }
        };
        self.reads.iter().filter(is_old).count()
    }
}

/// The most spans that overlap.
fn peak<'a>(spans: impl Iterator<Item = &'a Range<Moment>>) -> usize {
    let mut steps: Vec<(Moment, isize)> = spans
        .flat_map(|span| [(span.start, 1), (span.end, -1)])
        .collect();
    steps.sort_unstable();
    let running = steps.iter().scan(0, |running, (_, step)| {
        *running += step;
        Some(*running)
    });
    running.max().unwrap_or(0).cast_unsigned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peak_counts_only_spans_that_overlap() {
        assert_eq!(peak([0..4, 1..2, 2..3, 4..5].iter()), 2);
        assert_eq!(peak([].iter()), 0);
    }

    #[test]
    fn a_value_is_old_only_if_its_invalidation_returned_before_the_read_began() {
        let is_old = |id, start, answer, invalidated| {
            let history = History {
                reads: vec![Read {
                    id,
                    span: start..99,
                    answer,
                }],
                writes: vec![Write {
                    id: 7,
                    version: 2,
                    invalidated,
                }],
                queries: Vec::new(),
            };
            history.figures().old_values == 1
        };
        assert!(is_old(7, 11, Answer::Version(1), Some(10)));
        assert!(!is_old(7, 9, Answer::Version(1), Some(10)));
        assert!(!is_old(7, 11, Answer::Version(2), Some(10)));
        assert!(!is_old(8, 11, Answer::Version(1), Some(10)));
        assert!(!is_old(7, 11, Answer::Version(1), None));
        assert!(is_old(8, 11, Answer::Absent, None));
        assert!(!is_old(ROWS, 11, Answer::Absent, None));
    }
}
