//! Promises C1 to C5, and C9 for a shard that is away.

use std::collections::HashMap;
use std::time::Duration;

use super::Promise::*;
use super::disturbances::Disturbances;
use super::stalls::Stalls;
use super::{Promise, Violation, overlaps};
use crate::history::{Event, Key, Operation};
use crate::nemesis::{Fault, FaultPeriod};
use crate::shard::ABSENCE;
use crate::trial::WORKERS;
use crate::worker::BUDGET;

/// A cut-off process takes a value for fresh during `outage_ttl`. This allows for a slow load too.
const LONGEST_UNCHECKED: Duration = Duration::from_millis(1200);
/// Well above the lease of a loader that was killed or paused.
const LONGEST_READ: Duration = Duration::from_secs(8);

pub fn is_confirmed_write(operation: &Operation) -> bool {
    matches!(operation, Operation::Write { is_confirmed, .. } if *is_confirmed)
}

pub fn check<'a>(
    events: &'a [Event],
    periods: &[FaultPeriod],
    stalls: &Stalls,
) -> Vec<Violation<'a>> {
    let disturbances = Disturbances::of(events, periods, stalls, is_confirmed_write);
    let mut violations = Vec::new();
    check_budget(events, &mut violations);
    check_second_loads(events, periods, &disturbances, &mut violations);
    check_missing_shards(events, periods, &mut violations);

    let mut writes: HashMap<Key, Vec<(u64, &Event)>> = HashMap::new();
    for event in events {
        if let Operation::Write { key, version, .. } = event.operation {
            writes.entry(key).or_default().push((version, event));
        }
    }
    writes
        .values_mut()
        .for_each(|writes| writes.sort_by_key(|(version, _)| *version));

    for event in events {
        match event.operation {
            Operation::Read { key, version, .. } => {
                let writes = writes.get(&key).map_or(&[][..], Vec::as_slice);
                let newer = &writes[writes.partition_point(|(written, _)| *written <= version)..];
                // Each worker has two writers, so a write is overtaken by few others.
                let mut missed = newer
                    .iter()
                    .take(64)
                    .filter(|(_, write)| write.ended < event.began);
                violations.extend(missed.find_map(|(_, write)| {
                    let promise = broken_promise(event, write, &disturbances, stalls)?;
                    Some((promise, event, Some(*write)))
                }));
                if stalls.running_time(event.began, event.ended) > LONGEST_READ {
                    violations.push((C1, event, None));
                }
            }
            // The database never fails, so reads go on whatever happens to Redis.
            Operation::FailedRead
                if !disturbances
                    .during(event)
                    .any(|it| it.fault.pauses_a_client()) =>
            {
                violations.push((C4, event, None));
            }
            _ => {}
        }
    }
    violations
}

/// Judges a read that began after the write's invalidation had returned, and missed the write.
fn broken_promise(
    read: &Event,
    write: &Event,
    disturbances: &Disturbances,
    stalls: &Stalls,
) -> Option<Promise> {
    let (
        Operation::Read {
            version, is_stale, ..
        },
        Operation::Write { is_confirmed, .. },
    ) = (read.operation, write.operation)
    else {
        unreachable!();
    };
    if read.process == write.process {
        return Some(C4);
    }
    if !is_confirmed {
        return None;
    }
    let was_cut_off = disturbances
        .during(read)
        .any(|it| it.fault.cuts_off() && it.began < write.ended);
    let is_overdue = || stalls.running_time(write.ended, read.began) >= LONGEST_UNCHECKED;
    match (was_cut_off, version) {
        (true, _) if is_stale || !is_overdue() => None,
        (_, 0) => Some(C5),
        (true, _) => Some(C4),
        (false, _) => Some(C2),
    }
}

fn check_budget<'a>(events: &'a [Event], violations: &mut Vec<Violation<'a>>) {
    let loads = events
        .iter()
        .filter(|event| matches!(event.operation, Operation::Load(_)));
    for (load, running) in overlaps(loads) {
        let own = running.iter().filter(|other| other.process == load.process);
        if own.count() >= BUDGET {
            violations.push((C3, load, None));
        }
    }
}

/// A key that is never written is loaded again only if the earlier loader could not store it, or
/// if the later one could not ask for it. A third worker's fault is no excuse, unless it has lost a
/// shard: each deletion that it misses there makes the shard's entries misses for all.
fn check_second_loads<'a>(
    events: &'a [Event],
    periods: &[FaultPeriod],
    disturbances: &Disturbances,
    violations: &mut Vec<Violation<'a>>,
) {
    let mut earlier_loads: HashMap<Key, Vec<&Event>> = HashMap::new();
    for load in events {
        let Operation::Load(key @ Key::Cold(_)) = load.operation else {
            continue;
        };
        let has_excuse = |earlier: &Event| {
            let (from, until) = (earlier.began, load.began);
            let was_disturbed = |worker| disturbances.between(worker, from, until).count() > 0;
            let lacked_a_shard = |worker| {
                (disturbances.between(worker, from, until)).any(|it| it.fault.is_of_a_shard())
            };
            let killed_it = |period: &FaultPeriod| {
                period.fault == Fault::KillClient
                    && period.reaches(earlier.worker)
                    && period.began <= until
                    && from <= period.ended
            };
            was_disturbed(earlier.worker)
                || was_disturbed(load.worker)
                || (0..WORKERS).any(lacked_a_shard)
                || periods.iter().any(killed_it)
        };
        let earlier = earlier_loads.entry(key).or_default();
        if let Some(earlier) = earlier.iter().find(|earlier| !has_excuse(earlier)) {
            violations.push((C1, load, Some(earlier)));
        }
        earlier.push(load);
    }
}

/// Each worker's invalidations are confirmed while a shard is away. If they were all deferred, C2
/// would ask nothing of that time.
fn check_missing_shards<'a>(
    events: &'a [Event],
    periods: &[FaultPeriod],
    violations: &mut Vec<Violation<'a>>,
) {
    for period in periods.iter().filter(|it| it.fault.is_of_a_shard()) {
        // The first quarter is left out, since the fault takes a moment to strike.
        let (from, until) = (period.began + ABSENCE / 4, period.began + ABSENCE);
        let stalled = |other: &FaultPeriod| {
            other.fault == Fault::Stall && other.began < until && period.began < other.ended
        };
        if periods.iter().any(stalled) {
            continue;
        }
        for worker in 0..WORKERS {
            let writes = events.iter().filter(|event| {
                matches!(event.operation, Operation::Write { .. })
                    && event.worker == worker
                    && event.began < until
                    && from < event.ended
            });
            let went_through = |write: &Event| {
                is_confirmed_write(&write.operation) && from <= write.began && write.ended <= until
            };
            if !writes.clone().any(went_through) {
                violations.extend(writes.take(1).map(|write| (C9, write, None)));
            }
        }
    }
}
