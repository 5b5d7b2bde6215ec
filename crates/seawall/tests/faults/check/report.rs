//! What was tried and what was found, by backend and fault.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use super::{Promise, Violation};
use crate::backend::Backend;
use crate::history::{Event, Operation};
use crate::nemesis::{Fault, FaultPeriod};

const EXAMPLES: usize = 12;

#[derive(Default)]
pub struct Report {
    operations: usize,
    duration: Duration,
    /// A violation is attributed to the last fault before it.
    cells: BTreeMap<(Backend, Option<Fault>), Cell>,
    /// Examples of the violations that the manual doesn't allow for.
    examples: Vec<String>,
}

#[derive(Default)]
struct Cell {
    periods: usize,
    broken: BTreeSet<Promise>,
}

impl Report {
    pub(super) fn of(
        backend: Backend,
        events: &[Event],
        periods: &[FaultPeriod],
        violations: &[Violation],
    ) -> Self {
        let is_call = |event: &&Event| {
            use Operation::{Hold, Load, Loss, Stall};
            !matches!(event.operation, Load(_) | Hold { .. } | Loss { .. } | Stall)
        };
        let mut report = Self {
            operations: events.iter().filter(is_call).count(),
            duration: events[events.len() - 1].began - events[0].began,
            ..Self::default()
        };
        for period in periods {
            report.cell(backend, Some(period.fault)).periods += 1;
        }
        for &(promise, event, witness) in violations {
            let period = periods.iter().rfind(|period| period.began <= event.ended);
            let fault = period.map(|period| period.fault);
            let is_new = report.cell(backend, fault).broken.insert(promise);
            if is_new && !backend.may_break(promise, fault) {
                let example =
                    format!("{promise:?} after {period:?}\n  by {event:?}\n  against {witness:?}");
                report.examples.push(example);
            }
        }
        report
    }

    pub fn merge(&mut self, other: Self) {
        self.operations += other.operations;
        self.duration += other.duration;
        self.examples.extend(other.examples);
        for ((backend, fault), theirs) in other.cells {
            let cell = self.cell(backend, fault);
            cell.periods += theirs.periods;
            cell.broken.extend(theirs.broken);
        }
    }

    pub fn is_clean(&self) -> bool {
        self.examples.is_empty()
    }

    pub fn finds(&self, promise: Promise) -> bool {
        self.cells
            .values()
            .any(|cell| cell.broken.contains(&promise))
    }

    pub fn has_seen(&self, fault: Fault) -> bool {
        self.cells.keys().any(|(_, seen)| *seen == Some(fault))
    }

    /// A line for each backend and fault, and the totals.
    pub fn table(&self) -> String {
        let line = |((backend, fault), cell): (&(Backend, Option<Fault>), &Cell)| {
            let fault = fault.map_or("none".to_owned(), |fault| format!("{fault:?}"));
            let Cell { periods, broken } = cell;
            format!(
                "{:12} {fault:14} {periods:3} times, broken: {broken:?}\n",
                format!("{backend:?}")
            )
        };
        self.cells.iter().map(line).collect::<String>() + &format!("In all: {self}")
    }

    fn cell(&mut self, backend: Backend, fault: Option<Fault>) -> &mut Cell {
        self.cells.entry((backend, fault)).or_default()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (operations, seconds) = (self.operations, self.duration.as_secs());
        writeln!(f, "{operations} operations in {seconds} s")?;
        self.examples
            .iter()
            .take(EXAMPLES)
            .try_for_each(|example| writeln!(f, "VIOLATION of {example}"))
    }
}
