//! `seawall lock`: run a command under a lock, and look at locks.

mod backend;
mod job;
mod report;
mod run;
mod signals;
mod terminal;

use std::process::ExitCode;

use clap::Subcommand;
use seawall::Locks;

use self::backend::Backend;
pub use self::report::lock_json;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    backend: Backend,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command while holding a lock, like flock across machines
    Run(run::Args),
    #[command(flatten)]
    Query(Query),
}

#[derive(Subcommand)]
enum Query {
    /// List the locks that are held or waited for
    List(Format),
    /// Show who holds a lock and who waits for it
    Inspect(OneLock),
    /// Take a lock from its holders. It is free once they stop, or after their lease
    ForceUnlock(OneLock),
}

#[derive(clap::Args)]
struct OneLock {
    /// The lock's name
    name: String,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { command, backend }: Args) -> anyhow::Result<ExitCode> {
    let query = match command {
        Command::Run(args) => return run::run(args, &backend).await,
        Command::Query(query) => query,
    };
    let locks = backend.connect(Locks::builder()).await?;
    let report = match query {
        Query::List(format) => report::list(&locks.list().await?, format.json),
        Query::Inspect(lock) => report::lock(&locks.inspect(&lock.name).await?, lock.format.json),
        Query::ForceUnlock(lock) => {
            let holders = locks.force_unlock(&lock.name).await?;
            report::revocation(&lock.name, holders, lock.format.json)
        }
    };
    crate::text::print(&report)
}
