//! Following PostgreSQL's log, beside Debezium's embedded engine feeding Redis `DEL`s.
//! `docs/benchmarks.md` has the figures.

mod fleet;
mod roles;

use std::process::ExitCode;
use std::time::Duration;

use futures_util::future::join_all;
use harness::{Runner, SEAWALL, Sheet, Target, Unit, quantile, takes_part, usage};
use testkit::Role;
use tokio::time::{Instant, sleep_until};

use crate::fleet::{DEBEZIUM, Fleet, PROBES, ROWS};
use crate::roles::unix_seconds;

const COMMITS_A_SECOND: u32 = 1000;
/// One commit in this many changes a row that the readers watch.
const COMMITS_A_PROBE: i64 = 20;
const WRITERS: usize = 4;

#[tokio::main]
async fn main() -> ExitCode {
    if let Some(role) = Role::current() {
        return roles::play(role).await;
    }
    let runner = Runner::from_args("follow");
    runner.run("speed", 3, speed).await;
    runner.run("memory", 1, memory).await;
    runner.finish()
}

async fn speed(sheet: &mut Sheet) {
    for contender in [SEAWALL, DEBEZIUM].into_iter().filter(|c| takes_part(c)) {
        let mut fleet = Fleet::start(contender).await;
        // The first pass warms the JVM up.
        rows_a_second(&mut fleet, PROBES).await;
        let rate = rows_a_second(&mut fleet, PROBES + 1).await;
        let label = "Rows a second, in transactions of 1,000";
        (sheet.row(label, Unit::PerSecond, Target::Times(2.0))).record(contender, rate);

        let delays = delays(&mut fleet).await;
        let label = "From commit to invalidated for four processes at 1,000 commits a second, p99";
        (sheet.row(label, Unit::Seconds, Target::Times(2.0)))
            .record(contender, quantile(&delays, 0.99));
        (sheet.row("… the median", Unit::Seconds, Target::None))
            .record(contender, quantile(&delays, 0.5));
    }
}

/// The follower is paused while the rows are written, so that the writer sets no limit.
async fn rows_a_second(fleet: &mut Fleet, probe: i64) -> f64 {
    fleet.follower.freeze();
    for first in (1000..1000 + ROWS).step_by(1000) {
        fleet.update(first..first + 1000).await;
    }
    fleet.update(probe..probe + 1).await;
    fleet.watch(probe..probe + 1);
    let began = unix_seconds();
    fleet.follower.thaw();
    ROWS as f64 / (fleet.seen_by_all().await[0] - began)
}

async fn delays(fleet: &mut Fleet) -> Vec<f64> {
    fleet.watch(0..PROBES);
    let (began, shared) = (Instant::now(), &*fleet);
    let write = async |writer: i64| {
        let mut probes_committed = Vec::new();
        for commit in (writer..PROBES * COMMITS_A_PROBE).step_by(WRITERS) {
            sleep_until(began + Duration::from_secs(commit as u64) / COMMITS_A_SECOND).await;
            let is_probe = commit % COMMITS_A_PROBE == 0;
            let id = if is_probe {
                commit / COMMITS_A_PROBE
            } else {
                1000 + commit
            };
            shared.update(id..id + 1).await;
            probes_committed.extend(is_probe.then(unix_seconds));
        }
        probes_committed
    };
    let committed = join_all((0..WRITERS as i64).map(write)).await.concat();
    let seen = fleet.seen_by_all().await;
    seen.iter()
        .zip(committed)
        .map(|(seen, committed)| seen - committed)
        .collect()
}

async fn memory(sheet: &mut Sheet) {
    let mut fleet = Fleet::start(SEAWALL).await;
    let sql = "BEGIN; INSERT INTO products SELECT generate_series(1000001, 6000000), 0;
               UPDATE products SET version = 1 WHERE id = 0; COMMIT";
    sqlx::raw_sql(sql).execute(&fleet.db).await.unwrap();
    fleet.watch(0..1);
    fleet.seen_by_all().await;
    let label = "The follower's peak memory through a transaction of five million rows";
    let peak = usage::peak_bytes(fleet.follower_pid).unwrap();
    sheet
        .row(label, Unit::Bytes, Target::AtMost(100e6))
        .record(SEAWALL, peak);
}
