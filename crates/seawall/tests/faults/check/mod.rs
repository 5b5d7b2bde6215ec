//! Reads a history for broken promises.

mod cache;
mod disturbances;
mod locks;
mod report;
mod stalls;
mod tests;

use std::time::Duration;

use disturbances::RECONNECTION;
pub use disturbances::RECOVERY;
pub use report::Report;
use stalls::Stalls;

use crate::backend::Backend;
use crate::history::{Event, Operation};
use crate::nemesis::{Fault, FaultPeriod};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    C1,
    C2,
    C3,
    C4,
    C5,
    C9,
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
    let was_confirmed = at_last(cache::is_confirmed_write);
    assert!(
        was_confirmed || !backend.has_cache(),
        "no invalidation went through after the faults"
    );

    let mut periods = periods.to_vec();
    if matches!(backend, Backend::Serverless | Backend::Enterprise) {
        periods.extend(assumed_failovers(events, &periods));
    }
    let (periods, violations) = judge(events, &periods);
    Report::of(backend, events, &periods, &violations)
}

/// Behind hidden shards, any connection that breaks counts as a failover for every process. A slow
/// server can break one between the faults, and the history shows that as deferred invalidations.
fn assumed_failovers(events: &[Event], injected: &[FaultPeriod]) -> Vec<FaultPeriod> {
    let is_unexplained = |event: &&Event| {
        let covers = |period: &FaultPeriod| (period.began..period.ended).contains(&event.ended);
        matches!(event.operation, Operation::Write { is_confirmed, .. } if !is_confirmed)
            && !injected.iter().any(covers)
    };
    let mut failovers: Vec<FaultPeriod> = Vec::new();
    for write in events.iter().filter(is_unexplained) {
        match failovers.last_mut() {
            Some(last) if write.began < last.ended + RECONNECTION => {
                last.ended = last.ended.max(write.ended);
            }
            _ => failovers.push(FaultPeriod {
                fault: Fault::Failover,
                began: write.began,
                ended: write.ended,
                victim: None,
            }),
        }
    }
    failovers
}

/// Returns the faults, with the long stalls among them, and the violations.
fn judge<'a>(
    events: &'a [Event],
    injected: &[FaultPeriod],
) -> (Vec<FaultPeriod>, Vec<Violation<'a>>) {
    let stalls = Stalls::of(events, injected);
    let mut periods = Vec::from_iter(injected.iter().cloned().chain(stalls.as_faults()));
    periods.sort_by_key(|period| period.began);
    let violations = [cache::check, locks::check].map(|check| check(events, &periods, &stalls));
    (periods, violations.concat())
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
