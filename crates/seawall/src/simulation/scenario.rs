//! Turns a seed into a fleet, its traffic and its faults, and records what happens.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::database::{Database, Row, Table};
use super::history::{History, Read, Settings, Write};
use super::process::{Nesting, Process, tag_of};
use crate::Error;
use crate::clock::Moment;
use crate::testing::TestFleet;

const STEPS: usize = 50;

fn ms(range: std::ops::Range<u64>) -> Duration {
    Duration::from_millis(fastrand::u64(range))
}

fn pick<T: Copy, const N: usize>(choices: [T; N]) -> T {
    choices[fastrand::usize(..N)]
}

pub async fn play(seed: u64) -> History {
    let (has_writes, has_faults) = (!seed.is_multiple_of(4), seed % 4 >= 2);
    let is_hot = seed % 8 == 1;
    let settings = Settings {
        is_calm: !has_writes,
        is_hot,
        budget: pick([1, 2, 4, 16]),
        ttl: if has_writes && !is_hot {
            pick([ms(100..600), Duration::from_secs(3600)])
        } else {
            Duration::from_secs(3600)
        },
        // With delays, whole loads could run while an entry is on its way to a waiter.
        longest_delay: pick([Duration::ZERO, ms(1..4), ms(4..30)]) * u32::from(!is_hot),
        nesting: pick([
            Nesting::AfterTheQuery,
            Nesting::BeforeTheQuery,
            Nesting::BesideTheQuery,
            Nesting::UnderATimeout,
        ]),
        batched: std::array::from_fn(|_| fastrand::u8(..3) == 0),
        has_strict_pages: fastrand::bool(),
        serves_stale: fastrand::u8(..4) == 0,
    };
    let (fleet, database) = (TestFleet::new(), Database::new());
    let mut started = 0..;
    let mut start = || {
        (
            Process::start(started.next().unwrap(), &fleet, &database, &settings),
            JoinSet::new(),
        )
    };
    let mut processes: Vec<_> = (0..fastrand::usize(1..=8)).map(|_| start()).collect();
    // A batch of several keys may be repeated, which would count as more loads of the hot row.
    let ids = pick([2, 4, 16]).min(if is_hot { 1 } else { u8::MAX });
    let hot_row = Row(pick([Table::Customers, Table::Orders, Table::Pages]), 0);

    for _ in 0..STEPS {
        // Mostly there is no pause, so that calls overlap.
        if is_hot {
            sleep(ms(1..10)).await;
        } else if fastrand::u8(..3) == 0 {
            sleep(pick([ms(1..10), ms(1..10), ms(10..200)])).await;
        }
        let chosen = fastrand::usize(..processes.len());
        let (process, calls) = &mut processes[chosen];
        let row = Row(pick(Table::ALL), fastrand::u8(..ids));
        match fastrand::u8(..100) {
            _ if is_hot => {
                let ways = if hot_row.0 == Table::Customers { 4 } else { 10 };
                let written = (Row(Table::Customers, 0), fastrand::u8(..ways));
                calls.spawn(write(
                    Arc::clone(process),
                    database.clone(),
                    written,
                    hot_row,
                ));
            }
            0..20 if has_writes => {
                let outer = [
                    Row(Table::Orders, row.1),
                    Row(Table::Pages, 2 * row.1),
                    Row(Table::Categories, 2 * row.1),
                    Row(Table::Users, row.1),
                    Row(Table::Teams, 2 * row.1),
                ];
                let then_read = pick([row, pick(outer)]);
                let written = (row, fastrand::u8(..10));
                calls.spawn(write(
                    Arc::clone(process),
                    database.clone(),
                    written,
                    then_read,
                ));
            }
            20..24 if has_faults => {
                drop(calls.spawn(cut_off(Arc::clone(process), database.clone())))
            }
            24 if has_faults => {
                database.state().history.has_lost_data = true;
                fleet.lose_data();
            }
            25 if has_faults => {
                // A crash. The process's tasks go on, but nothing of them reaches Redis.
                calls.abort_all();
                process.network.set_down(true);
                processes[chosen] = start();
            }
            26..30 => drop(calls.spawn(cancelled(
                ms(0..30),
                read(Arc::clone(process), database.clone(), row),
            ))),
            _ => drop(calls.spawn(read(Arc::clone(process), database.clone(), row))),
        }
    }

    for (_, calls) in &mut processes {
        let all = timeout(Duration::from_secs(120), std::mem::take(calls).join_all());
        let has_hung = all.await.is_err();
        database.state().history.has_hung |= has_hung;
    }
    // Whatever has been left behind in any tier must be right too.
    let mut last_reads = JoinSet::new();
    for (process, _) in processes.iter().take(2) {
        for table in Table::ALL {
            last_reads.spawn(read(
                Arc::clone(process),
                database.clone(),
                Row(table, fastrand::u8(..ids)),
            ));
        }
    }
    last_reads.join_all().await;
    let history = std::mem::take(&mut database.state().history);
    History {
        settings,
        ..history
    }
}

async fn cancelled(after: Duration, call: impl Future<Output = ()>) {
    let _ = timeout(after, call).await;
}

async fn read(process: Arc<Process>, database: Database, row: Row) {
    let (began, writes_before) = (database.now(), database.state().history.writes.len());
    let footing = process.wall.coherence().footing(Moment::now());
    let answer = process.cache(row.0).get_entry(&row.1).await;
    let (during, state) = (began..database.now(), &mut *database.state());
    state.history.reads.push(Read {
        process: process.number,
        row,
        during,
        writes_before,
        footing,
        is_stale: matches!(&answer, Ok(Some(entry)) if entry.is_stale),
        answer: answer
            .map(|entry| entry.map(|entry| (*entry.value).clone()))
            .map_err(|error| error.to_string()),
        latest_versions: std::iter::successors(Some(row), |row| row.inner())
            .map(|row| state.versions.get(&row).copied().unwrap_or(0))
            .collect(),
    });
}

/// `way` picks how the row is invalidated. A read follows at once, which is the likeliest to find a race.
async fn write(process: Arc<Process>, database: Database, (row, way): (Row, u8), then_read: Row) {
    let (cache, version) = (process.cache(row.0), database.write(row));
    let outcome = match way {
        0 => cache.clear().await,
        1 | 2 if row.0 == Table::Customers => cache.invalidate_tag(&tag_of(row.1)).await,
        3 if row.0 == Table::Customers => process.wall.invalidate_tag(&tag_of(row.1)).await,
        _ => cache.invalidate(&row.1).await,
    };
    assert!(
        matches!(outcome, Ok(()) | Err(Error::Deferred { .. })),
        "{outcome:?}"
    );
    let write = Write {
        process: process.number,
        row,
        version,
        is_confirmed: outcome.is_ok(),
    };
    database.state().history.writes.push(write);
    read(process, database, then_read).await;
}

async fn cut_off(process: Arc<Process>, database: Database) {
    let (began, lasts) = (database.now(), pick([ms(1..100), ms(100..2500)]));
    database
        .state()
        .history
        .outages
        .push((process.number, began..began + lasts));
    process.network.set_down(true);
    sleep(lasts).await;
    let outages = &database.state().history.outages;
    let now = database.now();
    process.network.set_down(
        outages
            .iter()
            .any(|(number, during)| *number == process.number && during.contains(&now)),
    );
}
