//! Promises L1 to L4.

use std::collections::HashMap;
use std::time::Duration;

use super::Promise::*;
use super::disturbances::Disturbances;
use super::stalls::Stalls;
use super::{Violation, overlaps};
use crate::history::{Event, Lock, Operation, PERMITS};
use crate::nemesis::{Fault, FaultPeriod};
use crate::trial::WORKERS;
use crate::worker::LEASE;

/// A request that began this much earlier than another must be served first, if it had arrived.
const HEAD_START: Duration = Duration::from_millis(500);

pub fn check<'a>(
    events: &'a [Event],
    periods: &[FaultPeriod],
    stalls: &Stalls,
) -> Vec<Violation<'a>> {
    let disturbances = Disturbances::of(events, periods, stalls, is_grant);
    let mut by_lock: HashMap<Lock, Vec<&Event>> = HashMap::new();
    for event in events {
        if let Operation::Wait { lock, .. }
        | Operation::Hold { lock, .. }
        | Operation::Loss { lock }
        | Operation::Fenced { lock, .. } = event.operation
        {
            by_lock.entry(lock).or_default().push(event);
        }
    }
    let mut violations = Vec::new();
    for (&lock, events) in &by_lock {
        check_holds(lock, events, &mut violations);
        check_losses(events, &disturbances, &mut violations);
        check_fenced_writes(events, &mut violations);
        check_waits(events, periods, &disturbances, stalls, &mut violations);
    }
    violations.retain(|&(promise, wait, first)| {
        promise != L4 || first.is_some_and(|first| had_arrived(first, wait.began, events))
    });
    violations
}

fn is_grant(operation: &Operation) -> bool {
    matches!(operation, Operation::Wait { is_granted, .. } if *is_granted)
}

/// A server that is short of processor time answers late, and no worker stalls. So a request counts
/// as having arrived only once a later one of the same process has been granted.
fn had_arrived(request: &Event, by: Duration, events: &[Event]) -> bool {
    let later = &events[events.partition_point(|event| event.began <= request.began)..];
    let mut in_time = later.iter().take_while(|event| event.began < by);
    in_time.any(|e| e.process == request.process && e.ended < by && is_grant(&e.operation))
}

fn check_holds<'a>(lock: Lock, events: &[&'a Event], violations: &mut Vec<Violation<'a>>) {
    let hold_of = |event: &Event| match event.operation {
        Operation::Hold {
            is_exclusive,
            token,
            ..
        } => Some((is_exclusive, token)),
        _ => None,
    };
    let token_of = |event: &&Event| hold_of(event).unwrap().1;
    // The highest token so far of any holder, and of an exclusive one.
    let (mut highest, mut highest_exclusive): (Option<&Event>, Option<&Event>) = (None, None);
    for (hold, others) in overlaps(
        events
            .iter()
            .copied()
            .filter(|event| hold_of(event).is_some()),
    ) {
        let (is_exclusive, token) = hold_of(hold).unwrap();
        let is_full = lock == Lock::Semaphore && others.len() >= PERMITS;
        let rival = others
            .iter()
            .find(|other| is_full || is_exclusive || hold_of(other).unwrap().0);
        let to_beat = if is_exclusive {
            highest
        } else {
            highest_exclusive
        };
        if let Some(rival) = rival {
            violations.push((L1, hold, Some(rival)));
        } else if to_beat.is_some_and(|earlier| token_of(&earlier) >= token) {
            violations.push((L2, hold, to_beat));
        }
        highest = highest.into_iter().chain([hold]).max_by_key(token_of);
        if is_exclusive {
            highest_exclusive = highest_exclusive
                .into_iter()
                .chain([hold])
                .max_by_key(token_of);
        }
    }
}

/// Slots that move take their locks with them, so that is the one fault which excuses no loss.
fn check_losses<'a>(
    events: &[&'a Event],
    disturbances: &Disturbances,
    violations: &mut Vec<Violation<'a>>,
) {
    for &event in events {
        if matches!(event.operation, Operation::Loss { .. })
            && disturbances
                .during(event)
                .all(|it| it.fault == Fault::MoveSlots)
        {
            violations.push((L3, event, None));
        }
    }
}

/// A resource refuses a token below one that it has seen. It must never refuse a valid guard.
fn check_fenced_writes<'a>(events: &[&'a Event], violations: &mut Vec<Violation<'a>>) {
    let writes = events.iter().filter_map(|&event| match event.operation {
        Operation::Fenced {
            place,
            token,
            was_valid,
            ..
        } => Some((place, token, was_valid, event)),
        _ => None,
    });
    let mut writes: Vec<_> = writes.collect();
    writes.sort_by_key(|(place, ..)| *place);
    let mut highest = (0, None);
    for (_, token, was_valid, write) in writes {
        if token > highest.0 {
            highest = (token, Some(write));
        } else if was_valid {
            violations.push((L1, write, highest.1));
        }
    }
}

fn check_waits<'a>(
    events: &[&'a Event],
    periods: &[FaultPeriod],
    disturbances: &Disturbances,
    stalls: &Stalls,
    violations: &mut Vec<Violation<'a>>,
) {
    let longest_wait = LEASE * 2 * WORKERS as u32;
    let waits = events
        .iter()
        .copied()
        .filter(|event| matches!(event.operation, Operation::Wait { .. }));
    for (wait, earlier) in overlaps(waits) {
        // Another worker's fault counts too, since that worker may hold the lock.
        let earlier_faults = periods.iter().filter(|period| period.began <= wait.ended);
        let calm_from = earlier_faults
            .map(|period| period.ended)
            .fold(wait.began, Ord::max);
        let has_failed = matches!(
            wait.operation,
            Operation::Wait {
                is_granted: false,
                ..
            }
        );
        if stalls.running_time(calm_from, wait.ended) > longest_wait
            || (has_failed && disturbances.during(wait).next().is_none())
        {
            violations.push((L3, wait, None));
        }

        let was_overtaken = |first: &&Event| {
            matches!(
                wait.operation,
                Operation::Wait {
                    lock: Lock::Slow,
                    is_granted: true
                }
            ) && stalls.running_time(first.began, wait.began) > HEAD_START
                && wait.ended < first.ended
                && disturbances.during(first).next().is_none()
        };
        violations.extend(
            earlier
                .into_iter()
                .find(was_overtaken)
                .map(|first| (L4, wait, Some(first))),
        );
    }
}
