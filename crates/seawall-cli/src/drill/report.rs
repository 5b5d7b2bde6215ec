//! The drill's result, as JSON or as a table of 80 columns.

use std::fmt;

use indicatif::HumanCount;
use serde::Serialize;

use super::attack::Attack;
use super::database::{CONNECTION_WAIT, CONNECTIONS, QUERY_COST};
use super::defence::Kind;
use super::history::Figures;
use super::trial::Environment;

#[derive(Serialize)]
pub struct Report {
    database: &'static str,
    redis: bool,
    processes: u32,
    connections: u32,
    reads_per_second: u32,
    attacks: Vec<Outcome>,
}

#[derive(Serialize)]
pub struct Outcome {
    pub attack: Attack,
    pub cache_aside: Figures,
    pub seawall: Figures,
}

impl Report {
    pub fn new(environment: &Environment<'_>, attacks: Vec<Outcome>) -> Self {
        Self {
            database: environment.table.engine,
            redis: environment.namespace.is_some(),
            processes: environment.processes,
            connections: CONNECTIONS / environment.processes * environment.processes,
            reads_per_second: environment.rate,
            attacks,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rate = HumanCount(self.reads_per_second.into());
        let readers = match self.processes {
            1 => "one process".to_owned(),
            processes => format!("{processes} processes"),
        };
        let has_own_redis = |outcome: &Outcome| outcome.attack == Attack::Failover;
        let is_all_on_redis = self.redis || self.attacks.iter().all(has_own_redis);
        let cache = if is_all_on_redis { "Redis" } else { "memory" };
        writeln!(
            f,
            "{rate} reads a second from {readers}, cached in {cache}, on {}\n",
            self.database
        )?;
        line(f, "", ["Database", "Queries", "p99", "", "Old"])?;
        line(f, "", ["queries", "at once", "latency", "Errors", "values"])?;
        for outcome in &self.attacks {
            let plan = outcome.attack.plan();
            writeln!(
                f,
                "{}\n{}: {}",
                "─".repeat(76),
                plan.title,
                plan.description
            )?;
            figures(f, Kind::CacheAside, &outcome.cache_aside)?;
            figures(f, Kind::Seawall, &outcome.seawall)?;
        }
        write!(
            f,
            "{}\n\
             Each query holds one of {} connections for {} ms more, as a costly one would,\n\
             and fails after waiting {} s for it. Queries at once include those waiting.\n\
             Seawall has a Bloom filter of the ids, and merges misses into one query.",
            "─".repeat(76),
            self.connections,
            QUERY_COST.as_millis(),
            CONNECTION_WAIT.as_secs(),
        )?;
        if !self.redis {
            write!(
                f,
                "\nWith --redis URL, several processes take part, and Redis has an outage."
            )?;
        }
        Ok(())
    }
}

fn figures(f: &mut fmt::Formatter<'_>, defence: Kind, figures: &Figures) -> fmt::Result {
    let count = |count: usize| HumanCount(count as u64).to_string();
    let p99 = match figures.p99_ms {
        ms @ ..1.0 => format!("{ms:.2} ms"),
        ms @ ..10.0 => format!("{ms:.1} ms"),
        ms => format!("{} ms", HumanCount(ms.round() as u64)),
    };
    let cells = [
        count(figures.queries),
        count(figures.peak_queries),
        p99,
        count(figures.errors),
        count(figures.old_values),
    ];
    line(f, defence, cells)
}

fn line(
    f: &mut fmt::Formatter<'_>,
    name: impl fmt::Display,
    cells: [impl fmt::Display; 5],
) -> fmt::Result {
    write!(f, "  {name:14}")?;
    cells.iter().try_for_each(|cell| write!(f, "{cell:>12}"))?;
    writeln!(f)
}
