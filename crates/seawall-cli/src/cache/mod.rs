//! `seawall cache`: look at caches, and invalidate them.

mod feed;
mod report;

use std::io::{IsTerminal, stderr, stdin};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Subcommand;
use seawall::{Error, Footing, Invalidator, Seawall};

use crate::server::Server;
use crate::text::print;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    server: Server,
}

#[derive(Subcommand)]
enum Command {
    /// List the caches of the running processes, with their figures
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a cache's figures and hot keys, or what Redis holds for one key
    #[command(allow_negative_numbers = true)]
    Inspect {
        /// The cache's name
        cache: String,
        /// The key's text form, such as `42`, `alice` or `(7,"en")`
        key: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Make every process forget keys. Once it succeeds, none serves their old values
    #[command(allow_negative_numbers = true)]
    Invalidate {
        #[command(flatten)]
        writing: Writing,
        /// The keys' text forms. Without any, each line of standard input is a key
        keys: Vec<String>,
    },
    /// Make every process forget the values that have one of these tags
    InvalidateTag {
        #[command(flatten)]
        writing: Writing,
        /// The tags
        #[arg(required = true)]
        tags: Vec<String>,
    },
    /// Make every process forget a whole cache
    Clear(Writing),
}

#[derive(clap::Args)]
struct Writing {
    /// The cache's name
    cache: String,
    /// If the cache loads from a replica: repeat the invalidation after this long
    #[arg(long, value_parser = humantime::parse_duration, default_value = "0s")]
    replica_lag: Duration,
    /// How long to keep trying if Redis goes away
    #[arg(long, value_parser = humantime::parse_duration, default_value = "1m")]
    patience: Duration,
}

pub async fn run(Args { command, server }: Args) -> Result<ExitCode> {
    let wall = server.connect().await?;
    let outcome = match command {
        Command::List { json } => return print(&report::list(&wall.fleet().await?, json)?),
        Command::Inspect { cache, key, json } => {
            wall.invalidator(&cache)?;
            return print(&match key {
                Some(key) => report::entry(wall.inspect(&cache, &key).await?, json),
                None => report::cache(&wall.fleet().await?, &cache, json)?,
            });
        }
        Command::Invalidate { writing, keys } if keys.is_empty() => {
            ensure!(!stdin().is_terminal(), "give keys, or pipe them in");
            feed::invalidate_lines(&writing.begin(&wall).await?).await
        }
        Command::Invalidate { writing, keys } => {
            let writer = writing.begin(&wall).await?;
            writer.insist(|cache| cache.invalidate_many(&keys)).await
        }
        Command::InvalidateTag { writing, tags } => {
            let writer = writing.begin(&wall).await?;
            let each = tags
                .iter()
                .map(|tag| writer.insist(|cache| cache.invalidate_tag(tag)));
            futures_util::future::try_join_all(each).await.map(drop)
        }
        Command::Clear(writing) => writing.begin(&wall).await?.insist(Invalidator::clear).await,
    };
    // Waits for the repeats, also of what went before a failure.
    let shutdown = wall.shutdown().await;
    outcome?;
    shutdown?;
    Ok(ExitCode::SUCCESS)
}

impl Writing {
    async fn begin(self, wall: &Seawall) -> Result<Writer> {
        let invalidator = wall.invalidator(&self.cache)?;
        // Only for a person, who may have mistyped: it takes reading every process's report.
        if stderr().is_terminal()
            && let Ok(fleet) = wall.fleet().await
            && !fleet.caches().iter().any(|cache| cache.name == self.cache)
        {
            eprintln!("seawall: no running process has a cache `{}`", self.cache);
        }
        Ok(Writer {
            wall: wall.clone(),
            invalidator: invalidator.replica_lag(self.replica_lag),
            patience: self.patience,
        })
    }
}

struct Writer {
    wall: Seawall,
    invalidator: Invalidator,
    patience: Duration,
}

impl Writer {
    /// A deferred invalidation would die with this process, so only `Ok` counts.
    async fn insist<'a, F>(&'a self, send: impl Fn(&'a Invalidator) -> F) -> Result<()>
    where
        F: Future<Output = Result<(), Error>>,
    {
        let (began, mut has_warned) = (tokio::time::Instant::now(), false);
        loop {
            let cause = match send(&self.invalidator).await {
                Err(Error::Deferred { source }) => source,
                outcome => return Ok(outcome?),
            };
            if !std::mem::replace(&mut has_warned, true) {
                eprintln!("seawall: waiting for Redis: {cause}");
            }
            // Copies sent meanwhile would pile up until they became a `clear`.
            loop {
                let is_patient = began.elapsed() < self.patience;
                ensure!(
                    is_patient,
                    "Redis has not confirmed the invalidation: {cause}"
                );
                tokio::time::sleep(Duration::from_millis(100)).await;
                if self.wall.snapshot().footing != Footing::CutOff {
                    break;
                }
            }
        }
    }
}
