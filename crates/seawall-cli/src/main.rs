//! The `seawall` command. Each subcommand is a module with its `Args` and a `run`.

mod cache;
mod doctor;
mod drill;
mod fleets;
mod follow;
mod interrupt;
mod lock;
mod panel;
mod server;
mod text;
mod top;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Keeps a database standing behind Redis.
#[derive(Parser)]
#[command(name = "seawall", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Attack a database behind plain cache-aside, then behind Seawall, and compare
    Drill(drill::Args),
    #[command(name = drill::worker::COMMAND, hide = true)]
    DrillWorker,
    /// Run a command under a distributed lock, and look at locks
    Lock(lock::Args),
    /// Watch a fleet: rates, hot keys, processes, origins, locks and alarms
    Top(top::Args),
    /// Look at caches, and invalidate them
    Cache(cache::Args),
    /// Invalidate caches from a database's change log
    Follow(follow::Args),
    /// Try a cache and a lock on a Redis, and check its settings
    Doctor(doctor::Args),
    /// Print a script that completes this command's arguments in a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Drill(args) => drill::run(args).await,
            Self::DrillWorker => drill::worker::run().await,
            Self::Lock(args) => lock::run(args).await,
            Self::Top(args) => top::run(args).await,
            Self::Cache(args) => cache::run(args).await,
            Self::Follow(args) => follow::run(args).await,
            Self::Doctor(args) => doctor::run(args).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "seawall", &mut script);
                text::print(&String::from_utf8(script)?)
            }
        }
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let command = Cli::parse().command;
    command.run().await.unwrap_or_else(|error| {
        eprintln!("seawall: {error:#}");
        ExitCode::FAILURE
    })
}
