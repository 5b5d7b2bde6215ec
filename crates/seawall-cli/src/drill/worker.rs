//! One process of a trial. It reads its requests as lines of JSON, since arguments would show the
//! passwords in the process list, and answers each with a line:
//!
//! | Receives | Does | Replies |
//! |---|---|---|
//! | a [`WorkerConfig`] | connects | `null` |
//! | `null` | fills the cache | `null` |
//! | `null` | attacks | `null` |
//! | `null` | stops querying | its [`History`] |

use std::io::{self, Write as _};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use futures_util::{FutureExt, StreamExt, stream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::task::{JoinSet, block_in_place};
use tokio::time::{Instant, sleep_until};

use super::attack::{Attack, Plan};
use super::database::{CONNECTIONS, Database};
use super::defence::{Defence, Kind};
use super::history::{Answer, History, Read, Write, now};
use super::retry_briefly;
use super::table::Location;

/// The hidden subcommand that runs a worker.
pub const COMMAND: &str = "drill-worker";
const WARM_UP_CALLERS: usize = 64;

#[derive(Serialize, Deserialize)]
pub struct WorkerConfig {
    pub attack: Attack,
    pub defence: Kind,
    pub table: Location,
    pub redis: Option<String>,
    pub namespace: String,
    /// Which of the `processes` this is. It seeds the reads, so both defences meet the same ones.
    pub index: u32,
    pub processes: u32,
    /// The reads a second of all processes together.
    pub rate: u32,
}

impl WorkerConfig {
    /// This process's part of the database's connections.
    pub fn connections(&self) -> u32 {
        CONNECTIONS / self.processes
    }
}

pub async fn run() -> Result<ExitCode> {
    let config: WorkerConfig = receive()?;
    let plan = config.attack.plan();
    let database = Database::connect(&config.table, config.connections())
        .await
        .context("a worker cannot connect to the database")?;
    let defence = Arc::new(Defence::connect(&config, database.clone()).await?);
    reply(&())?;

    receive::<()>()?;
    if plan.write_every.is_some() && plan.is_invalidated {
        // Seawall's first invalidation may wait a second, for processes that are unknown or gone.
        retry_briefly(|| defence.invalidate(0)).await?;
    }
    stream::iter(0..plan.keys)
        .for_each_concurrent(WARM_UP_CALLERS, |id| read(defence.clone(), id).map(drop))
        .await;
    reply(&())?;

    receive::<()>()?;
    database.begin_attack();
    let (reads, writes) = tokio::join!(
        read_on_schedule(&config, &plan, &defence),
        write_meanwhile(&config, &plan, &defence, &database),
    );
    reply(&())?;

    receive::<()>()?;
    let queries = database.close().await;
    reply(&History {
        reads,
        writes,
        queries,
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Reads come when they are due, however slow the earlier ones are, as a site's visitors do.
async fn read_on_schedule(config: &WorkerConfig, plan: &Plan, defence: &Arc<Defence>) -> Vec<Read> {
    let began = Instant::now();
    let mut random = Rng::with_seed(config.index.into());
    let mut reads = JoinSet::new();
    let turns = (config.index..).step_by(config.processes as usize);
    let schedule = turns.map(|turn| Duration::from_secs(turn.into()) / config.rate);
    for due in schedule.take_while(|due| *due < plan.duration) {
        sleep_until(began + due).await;
        reads.spawn(read(defence.clone(), plan.next_read(&mut random)));
    }
    reads.join_all().await
}

async fn read(defence: Arc<Defence>, id: u64) -> Read {
    let began = now();
    let answer = match defence.get(id).await {
        Ok(Some(version)) => Answer::Version(version),
        Ok(None) => Answer::Absent,
        Err(_) => Answer::Failed,
    };
    Read {
        id,
        span: began..now(),
        answer,
    }
}

/// The first process is the one writer, so versions reach the table in order.
async fn write_meanwhile(
    config: &WorkerConfig,
    plan: &Plan,
    defence: &Defence,
    database: &Database,
) -> Vec<Write> {
    let mut writes = Vec::new();
    let Some(period) = plan.write_every.filter(|_| config.index == 0) else {
        return writes;
    };
    let began = Instant::now();
    let mut random = Rng::with_seed(0);
    let mut ticks = tokio::time::interval(period);
    while began.elapsed() < plan.duration {
        ticks.tick().await;
        // The time serves as the version, since it is higher than any from an earlier trial.
        let (id, version) = (random.u64(..plan.keys), now());
        let invalidated = match database.update(id, version).await {
            Ok(()) if plan.is_invalidated => defence.invalidate(id).await.map(|()| now()).ok(),
            Ok(()) => defence.notice_write().await.ok(),
            Err(_) => None,
        };
        writes.push(Write {
            id,
            version,
            invalidated,
        });
    }
    writes
}

fn receive<T: DeserializeOwned>() -> Result<T> {
    let mut line = String::new();
    block_in_place(|| io::stdin().read_line(&mut line))?;
    serde_json::from_str(&line).context("the drill that started this worker is gone")
}

fn reply(message: &impl Serialize) -> Result<()> {
    Ok(writeln!(
        io::stdout(),
        "{}",
        serde_json::to_string(message)?
    )?)
}
