//! Which benchmarks run, and how often.

use std::cell::Cell;
use std::{env, process};

use crate::{Sheet, table};

/// Runs those of a suite's benchmarks that the command line asks for.
pub struct Runner {
    suite: &'static str,
    filters: Vec<String>,
    rounds: Option<usize>,
    names: Cell<Vec<&'static str>>,
    has_run: Cell<bool>,
}

impl Runner {
    /// Reads `[--rounds N] [PART_OF_A_NAME]...`.
    pub fn from_args(suite: &'static str) -> Self {
        let (mut filters, mut rounds) = (Vec::new(), None);
        let mut args = env::args().skip(1);
        while let Some(arg) = args.next() {
            if arg == "--rounds" {
                let count = args.next().and_then(|count| count.parse().ok());
                rounds = Some(count.filter(|count| *count > 0).unwrap_or_else(|| usage()));
            } else if arg.starts_with('-') {
                usage();
            } else {
                filters.push(arg);
            }
        }
        Self {
            suite,
            filters,
            rounds,
            names: Cell::default(),
            has_run: Cell::new(false),
        }
    }

    /// Whether [`run`](Self::run) would run this benchmark: for those with a costly set-up.
    pub fn wants(&self, name: &'static str) -> bool {
        self.names.set([self.names.take(), vec![name]].concat());
        self.filters.is_empty() || self.filters.iter().any(|part| name.contains(part))
    }

    /// Calls `round` `rounds` times, and prints the rows that it recorded. Measure every
    /// contender in each round, so that a change in the machine's mood touches them all.
    pub async fn run(
        &self,
        name: &'static str,
        rounds: usize,
        mut round: impl AsyncFnMut(&mut Sheet),
    ) {
        if !self.wants(name) {
            return;
        }
        if !self.has_run.replace(true) {
            table::print_heading(self.suite);
        }
        let mut sheet = Sheet::default();
        for _ in 0..self.rounds.unwrap_or(rounds) {
            round(&mut sheet).await;
        }
        sheet.rows.iter().for_each(table::print_row);
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        if !self.has_run.get() {
            let names = self.names.take().join(", ");
            eprintln!("Nothing in {} matches. It has: {names}", self.suite);
        }
    }
}

fn usage() -> ! {
    eprintln!("usage: bench/run [SUITE] [--rounds N] [PART_OF_A_NAME]...");
    process::exit(2)
}
