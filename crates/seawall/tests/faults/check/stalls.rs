//! When the machine stood still, and how much time it had for running.

use std::ops::Range;
use std::time::Duration;

use crate::history::{Event, Operation};
use crate::nemesis::{Fault, FaultPeriod};
use crate::stall;

/// Stalls that lie this close together can use up one call's timeout between them.
const WINDOW: Duration = Duration::from_millis(500);

/// Spans that do not overlap, in order. What one worker saw counts for all, because the servers
/// share the machine and record nothing.
pub struct Stalls(Vec<Range<Duration>>);

impl Stalls {
    pub fn of(events: &[Event], periods: &[FaultPeriod]) -> Self {
        // A worker that the trial has paused sees a stall too, which must excuse no other.
        let is_pause = |stall: &Event| {
            let middle = (stall.began + stall.ended) / 2;
            periods.iter().any(|period| {
                period.fault.pauses_a_client()
                    && period.reaches(stall.worker)
                    && (period.began..period.ended).contains(&middle)
            })
        };
        let mut spans: Vec<Range<Duration>> = Vec::new();
        for event in events {
            if matches!(event.operation, Operation::Stall) && !is_pause(event) {
                match spans.last_mut().filter(|last| event.began <= last.end) {
                    Some(last) => last.end = last.end.max(event.ended),
                    None => spans.push(event.began..event.ended),
                }
            }
        }
        Self(spans)
    }

    /// The time from `from` to `until` in which the machine ran.
    pub fn running_time(&self, from: Duration, until: Duration) -> Duration {
        let overlap = |span: &Range<_>| until.min(span.end).saturating_sub(from.max(span.start));
        until.saturating_sub(from) - self.0.iter().map(overlap).sum::<Duration>()
    }

    /// The moment at which the machine has run for `time` since `from`.
    pub fn after(&self, from: Duration, time: Duration) -> Duration {
        let later = self.0.iter().filter(|span| span.end > from);
        later.fold(from + time, |until, span| match span.start < until {
            true => until + (span.end - from.max(span.start)),
            false => until,
        })
    }

    /// Those that were long enough to time a call out, as faults that reach every worker.
    pub fn as_faults(&self) -> impl Iterator<Item = FaultPeriod> {
        let is_long = |span: &&Range<Duration>| {
            let from = span.start.min(span.end.saturating_sub(WINDOW));
            span.end - from - self.running_time(from, span.end) >= stall::LONG
        };
        self.0.iter().filter(is_long).map(|span| FaultPeriod {
            fault: Fault::Stall,
            began: span.start,
            ended: span.end,
            victim: None,
        })
    }
}
