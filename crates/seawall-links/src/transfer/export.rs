//! `seawall-links export`

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use csv::{QuoteStyle, WriterBuilder};

use super::spreadsheet::guard;
use crate::database::Database;
use crate::link::{self, Link};

/// The byte-order mark tells a spreadsheet that this is UTF-8.
const HEADER: &str =
    "\u{feff}domain,slug,target,title,group,enabled,expires_at,created_at,visits\n";
const LINKS_PER_STEP: i64 = 5000;

#[derive(clap::Args)]
pub struct Args {
    /// A file that doesn't exist yet [default: standard output]
    file: Option<PathBuf>,
}

pub async fn run(database: &Database, args: Args) -> anyhow::Result<()> {
    let Some(path) = args.file else {
        return match write(database, io::stdout()).await {
            Err(error) if is_broken_pipe(&error) => Ok(()),
            written => written,
        };
    };
    let file = File::create_new(&path).with_context(|| format!("cannot create {path:?}"))?;
    // Half an export must not pass for a whole one.
    (write(database, file).await).inspect_err(|_| _ = std::fs::remove_file(&path))
}

async fn write(database: &Database, mut output: impl Write) -> anyhow::Result<()> {
    output.write_all(HEADER.as_bytes())?;
    let mut csv = WriterBuilder::new()
        .quote_style(QuoteStyle::Always)
        .buffer_capacity(64 * 1024)
        .from_writer(output);
    let mut after = 0;
    loop {
        let links =
            link::in_order(&mut database.connection().await?, after, LINKS_PER_STEP).await?;
        let Some(last) = links.last() else {
            return Ok(csv.flush()?);
        };
        after = last.id;
        for Link { fields, visits, .. } in links {
            let expiry = fields.expires_at.map(|moment| moment.to_string());
            csv.write_record([
                &*guard(&fields.domain),
                &guard(&fields.slug),
                &guard(&fields.target.url),
                &guard(&fields.title),
                &guard(&fields.group),
                if fields.enabled { "true" } else { "false" },
                &expiry.unwrap_or_default(),
                &fields.created_at.to_string(),
                &visits.to_string(),
            ])?;
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let cause = match error.downcast_ref().map(csv::Error::kind) {
        Some(csv::ErrorKind::Io(cause)) => Some(cause),
        _ => error.downcast_ref(),
    };
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
