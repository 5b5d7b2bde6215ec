//! For how long each fault excuses each worker.

use std::time::Duration;

use super::stalls::Stalls;
use crate::history::{Event, Operation};
use crate::nemesis::{Fault, FaultPeriod};
use crate::trial::WORKERS;

/// The longest that a client may take to notice that a fault is over, and leases to run out.
pub const RECOVERY: Duration = Duration::from_secs(3);
/// A client has several connections. One that works again says nothing of the others, until each
/// has had the time to fail its last call and to reconnect.
pub const RECONNECTION: Duration = Duration::from_secs(1);

/// A time in which a fault may have kept one worker from its servers or its processor.
pub struct Disturbance {
    pub fault: Fault,
    pub began: Duration,
    worker: usize,
    ended: Duration,
}

pub struct Disturbances(Vec<Disturbance>);

impl Disturbances {
    /// Each lasts until the worker has had a success, which shows that it has recovered.
    pub fn of(
        events: &[Event],
        periods: &[FaultPeriod],
        stalls: &Stalls,
        is_success: fn(&Operation) -> bool,
    ) -> Self {
        let recovery_of = |period: &FaultPeriod, worker| {
            let latest = stalls.after(period.ended, RECOVERY);
            let earliest = match period.fault {
                // An attempt to connect that began in the silence hangs for 2 s.
                Fault::Silence => return latest,
                // The shard must be found again, and then wait a second for its repair.
                fault if fault.is_of_a_shard() => return latest,
                _ => stalls.after(period.ended, RECONNECTION),
            };
            let later = &events[events.partition_point(|event| event.began < earliest)..];
            let in_time = later.iter().take_while(|event| event.began < latest);
            let successes = in_time.filter(|e| e.worker == worker && is_success(&e.operation));
            successes.map(|event| event.ended).fold(latest, Ord::min)
        };
        let mut disturbances = Vec::new();
        // A worker that is killed does nothing more, and its successor has no excuse.
        for period in periods.iter().filter(|p| p.fault != Fault::KillClient) {
            for worker in (0..WORKERS).filter(|&worker| period.reaches(worker)) {
                disturbances.push(Disturbance {
                    fault: period.fault,
                    began: period.began,
                    worker,
                    ended: recovery_of(period, worker),
                });
            }
        }
        Self(disturbances)
    }

    /// Those of the event's worker, while the event lasted.
    pub fn during(&self, event: &Event) -> impl Iterator<Item = &Disturbance> {
        self.between(event.worker, event.began, event.ended)
    }

    pub fn between(
        &self,
        worker: usize,
        from: Duration,
        until: Duration,
    ) -> impl Iterator<Item = &Disturbance> {
        self.0
            .iter()
            .filter(move |it| it.worker == worker && it.began <= until && from <= it.ended)
    }
}
