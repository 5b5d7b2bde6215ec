//! Promises L1 to L4.

use std::collections::HashMap;
use std::time::Duration;

use super::Promise::*;
use super::{Faults, Violation, overlaps};
use crate::history::{Event, Lock, Operation, PERMITS};
use crate::trial::WORKERS;
use crate::worker::LEASE;

/// A request that began this much earlier than another has surely arrived first.
const HEAD_START: Duration = Duration::from_millis(500);

pub fn check<'a>(events: &'a [Event], faults: Faults) -> Vec<Violation<'a>> {
    let mut by_lock: HashMap<Lock, Vec<&Event>> = HashMap::new();
    for event in events {
        if let Operation::Wait { lock, .. }
        | Operation::Hold { lock, .. }
        | Operation::Fenced { lock, .. } = event.operation
        {
            by_lock.entry(lock).or_default().push(event);
        }
    }
    let mut violations = Vec::new();
    for (&lock, events) in &by_lock {
        check_holds(lock, events, faults, &mut violations);
        check_fenced_writes(events, &mut violations);
        check_waits(events, faults, &mut violations);
    }
    violations
}

fn check_holds<'a>(
    lock: Lock,
    events: &[&'a Event],
    faults: Faults,
    violations: &mut Vec<Violation<'a>>,
) {
    let hold_of = |event: &Event| match event.operation {
        Operation::Hold {
            is_exclusive,
            token,
            was_lost,
            ..
        } => Some((is_exclusive, token, was_lost)),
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
        let (is_exclusive, token, was_lost) = hold_of(hold).unwrap();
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

        let last_seen = Event {
            ended: hold.ended + LEASE,
            ..*hold
        };
        if was_lost && faults.affecting(&last_seen).next().is_none() {
            violations.push((L3, hold, None));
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

fn check_waits<'a>(events: &[&'a Event], faults: Faults, violations: &mut Vec<Violation<'a>>) {
    let longest_wait = LEASE * 2 * WORKERS as u32;
    let waits = events
        .iter()
        .copied()
        .filter(|event| matches!(event.operation, Operation::Wait { .. }));
    for (wait, earlier) in overlaps(waits) {
        let disturbed_until = faults
            .within(wait.began, wait.ended)
            .map(|period| period.ended)
            .max();
        let has_failed = matches!(
            wait.operation,
            Operation::Wait {
                is_granted: false,
                ..
            }
        );
        if wait.ended > wait.began.max(disturbed_until.unwrap_or_default()) + longest_wait
            || (has_failed && faults.affecting(wait).next().is_none())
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
            ) && first.began + HEAD_START < wait.began
                && wait.ended < first.ended
                && faults.affecting(first).next().is_none()
        };
        violations.extend(
            earlier
                .into_iter()
                .find(was_overtaken)
                .map(|first| (L4, wait, Some(first))),
        );
    }
}
