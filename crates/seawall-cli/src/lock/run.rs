//! `seawall lock run`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::Context;
use seawall::{Guard, LockError, Locks};

use super::backend::Backend;
use super::job::Job;
use super::signals::Signals;

// The first three are from sysexits.h, and the others are those of a shell.
const UNAVAILABLE: u8 = 69;
const BUSY: u8 = 75;
const LOST: u8 = 76;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;
const SIGNALLED: u8 = 128;

const LONGEST_SHUTDOWN: Duration = Duration::from_secs(2);
const LONGEST_GRACE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "\
The command finds its fencing token in SEAWALL_FENCING_TOKEN.

Exit status: the command's, or
  69  the lock could not be asked for, so the command did not run
  75  the lock was busy or the period has had its run, so the command did not run
  76  the lock was lost, and the command was ended")]
pub struct Args {
    /// The lock's name
    name: String,

    /// Share the lock with other --shared commands
    #[arg(long, short)]
    shared: bool,

    /// Take the write side of a read-write lock, not a mutex: the partner of --shared where
    /// Redisson or Curator use the lock too
    #[arg(long, conflicts_with_all = ["shared", "permits"])]
    write: bool,

    /// Let up to N commands run at once. All must give the same N
    #[arg(long, value_name = "N", conflicts_with = "shared")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    permits: Option<u32>,

    /// Give up after waiting this long, such as 30 (seconds), 500ms or 5m
    #[arg(long, short = 'w', value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,

    /// Give up at once if the lock is busy
    #[arg(long, short, conflicts_with = "timeout")]
    no_wait: bool,

    /// Run only if no command has run under this name in the present period, such as 1h or 1day.
    /// Periods are counted from 1970 UTC on the backend's clock
    #[arg(long, value_name = "PERIOD", value_parser = duration)]
    #[arg(conflicts_with_all = ["shared", "write", "permits", "timeout"])]
    once_per: Option<Duration>,

    /// How long the lock stays held if this machine dies
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    lease: Duration,

    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

fn duration(text: &str) -> anyhow::Result<Duration> {
    Ok(match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds)?,
        Err(_) => humantime::parse_duration(text)?,
    })
}

pub async fn run(args: Args, backend: &Backend) -> anyhow::Result<ExitCode> {
    // The library's warnings explain a wait, such as that for a Redis which has just started.
    let warnings = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    _ = warnings
        .without_time()
        .with_target(false)
        .with_writer(std::io::stderr)
        .try_init();
    let locks = match backend.connect(Locks::builder().lease(args.lease)).await {
        Ok(locks) => locks,
        Err(error) => return Ok(fail(UNAVAILABLE, error)),
    };
    let outcome = lock_and_run(&args, &locks).await;
    // What cannot be released by then is left to its lease.
    _ = tokio::time::timeout(LONGEST_SHUTDOWN, locks.shutdown()).await;
    outcome
}

async fn lock_and_run(args: &Args, locks: &Locks) -> anyhow::Result<ExitCode> {
    let name = &args.name;
    let mut signals = Signals::listen()?;
    let guard = tokio::select! {
        signal = signals.next() => return Ok((SIGNALLED + signal.as_raw() as u8).into()),
        acquired = acquire(args, locks) => match acquired {
            Ok(Some(guard)) => guard,
            Ok(None) if args.once_per.is_some() => {
                return Ok(fail(BUSY, format!("{name:?} has had its run in this period, or is busy")));
            }
            Ok(None) => return Ok(fail(BUSY, format!("{name:?} is busy"))),
            Err(error) => return Ok(fail(UNAVAILABLE, anyhow::Error::new(error))),
        },
    };

    // A guard turns invalid a tenth of a lease before the lock can go to another. The lease is taken
    // from the guard, because ZooKeeper may have agreed to a shorter one than was asked for.
    let grace = LONGEST_GRACE.min(guard.time_left() / 18);
    let mut job = Job::prepare(grace).await.context("cannot run /bin/sh")?;
    let mut ended = guard
        .run(job.run(&args.command, &guard, &mut signals))
        .await;
    if ended.is_err() || job.is_overdue() {
        ended = Err(LockError::Lost);
        job.terminate().await;
    }
    job.end().await;

    Ok(match (ended, guard.unlock().await) {
        (Err(_), _) | (_, Err(LockError::Lost)) => fail(LOST, format!("{name:?} was lost")),
        (Ok(Ok(status)), _) => exit_code(status),
        (Ok(Err(error)), _) => {
            let not_found = error.kind() == ErrorKind::NotFound;
            let message = format!("cannot run {:?}: {error}", args.command[0]);
            fail(if not_found { NOT_FOUND } else { CANNOT_RUN }, message)
        }
    })
}

/// Returns `None` if the command is not to run.
async fn acquire(args: &Args, locks: &Locks) -> Result<Option<Guard>, LockError> {
    if let Some(period) = args.once_per {
        return locks.once_per(&args.name, period).await;
    }
    let no_wait = args.no_wait.then_some(Duration::ZERO);
    let limit = no_wait.or(args.timeout).unwrap_or(Duration::MAX);
    let name = &args.name;
    let outcome = match args.permits {
        Some(permits) => locks.semaphore(name, permits).acquire_timeout(limit).await,
        None if args.shared => locks.rwlock(name).read_timeout(limit).await,
        None if args.write => locks
            .rwlock(name)
            .write_timeout(limit)
            .await
            .map(Guard::from),
        None => locks.mutex(name).lock_timeout(limit).await,
    };
    match outcome {
        Err(LockError::TimedOut) if limit.is_zero() => Ok(None),
        // A waiter keeps waiting through an outage, so its time may have run out with the backend gone.
        Err(LockError::TimedOut) => match locks.inspect(name).await {
            Err(error @ LockError::Unavailable(_)) => Err(error),
            _ => Ok(None),
        },
        outcome => outcome.map(Some),
    }
}

fn exit_code(status: ExitStatus) -> ExitCode {
    let signalled = || SIGNALLED + status.signal().unwrap_or(0) as u8;
    status
        .code()
        .map_or_else(signalled, |code| code as u8)
        .into()
}

fn fail(code: u8, reason: impl std::fmt::Display) -> ExitCode {
    eprintln!("seawall: {reason:#}");
    code.into()
}
