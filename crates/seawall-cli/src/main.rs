//! The `seawall` command. Each subcommand is a module with its `Args` and a `run`.

mod drill;
mod lock;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Drill(args) => drill::run(args).await,
            Self::DrillWorker => drill::worker::run().await,
            Self::Lock(args) => lock::run(args).await,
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
