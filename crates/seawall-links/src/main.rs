//! A short-link service, built on Seawall's public API.

mod database;
mod editor;
mod error;
mod fleet;
mod group;
mod key;
mod link;
mod random;
mod routes;
mod schema;
mod serve;
mod stats;
mod time;
mod transfer;
mod web;

use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

use crate::database::Database;
use crate::key::Role;

/// With a full cache, the system's allocator took a quarter of each miss's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A short-link service
#[derive(Parser)]
#[command(name = "seawall-links", version)]
struct Cli {
    /// postgres://HOST/NAME, mysql://HOST/NAME or sqlite://FILE
    #[arg(long, global = true, value_name = "URL")]
    #[arg(default_value = "sqlite://links.db")]
    #[arg(env = "SEAWALL_LINKS_DATABASE", hide_env_values = true)]
    database: String,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve redirects, the API and the admin page
    Serve(Box<serve::Args>),
    /// Create, list and revoke API keys
    #[command(subcommand)]
    Key(KeyCommand),
    /// Add the links of an export: ours, Shlink's, YOURLS's, Bitly's, Dub's or Kutt's
    Import(transfer::import::Args),
    /// Write all links as CSV
    Export(transfer::export::Args),
}

#[derive(Subcommand)]
enum KeyCommand {
    /// Print a new key. It cannot be shown again
    Create {
        /// Whom or what the key is for
        name: String,
        /// Let it read links and statistics, and change nothing
        #[arg(long)]
        read_only: bool,
    },
    /// List the keys' names and roles
    List,
    /// End a key at once, in every process
    Revoke {
        /// The name that it was created with
        name: String,
    },
}

impl Cli {
    async fn run(self) -> anyhow::Result<()> {
        let needs_data = matches!(
            self.command,
            Command::Export(_) | Command::Key(KeyCommand::List | KeyCommand::Revoke { .. })
        );
        let database = Database::open(&self.database, !needs_data).await?;
        let outcome = self.command.run(&database).await;
        database.close().await;
        outcome
    }
}

impl Command {
    async fn run(self, database: &Database) -> anyhow::Result<()> {
        schema::migrate(database).await?;
        match self {
            Self::Serve(args) => serve::run(database, *args).await,
            Self::Key(command) => command.run(database).await,
            Self::Import(args) => transfer::import::run(database, args).await,
            Self::Export(args) => transfer::export::run(database, args).await,
        }
    }
}

impl KeyCommand {
    async fn run(self, database: &Database) -> anyhow::Result<()> {
        let connection = &mut database.connection().await?;
        match self {
            Self::Create { name, read_only } => {
                let role = if read_only {
                    Role::ReadOnly
                } else {
                    Role::Admin
                };
                println!("{}", key::create(connection, &name, role).await?);
            }
            Self::List => {
                for key in key::all(connection).await? {
                    println!("{}\t{}\t{}", key.name, key.role.name(), key.created_at);
                }
            }
            Self::Revoke { name } => key::revoke(connection, &name).await?,
        }
        Ok(())
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    logging();
    let runtime = tokio::runtime::Runtime::new().expect("cannot start the runtime's threads");
    let outcome = runtime.block_on(cli.run());
    // An import's reader may still be waiting for its input.
    runtime.shutdown_timeout(Duration::from_secs(1));
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("seawall-links: {}", error::with_causes(error.as_ref()));
            ExitCode::FAILURE
        }
    }
}

fn logging() {
    use tracing::Level;
    use tracing_subscriber::prelude::*;

    // sqlx would log the whole text of each slow statement.
    let ours = tracing_subscriber::filter::Targets::new().with_target("seawall", Level::INFO);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let lines = lines.with_target(false).with_filter(ours);
    tracing_subscriber::registry().with(lines).init();
}
