//! The `seawall` command. Each subcommand is a module with its `Args` and a `run`.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Keeps a database standing behind Redis.
#[derive(Parser)]
#[command(name = "seawall", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {}
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let Some(command) = Cli::parse().command else {
        eprintln!("seawall: name a command; see --help");
        return ExitCode::FAILURE;
    };
    command.run().await.unwrap_or_else(|error| {
        eprintln!("seawall: {error:#}");
        ExitCode::FAILURE
    })
}
