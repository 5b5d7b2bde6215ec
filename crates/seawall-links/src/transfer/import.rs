//! `seawall-links import`. One thread reads the file while another writes the database.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use seawall::{Invalidator, Seawall};
use tokio::sync::mpsc;

use super::cells::Options;
use super::dates::Dates;
use super::report::{Notes, Summary};
use super::rows::{self, Row};
use crate::database::Database;
use crate::error::{Error, Result};
use crate::link::{Draft, LinkValidator, WriteTransaction, field};
use crate::routes::CACHE_NAME;
use crate::serve::NO_REDIS;

const ROWS_PER_TRANSACTION: usize = 20_000;
/// SQLite has no queue of writers. One that finds the file locked tries again every 100 ms, so an
/// import pauses now and then for a little longer than that.
const SQLITE_WORK: Duration = Duration::from_millis(700);
const SQLITE_PAUSE: Duration = Duration::from_millis(110);

const SHADOWING: &str =
    "on its domain, it now answers in place of the default domain's link with this slug";

#[derive(clap::Args)]
pub struct Args {
    /// A CSV file, or Kutt's JSON
    file: PathBuf,

    /// Report what would happen, and add nothing
    #[arg(long)]
    dry_run: bool,

    /// Put every link on this domain, whatever the file says; "" is the default domain
    #[arg(long, value_name = "HOST", value_parser = field::domain)]
    domain: Option<String>,

    #[command(flatten)]
    dates: Dates,
}

/// The rows of one transaction.
#[derive(Default)]
struct Batch {
    drafts: Vec<Draft>,
    /// For each draft, its line and why it was disabled.
    sources: Vec<(u64, Option<&'static str>)>,
    refused: Vec<(u64, Error)>,
}

pub async fn run(database: &Database, args: Args) -> anyhow::Result<()> {
    let unreadable = format!("cannot import {:?}", args.file);
    let file = File::open(&args.file).context(unreadable.clone())?;
    let bar = progress_bar(file.metadata()?.len())?;
    let validator = LinkValidator::read(&mut database.connection().await?).await?;
    let options = Options {
        dates: args.dates,
        domain: args.domain,
        default_domain: validator.default_domain.clone(),
    };
    let mut store = Store::open(database.for_bulk(), args.dry_run.then_some(validator)).await?;
    let default_host = options.default_domain.host.clone();
    let mut summary = Summary::new(bar.clone(), args.dry_run, default_host);

    let (sender, mut batches) = mpsc::channel(1);
    let reader = tokio::task::spawn_blocking(move || {
        let mut notes = Notes::default();
        let outcome = read(bar.wrap_read(file), &options, &sender, &mut notes);
        (outcome, notes)
    });
    while let Some(mut batch) = batches.recv().await {
        let added = store.add(&mut batch.drafts).await;
        let added = added.inspect_err(|_| summary.print_totals());
        let added = added.context("the import stopped, and can be run again")?;
        report(&mut summary, batch, added);
    }
    store.database.end_bulk().await;
    let (outcome, notes) = reader.await?;
    if outcome.is_ok() || summary.added > 0 {
        summary.print_totals();
        notes.print();
    }
    outcome.context(unreadable)?;
    ensure!(summary.refused == 0, "some rows were refused");
    Ok(())
}

fn read(
    file: impl Read,
    options: &Options,
    batches: &mpsc::Sender<Batch>,
    notes: &mut Notes,
) -> anyhow::Result<()> {
    let mut batch = Batch::default();
    let send = |batch| (batches.blocking_send(batch).ok()).context("the import stopped");
    let outcome = rows::read(file, |line, row: Row<'_>| {
        let parsed = match row {
            Row::Cells(cells) => {
                (cells.unused_columns()).for_each(|name| notes.add_unused_column(name));
                cells.parse(options)
            }
            Row::Unreadable(fault) => Err(fault),
            Row::Preamble => {
                notes.add(line, "skipped, as it is above the header");
                return Ok(());
            }
        };
        match parsed {
            Ok(parsed) => {
                parsed.notes.iter().for_each(|note| notes.add(line, note));
                batch.drafts.extend(parsed.drafts);
                (batch.sources).resize(batch.drafts.len(), (line, parsed.disabled_because));
            }
            Err(fault) => batch.refused.push((line, fault)),
        }
        match batch.drafts.len() + batch.refused.len() {
            ..ROWS_PER_TRANSACTION => Ok(()),
            _ => send(std::mem::take(&mut batch)),
        }
    });
    send(batch)?;
    outcome
}

fn report(summary: &mut Summary, batch: Batch, added: Added) {
    let links = std::iter::zip(&batch.drafts, added.ids);
    for ((line, disabled_because), (link, id)) in std::iter::zip(batch.sources, links) {
        let remarks = |id| {
            let shadowing = added.shadowing.contains(&id).then_some(SHADOWING);
            shadowing.into_iter().chain(disabled_because).collect()
        };
        summary.count(line, link, id.map(remarks));
    }
    for (line, fault) in batch.refused {
        summary.refuse(line, &fault);
    }
    summary.print_remarks();
}

struct Added {
    /// Each draft's id, or the reason for its refusal.
    ids: Vec<Result<i64>>,
    /// See [`LinkValidator::shadowing`].
    shadowing: HashSet<i64>,
}

struct Store {
    database: Database,
    /// It only writes to the outbox, from where a running process tells the fleet.
    routes: Invalidator,
    /// In a dry run, one validator remembers all that would have been stored.
    dry_run: Option<LinkValidator>,
    last_pause: Instant,
}

impl Store {
    async fn open(database: Database, dry_run: Option<LinkValidator>) -> anyhow::Result<Self> {
        let wall = Seawall::builder().namespace(database.namespace().await?);
        Ok(Self {
            routes: wall.connect(NO_REDIS).await?.invalidator(CACHE_NAME)?,
            dry_run,
            last_pause: Instant::now(),
            database,
        })
    }

    async fn add(&mut self, drafts: &mut [Draft]) -> Result<Added> {
        if let Some(validator) = &mut self.dry_run {
            let connection = &mut self.database.connection().await?;
            return Ok(Added {
                ids: validator.accept_new(connection, drafts).await?,
                shadowing: std::mem::take(&mut validator.shadowing),
            });
        }
        if self.database.is_sqlite() && self.last_pause.elapsed() > SQLITE_WORK {
            tokio::time::sleep(SQLITE_PAUSE).await;
            self.last_pause = Instant::now();
        }
        let mut write = WriteTransaction::begin(&self.database, WriteTransaction::TO_ADD).await?;
        let ids = write.insert(drafts).await?;
        let added = std::iter::zip(&ids, drafts).filter(|(id, _)| id.is_ok());
        let slugs: Vec<String> = added.map(|(_, draft)| draft.slug.clone()).collect();
        write.transaction.invalidate(&self.routes, &slugs).await?;
        let shadowing = std::mem::take(&mut write.validator.shadowing);
        write.commit().await?;
        Ok(Added { ids, shadowing })
    }
}

/// The bar is drawn only on a terminal.
fn progress_bar(bytes: u64) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%  {eta} left")?;
    let bar = ProgressBar::new(bytes).with_style(style);
    Ok(bar.with_finish(ProgressFinish::AndClear))
}
