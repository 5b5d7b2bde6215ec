//! Promises C1 to C5.

use std::collections::HashMap;
use std::time::Duration;

use super::Promise::*;
use super::{Faults, Promise, Violation, overlaps};
use crate::history::{Event, Key, Operation};
use crate::nemesis::Fault;
use crate::worker::BUDGET;

/// A cut-off process takes a value for fresh during `outage_ttl`. This allows for a slow load too.
const LONGEST_UNCHECKED: Duration = Duration::from_millis(1200);
/// Well above the lease of a loader that was killed or paused.
const LONGEST_READ: Duration = Duration::from_secs(8);

pub fn check<'a>(events: &'a [Event], faults: Faults) -> Vec<Violation<'a>> {
    let mut violations = Vec::new();
    check_loads(events, faults, &mut violations);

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
                    Some((broken_promise(event, write, faults)?, event, Some(*write)))
                }));
                if event.ended - event.began > LONGEST_READ {
                    violations.push((C1, event, None));
                }
            }
            // The database never fails, so reads go on whatever happens to Redis.
            Operation::FailedRead
                if !faults.affecting(event).any(|e| e.fault.pauses_a_client()) =>
            {
                violations.push((C4, event, None));
            }
            _ => {}
        }
    }
    violations
}

/// Judges a read that began after the write's invalidation had returned, and missed the write.
fn broken_promise(read: &Event, write: &Event, faults: Faults) -> Option<Promise> {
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
    let was_cut_off = faults.affecting(read).any(|period| {
        let cuts_off = !matches!(period.fault, Fault::PauseClient | Fault::Flush);
        cuts_off && period.began < write.ended
    });
    match (was_cut_off, version) {
        (true, _) if is_stale || read.began < write.ended + LONGEST_UNCHECKED => None,
        (_, 0) => Some(C5),
        (true, _) => Some(C4),
        (false, _) => Some(C2),
    }
}

fn check_loads<'a>(events: &'a [Event], faults: Faults, violations: &mut Vec<Violation<'a>>) {
    // A process bypasses Redis until it has sent what it deferred, and its later writes wait behind that.
    let is_catching_up = |load: &Event| {
        let mut earlier = events.iter().take_while(|event| event.began < load.began);
        earlier.any(|write| {
            matches!(write.operation, Operation::Write { .. })
                && write.process == load.process
                && write.ended > load.began
                && !faults.are_absent(write.began, write.began)
        })
    };
    let mut first_loads = HashMap::new();
    let loads = events
        .iter()
        .filter(|event| matches!(event.operation, Operation::Load(_)));
    for (load, running) in overlaps(loads) {
        if running
            .iter()
            .filter(|other| other.process == load.process)
            .count()
            >= BUDGET
        {
            violations.push((C3, load, None));
        }
        if let Operation::Load(key @ Key::Cold(_)) = load.operation
            && let Some(first) = first_loads.insert(key, load)
            && faults.are_absent(first.began, load.began)
            && !is_catching_up(first)
            && !is_catching_up(load)
        {
            violations.push((C1, load, Some(first)));
        }
    }
}
