//! Outages that no fault caused, but a machine that runs and is short of processor time.

use std::time::Duration;

use super::disturbances::RECONNECTION;
use crate::history::{Event, Operation};
use crate::nemesis::{Fault, FaultPeriod};

/// Nine loads in ten sleep for 4 ms at most.
const LATE_LOAD: Duration = Duration::from_millis(20);

/// They show as invalidations that were deferred between the faults. Behind hidden shards, a broken
/// connection counts as a failover for every worker. Elsewhere it counts only for a starved one.
pub fn unplanned(
    events: &[Event],
    injected: &[FaultPeriod],
    has_hidden_shards: bool,
) -> Vec<FaultPeriod> {
    let is_unexplained = |event: &&Event| {
        let covers = |period: &FaultPeriod| (period.began..period.ended).contains(&event.ended);
        matches!(event.operation, Operation::Write { is_confirmed, .. } if !is_confirmed)
            && !injected.iter().any(covers)
            && (has_hidden_shards || was_starved(event, events))
    };
    let mut outages: Vec<FaultPeriod> = Vec::new();
    for write in events.iter().filter(is_unexplained) {
        let victim = (!has_hidden_shards).then_some(write.worker);
        match outages.iter_mut().rfind(|outage| outage.victim == victim) {
            Some(last) if write.began < last.ended + RECONNECTION => {
                last.ended = last.ended.max(write.ended);
            }
            _ => outages.push(FaultPeriod {
                fault: Fault::Reset,
                began: write.began,
                ended: write.ended,
                victim,
            }),
        }
    }
    outages
}

/// Whether most of the worker's loads were late, around the time of the call.
fn was_starved(call: &Event, events: &[Event]) -> bool {
    let index_at = |time| events.partition_point(|event| event.began < time);
    let around = index_at(call.began.saturating_sub(RECONNECTION))..index_at(call.ended);
    let is_its_load =
        |e: &&Event| e.worker == call.worker && matches!(e.operation, Operation::Load(_));
    let loads = events[around].iter().filter(is_its_load);
    let late = loads
        .clone()
        .filter(|load| load.ended - load.began > LATE_LOAD);
    late.count() * 2 > loads.count()
}
