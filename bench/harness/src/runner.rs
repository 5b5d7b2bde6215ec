//! Which benchmarks run, and how often.

use std::cell::{Cell, RefCell};
use std::env;
use std::panic::AssertUnwindSafe;
use std::process::{self, ExitCode};
use std::time::Instant;

use futures_util::FutureExt;

use crate::{Row, Sheet, page};

/// Lists the beginnings of the contenders' names that take part, as for a profile.
const ONLY: &str = "ONLY";

/// Runs those of a suite's benchmarks that the command line asks for.
pub struct Runner {
    suite: &'static str,
    filters: Vec<String>,
    rounds: Option<usize>,
    writes_page: bool,
    names: RefCell<Vec<&'static str>>,
    has_failed: Cell<bool>,
}

impl Runner {
    /// Reads `[--rounds N] [--print] [PART_OF_A_NAME]...`.
    pub fn from_args(suite: &'static str) -> Self {
        let mut runner = Self {
            suite,
            filters: Vec::new(),
            rounds: None,
            writes_page: env::var_os(ONLY).is_none(),
            names: RefCell::default(),
            has_failed: Cell::new(false),
        };
        let mut args = env::args().skip(1);
        while let Some(arg) = args.next() {
            match arg.as_str() {
                "--rounds" => {
                    let count = args.next().and_then(|count| count.parse().ok());
                    let count = count.filter(|count| *count > 0);
                    runner.rounds = Some(count.unwrap_or_else(|| usage()));
                }
                "--print" => runner.writes_page = false,
                _ if arg.starts_with('-') => usage(),
                _ => runner.filters.push(arg),
            }
        }
        runner
    }

    /// Whether [`run`](Self::run) would run this benchmark: for those with a costly set-up.
    pub fn wants(&self, name: &'static str) -> bool {
        self.names.borrow_mut().push(name);
        self.matches(name)
    }

    /// Calls `round` `rounds` times, and reports the rows that it recorded. Measure every
    /// contender in each round, so that a change in the machine's mood touches them all.
    /// A benchmark that panics leaves its rows on the page as they were, and the others go on.
    pub async fn run(
        &self,
        name: &'static str,
        rounds: usize,
        mut round: impl AsyncFnMut(&mut Sheet),
    ) {
        if !self.wants(name) {
            return;
        }
        let (benchmark, began) = (format!("{}/{name}", self.suite), Instant::now());
        let measure = async {
            let mut sheet = Sheet::default();
            for _ in 0..self.rounds.unwrap_or(rounds) {
                round(&mut sheet).await;
            }
            println!("\n── {benchmark}, in {:.0?}", began.elapsed());
            sheet.rows.iter().for_each(Row::print);
            if self.writes_page {
                page::write(&benchmark, &sheet.rows);
            }
        };
        if AssertUnwindSafe(measure).catch_unwind().await.is_err() {
            println!("\n── {benchmark} FAILED");
            self.has_failed.set(true);
        }
    }

    /// The suite's exit status.
    pub fn finish(self) -> ExitCode {
        let names = self.names.take();
        if !names.iter().any(|name| self.matches(name)) {
            eprintln!(
                "Nothing in {} matches. It has: {}",
                self.suite,
                names.join(", ")
            );
        }
        ExitCode::from(u8::from(self.has_failed.get()))
    }

    fn matches(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|part| name.contains(part))
    }
}

/// Whether `ONLY` lets this contender take part.
pub fn takes_part(contender: &str) -> bool {
    let only = env::var(ONLY).unwrap_or_default();
    only.split(',').any(|start| contender.starts_with(start))
}

fn usage() -> ! {
    eprintln!("usage: bench/run [SUITE] [--rounds N] [--print] [PART_OF_A_NAME]...");
    process::exit(2)
}
