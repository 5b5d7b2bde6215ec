//! `seawall follow`: invalidate caches from a database's change log.

mod rules;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Subcommand;
use seawall::Seawall;
use seawall_follow::{Follower, FollowerBuilder, Progress};
use tracing::Level;
use tracing_subscriber::prelude::*;

use self::rules::Rules;
use crate::interrupt::Interrupt;
use crate::server::Server;
use crate::text::print;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    server: Server,
    /// The primary database: postgres://, mysql:// or sqlite://
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "SEAWALL_FOLLOW_DATABASE",
        hide_env_values = true
    )]
    database: Option<String>,
    #[command(flatten)]
    rules: Rules,
    /// Read what the triggers of `seawall follow sql` write, and not the database's log
    #[arg(long, global = true)]
    triggers: bool,
    /// If the caches load from a replica: repeat each invalidation after this long
    #[arg(long, global = true, value_parser = humantime::parse_duration, default_value = "0s")]
    replica_lag: Duration,
}

#[derive(Subcommand)]
enum Command {
    /// Wait until every commit so far has been invalidated in every process
    Wait {
        /// How long to wait at most
        #[arg(long, value_parser = humantime::parse_duration, default_value = "30s")]
        timeout: Duration,
    },
    /// Print the SQL that installs the triggers for these rules
    Sql,
}

impl Args {
    fn database(&self) -> Result<&str> {
        let url = self.database.as_deref();
        url.context("name the database with --database or SEAWALL_FOLLOW_DATABASE")
    }

    fn builder(&self, wall: &Seawall) -> Result<FollowerBuilder> {
        let rules = self.rules.all();
        anyhow::ensure!(
            !rules.is_empty(),
            "give at least one --key, --tag or --clear"
        );
        let builder = Follower::builder(wall, self.database()?).rules(rules);
        let builder = builder.replica_lag(self.replica_lag);
        Ok(if self.triggers {
            builder.triggers()
        } else {
            builder
        })
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    match args.command {
        None => follow(&args).await?,
        Some(Command::Wait { timeout }) => {
            let wall = args.server.connect().await?;
            let progress = match args.rules.all().is_empty() {
                true => Progress::new(&wall, args.database()?)?,
                false => args.builder(&wall)?.progress()?,
            };
            progress.caught_up_within(timeout).await?;
        }
        Some(Command::Sql) => {
            // The triggers depend on the namespace's name, and on nothing in Redis.
            let wall = args.server.settings().connect("memory://").await?;
            return print(&args.builder(&wall)?.trigger_sql().await?);
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Follows until a signal comes, and then hands over. A second signal ends that at once.
async fn follow(args: &Args) -> Result<()> {
    let own_events = tracing_subscriber::filter::Targets::new().with_target("seawall", Level::INFO);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    tracing_subscriber::registry()
        .with(lines.with_target(false).with_filter(own_events))
        .init();

    let wall = args.server.connect().await?;
    let follower = args.builder(&wall)?.start().await?;
    let mut interrupt = Interrupt::listen()?;
    let announce = async {
        while let Err(cause) = follower.caught_up().await {
            tracing::warn!("{cause}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        tracing::info!("caught up, and following");
        std::future::pending::<Result<()>>().await
    };
    _ = interrupt.or(announce).await;
    let hand_over = async {
        follower.shutdown().await?;
        Ok(wall.shutdown().await?)
    };
    interrupt.or(hand_over).await
}
