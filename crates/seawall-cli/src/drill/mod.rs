//! `seawall drill`: the same attacks on a real database, behind plain cache-aside and Seawall.
//!
//! This process makes a `table` and a `namespace` of its own, and runs a `trial` for each
//! `attack` and `defence`. A trial's reads come from `worker` processes, whose `history` gives
//! the figures of the `report`.

mod attack;
mod cache_aside;
mod database;
mod defence;
mod history;
mod namespace;
mod replicated_redis;
mod report;
mod table;
mod trial;
pub mod worker;

use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};
use futures_util::future::OptionFuture;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::sleep;

use attack::Attack;
use defence::Kind;
use namespace::Namespace;
use report::{Outcome, Report};
use table::Table;
use trial::Environment;

use crate::interrupt::{Interrupt, Interrupted};

const DEFAULT_PROCESSES: u32 = 4;

#[derive(clap::Args)]
pub struct Args {
    /// The attacks to run [default: all that the servers allow, except the failover]
    attacks: Vec<Attack>,

    /// Share the caches through this redis:// server, in a namespace that is removed afterwards
    #[arg(
        long,
        value_name = "URL",
        env = "SEAWALL_DRILL_REDIS",
        hide_env_values = true
    )]
    redis: Option<String>,

    /// The namespace to use, for `seawall top` to watch; it must be empty [default: a random one]
    #[arg(long, value_name = "NAME", requires = "redis")]
    namespace: Option<String>,

    /// Query this postgres:// or mysql:// database, in a table that is removed afterwards
    /// [default: a temporary SQLite file]
    #[arg(
        long,
        value_name = "URL",
        env = "SEAWALL_DRILL_DATABASE",
        hide_env_values = true
    )]
    database: Option<String>,

    /// How many processes share the reads, 1 to 16 [default: 4 with --redis]
    #[arg(long, value_name = "N", requires = "redis", value_parser = value_parser!(u32).range(1..=16))]
    processes: Option<u32>,

    /// Reads a second in all, 100 to 50000
    #[arg(long, value_name = "N", default_value_t = 4000, value_parser = value_parser!(u32).range(100..=50_000))]
    rate: u32,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

impl Args {
    fn attacks(&self) -> Result<Vec<Attack>> {
        let has_redis = self.redis.is_some();
        ensure!(
            has_redis || !self.attacks.contains(&Attack::Outage),
            "the outage needs a Redis to cut off: pass --redis URL"
        );
        ensure!(
            self.database.is_none() || !self.attacks.contains(&Attack::Bypass),
            "the bypass installs triggers, so it runs only on the drill's own SQLite file"
        );
        let wanted = |attack: &Attack| match attack {
            _ if !self.attacks.is_empty() => self.attacks.contains(attack),
            Attack::Outage => has_redis,
            Attack::Bypass => self.database.is_none(),
            // It needs `redis-server`, which the other attacks don't.
            Attack::Failover => false,
            _ => true,
        };
        Ok(Attack::value_variants()
            .iter()
            .copied()
            .filter(wanted)
            .collect())
    }

    fn processes(&self) -> u32 {
        match self.redis {
            Some(_) => self.processes.unwrap_or(DEFAULT_PROCESSES),
            None => 1,
        }
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let attacks = args.attacks()?;
    // From here on a signal cannot end the process before it has cleaned up.
    let mut interrupt = Interrupt::listen()?;
    let id = format!("{:016x}", fastrand::u64(..));
    let name = args.namespace.clone();
    let name = name.unwrap_or_else(|| format!("seawall-drill-{id}"));
    let namespace = match &args.redis {
        Some(url) => Some(Namespace::check(url, name).await?),
        None => None,
    };
    let table = Table::create(args.database.as_deref(), &id).await?;

    let drilled = async {
        table.check_room_for(database::CONNECTIONS).await?;
        table.fill().await?;
        let environment = Environment {
            table: &table,
            namespace: namespace.as_ref(),
            processes: args.processes(),
            rate: args.rate,
        };
        let outcomes = run_attacks(&environment, &attacks, &mut interrupt).await?;
        let report = Report::new(&environment, outcomes);
        let text = match args.json {
            true => serde_json::to_string_pretty(&report)?,
            false => report.to_string(),
        };
        anyhow::Ok(writeln!(std::io::stdout(), "{text}")?)
    };
    let drilled = drilled.await;

    let mut code = ExitCode::SUCCESS;
    let removals = [
        Some(table.remove().await),
        OptionFuture::from(namespace.map(Namespace::remove)).await,
    ];
    for error in removals.into_iter().flatten().filter_map(Result::err) {
        eprintln!("seawall: {error:#}");
        code = ExitCode::FAILURE;
    }
    match drilled {
        Ok(()) => Ok(code),
        Err(error) => error.downcast().map(Interrupted::exit_code),
    }
}

async fn run_attacks(
    environment: &Environment<'_>,
    attacks: &[Attack],
    interrupt: &mut Interrupt,
) -> Result<Vec<Outcome>> {
    let progress = ProgressBar::new(2 * attacks.len() as u64)
        .with_style(ProgressStyle::with_template(
            "{spinner} {msg:32} {bar:30} {pos}/{len} {elapsed}",
        )?)
        .with_finish(ProgressFinish::AndClear);
    progress.enable_steady_tick(std::time::Duration::from_millis(100));
    let mut outcomes = Vec::new();
    for &attack in attacks {
        let mut trial = async |defence: Kind| {
            progress.set_message(format!("{}, {defence}", attack.plan().title));
            let figures = environment.trial(attack, defence, interrupt).await;
            progress.inc(1);
            figures
        };
        outcomes.push(Outcome {
            attack,
            cache_aside: trial(Kind::CacheAside).await?,
            seawall: trial(Kind::Seawall).await?,
        });
    }
    Ok(outcomes)
}

/// Retries a step of the setup or the clean-up for five seconds.
async fn retry_briefly<F: Future<Output = Result<()>>>(step: impl Fn() -> F) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(5);
    loop {
        match step().await {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
            outcome => return outcome,
        }
    }
}
