//! `seawall cache`: look at caches, and invalidate them.

mod columns;
mod feed;
mod inspect;
mod keys;
mod lookup;
mod report;
mod table;
mod writer;

use std::io::{IsTerminal, stdin};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Subcommand;

use self::writer::{Writer, WriterArgs};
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
        writer: WriterArgs,
        /// The keys, such as `42` or `(7,"en")`. Without any, each line of standard input is a key
        keys: Vec<String>,
    },
    /// Make every process forget the values that have one of these tags
    InvalidateTag {
        #[command(flatten)]
        writer: WriterArgs,
        /// The tags
        #[arg(required = true)]
        tags: Vec<String>,
    },
    /// Make every process forget a whole cache
    Clear(WriterArgs),
    /// Clear a cache and forget the shape of its keys, so that it can have another type of key
    Forget(WriterArgs),
}

pub async fn run(Args { command, server }: Args) -> Result<ExitCode> {
    let wall = server.connect().await?;
    let open = async |args| Writer::open(&server, &wall, args).await;
    let outcome = match command {
        Command::List { json } => return print(&list(&server, json).await?),
        Command::Inspect { cache, key, json } => {
            wall.invalidator(&cache)?;
            return print(&match key {
                Some(key) => inspect::key(&server, &wall, &cache, &key, json).await?,
                None => report::cache(&wall.fleet().await?, &cache, json)?,
            });
        }
        Command::Invalidate { writer, keys } if keys.is_empty() => {
            ensure!(!stdin().is_terminal(), "give keys, or pipe them in");
            feed::invalidate_lines(&mut open(writer).await?).await
        }
        Command::Invalidate { writer, keys } => {
            open(writer).await?.invalidate_arguments(&keys).await
        }
        Command::InvalidateTag { writer, tags } => open(writer).await?.invalidate_tags(&tags).await,
        Command::Clear(writer) => open(writer).await?.clear().await,
        Command::Forget(writer) => open(writer).await?.forget().await,
    };
    // Waits for the repeats, also of what went before a failure.
    let shutdown = wall.shutdown().await;
    outcome?;
    shutdown?;
    Ok(ExitCode::SUCCESS)
}

async fn list(server: &Server, as_json: bool) -> Result<String> {
    let fleets = server.fleets_to_show().await?;
    let list = async |server: &Server| {
        let fleet = server.connect().await?.fleet().await?;
        report::list(server.namespace(), &fleet, as_json)
    };
    match as_json {
        true => list(fleets.first()).await,
        false => fleets.tables(list).await,
    }
}
