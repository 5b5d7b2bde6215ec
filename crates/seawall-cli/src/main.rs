//! The `seawall` command. Each subcommand is a module with its `Args` and a `run`.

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
    /// Run a command under a distributed lock, and look at locks
    Lock(lock::Args),
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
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
