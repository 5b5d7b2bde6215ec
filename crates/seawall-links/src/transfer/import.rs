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

use super::cells::Cells;
use super::dates::Dates;
use super::rows;
use crate::database::{Database, Dialect};
use crate::error::{Error, Result};
use crate::link::{Draft, Ledger, Turn, field};
use crate::routes::CACHE_NAME;
use crate::serve::NO_REDIS;

const ROWS_A_TRANSACTION: usize = 20_000;
/// SQLite has no queue of writers: they look in every 100 ms. So an import makes way for them.
const SQLITE_WORK: Duration = Duration::from_millis(700);
const SQLITE_REST: Duration = Duration::from_millis(110);

const HIDING: &str =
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
struct Part {
    drafts: Vec<Draft>,
    /// For each draft, its line and why it was disabled.
    origins: Vec<(u64, Option<&'static str>)>,
    faults: Vec<(u64, Error)>,
}

pub async fn run(database: &Database, args: Args) -> anyhow::Result<()> {
    let unreadable = format!("cannot import {:?}", args.file);
    let file = File::open(&args.file).context(unreadable.clone())?;
    let bar = progress_bar(file.metadata()?.len())?;
    let mut store = Store::open(database.for_bulk(), args.dry_run).await?;
    let mut summary = Summary::new(bar.clone(), args.dry_run);

    let (sender, mut parts) = mpsc::channel(1);
    let reader = tokio::task::spawn_blocking(move || read(bar.wrap_read(file), &args, &sender));
    while let Some(mut part) = parts.recv().await {
        let added = store.add(&mut part.drafts).await;
        let added = added.inspect_err(|_| summary.print());
        summary.note(
            part,
            added.context("the import stopped, and can be run again")?,
        );
    }
    store.database.end_bulk().await;
    let unused = reader.await?.context(unreadable);
    if unused.is_ok() || summary.added > 0 {
        summary.print();
    }
    let unused = unused?;
    if !unused.is_empty() {
        eprintln!("columns not kept: {}", unused.join(", "));
    }
    ensure!(summary.refused == 0, "some rows were refused");
    Ok(())
}

/// Returns the headers of the columns that mean nothing here.
fn read(file: impl Read, args: &Args, parts: &mpsc::Sender<Part>) -> anyhow::Result<Vec<String>> {
    let (mut part, mut unused) = (Part::default(), None);
    let send = |part| parts.blocking_send(part).ok().context("the import stopped");
    let outcome = rows::read(file, |line, cells: Result<Cells<'_>>| {
        let parsed = cells.and_then(|cells| {
            unused.get_or_insert_with(|| cells.columns.unused().map(field::quoted).collect());
            cells.parse(&args.dates, args.domain.as_deref())
        });
        match parsed {
            Ok(parsed) => {
                part.drafts.extend(parsed.drafts);
                (part.origins).resize(part.drafts.len(), (line, parsed.caution));
            }
            Err(fault) => part.faults.push((line, fault)),
        }
        match part.drafts.len() + part.faults.len() {
            ..ROWS_A_TRANSACTION => Ok(()),
            _ => send(std::mem::take(&mut part)),
        }
    });
    send(part)?;
    outcome.map(|()| unused.unwrap_or_default())
}

/// Each draft's id or refusal, and [`Ledger::hiding`].
type Verdicts = (Vec<Result<i64>>, HashSet<i64>);

struct Store {
    database: Database,
    /// It only writes to the outbox, from where a running process tells the fleet.
    routes: Invalidator,
    /// In a dry run, what would have been stored so far.
    rehearsal: Option<Ledger>,
    rested_at: Instant,
}

impl Store {
    async fn open(database: Database, is_dry: bool) -> anyhow::Result<Self> {
        let wall = Seawall::builder().namespace(database.namespace().await?);
        Ok(Self {
            routes: wall.connect(NO_REDIS).await?.invalidator(CACHE_NAME)?,
            rehearsal: match is_dry {
                true => Some(Ledger::read(&mut *database.connection().await?).await?),
                false => None,
            },
            rested_at: Instant::now(),
            database,
        })
    }

    async fn add(&mut self, drafts: &mut [Draft]) -> Result<Verdicts> {
        if let Some(ledger) = &mut self.rehearsal {
            let connection = &mut *self.database.connection().await?;
            let verdicts = ledger.admit(connection, drafts).await?;
            return Ok((verdicts, std::mem::take(&mut ledger.hiding)));
        }
        if self.database.dialect == Dialect::Sqlite && self.rested_at.elapsed() > SQLITE_WORK {
            tokio::time::sleep(SQLITE_REST).await;
            self.rested_at = Instant::now();
        }
        let mut turn = Turn::take(&self.database).await?;
        let verdicts = turn.insert(drafts).await?;
        let added = std::iter::zip(&verdicts, &*drafts).filter(|(verdict, _)| verdict.is_ok());
        let slugs = added.map(|(_, draft)| &draft.slug);
        (self.routes.invalidate_many_in(&mut turn.transaction, slugs)).await?;
        let hiding = std::mem::take(&mut turn.ledger.hiding);
        turn.commit().await?;
        Ok((verdicts, hiding))
    }
}

struct Summary {
    bar: ProgressBar,
    is_dry: bool,
    added: u64,
    repeated: u64,
    refused: u64,
}

impl Summary {
    fn new(bar: ProgressBar, is_dry: bool) -> Self {
        Self {
            bar,
            is_dry,
            added: 0,
            repeated: 0,
            refused: 0,
        }
    }

    fn note(&mut self, part: Part, (verdicts, hiding): Verdicts) {
        let mut remarks = Vec::new();
        let faults = part
            .faults
            .into_iter()
            .map(|(line, fault)| ((line, None), Err(fault)));
        for ((line, caution), verdict) in std::iter::zip(part.origins, verdicts).chain(faults) {
            match verdict {
                Ok(id) => {
                    self.added += 1;
                    remarks.extend(hiding.contains(&id).then(|| (line, HIDING.into())));
                    remarks.extend(caution.map(|why| (line, format!("disabled, as {why}"))));
                }
                Err(Error::Repeated(_)) => self.repeated += 1,
                Err(fault) => {
                    self.refused += 1;
                    remarks.push((line, format!("refused: {fault}")));
                }
            }
        }
        remarks.sort();
        let lines = remarks
            .iter()
            .map(|(line, remark)| format!("line {line}: {remark}\n"));
        self.bar.suspend(|| eprint!("{}", String::from_iter(lines)));
    }

    fn print(&self) {
        self.bar.finish_and_clear();
        let Self {
            added,
            repeated,
            refused,
            ..
        } = self;
        let verb = if self.is_dry {
            "would be added"
        } else {
            "added"
        };
        println!("{added} {verb}, {repeated} already there, {refused} refused");
    }
}

/// It shows only on a terminal.
fn progress_bar(bytes: u64) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%  {eta} left")?;
    let bar = ProgressBar::new(bytes).with_style(style);
    Ok(bar.with_finish(ProgressFinish::AndClear))
}
