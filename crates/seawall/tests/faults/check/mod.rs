//! Reads a history for broken promises.

mod cache;
mod disturbances;
mod locks;
mod outages;
mod report;
mod stalls;
mod tests;

use std::time::Duration;

pub use disturbances::RECOVERY;
pub use report::Report;
use stalls::Stalls;

use crate::backend::Backend;
use crate::history::{Event, Operation};
use crate::nemesis::FaultPeriod;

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

    let has_hidden_shards = matches!(backend, Backend::Serverless | Backend::Enterprise);
    let periods = [
        periods,
        &outages::unplanned(events, periods, has_hidden_shards),
    ]
    .concat();
    let (periods, violations) = judge(events, &periods);
    Report::of(backend, events, &periods, &violations)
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
