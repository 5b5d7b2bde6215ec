//! Reads a history for broken promises.

mod cache;
mod locks;
mod report;
mod tests;

use std::time::Duration;

pub use report::Report;

use crate::backend::Backend;
use crate::history::{Event, Operation};
use crate::nemesis::{Fault, FaultPeriod};

/// How long after a fault a client may take to notice that it is over, and leases to run out.
pub const RECOVERY: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    C1,
    C2,
    C3,
    C4,
    C5,
    L1,
    L2,
    L3,
    L4,
}

/// The promise, the event that broke it, and the one that shows that it did.
type Violation<'a> = (Promise, &'a Event, Option<&'a Event>);

pub fn check(backend: Backend, events: &[Event], periods: &[FaultPeriod]) -> Report {
    // A trial in which nothing works would break no promise.
    let quiet_from = periods
        .last()
        .map_or(Duration::ZERO, |last| last.ended + RECOVERY);
    let at_last = |is_it: fn(&Operation) -> bool| {
        events
            .iter()
            .any(|e| e.ended > quiet_from && is_it(&e.operation))
    };
    assert!(
        at_last(|operation| matches!(operation, Operation::Hold { .. })),
        "no lock was held after the faults"
    );
    let was_confirmed = at_last(|operation| {
        matches!(
            operation,
            Operation::Write {
                is_confirmed: true,
                ..
            }
        )
    });
    assert!(
        was_confirmed || !backend.has_cache(),
        "no invalidation went through after the faults"
    );

    let mut periods = periods.to_vec();
    if matches!(backend, Backend::Serverless | Backend::Enterprise) {
        periods.extend(unplanned_outages(events, Faults(&periods)));
        periods.sort_by_key(|period| period.began);
    }
    Report::of(backend, events, &periods, &violations(events, &periods))
}

/// Behind hidden shards, one call that times out on a busy machine makes every process assume a
/// failover. The history shows that as deferred invalidations outside any fault.
fn unplanned_outages(events: &[Event], faults: Faults) -> Vec<FaultPeriod> {
    let is_deferred = |event: &&Event| matches!(event.operation, Operation::Write { is_confirmed, .. } if !is_confirmed);
    let deferred = events.iter().filter(is_deferred);
    let unplanned = deferred.filter(|write| faults.are_absent(write.began, write.ended));
    let outage = |write: &Event| FaultPeriod {
        fault: Fault::Failover,
        victim: None,
        began: write.began,
        ended: write.ended,
    };
    unplanned.map(outage).collect()
}

fn violations<'a>(events: &'a [Event], periods: &[FaultPeriod]) -> Vec<Violation<'a>> {
    let faults = Faults(periods);
    [cache::check(events, faults), locks::check(events, faults)].concat()
}

#[derive(Clone, Copy)]
struct Faults<'a>(&'a [FaultPeriod]);

impl<'a> Faults<'a> {
    /// The faults that were in force, or being recovered from, at some time in the span.
    fn within(self, from: Duration, until: Duration) -> impl Iterator<Item = &'a FaultPeriod> {
        self.0
            .iter()
            .filter(move |period| period.began <= until && from <= period.ended + RECOVERY)
    }

    fn are_absent(self, from: Duration, until: Duration) -> bool {
        self.within(from, until).next().is_none()
    }

    /// The faults that may have kept the event's worker from its servers or its processor.
    fn affecting(self, event: &Event) -> impl Iterator<Item = &'a FaultPeriod> {
        let affects = |period: &&FaultPeriod| {
            period.fault != Fault::KillClient
                && period.victim.is_none_or(|victim| victim == event.worker)
        };
        self.within(event.began, event.ended).filter(affects)
    }
}

/// For each event, the earlier ones that had not ended when it began.
fn overlaps<'a>(
    events: impl Iterator<Item = &'a Event>,
) -> impl Iterator<Item = (&'a Event, Vec<&'a Event>)> {
    let mut open: Vec<&Event> = Vec::new();
    events.map(move |event| {
        open.retain(|earlier| earlier.ended > event.began);
        let earlier = open.clone();
        open.push(event);
        (event, earlier)
    })
}
