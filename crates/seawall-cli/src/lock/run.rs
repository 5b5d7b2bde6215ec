//! `seawall lock run`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::Context;
use rustix::process::Signal;
use seawall::{Guard, LockError, Locks};

use super::backend::Backend;
use super::job::Job;
use super::signals::Signals;

// From sysexits.h, and then as in a shell.
const UNAVAILABLE: u8 = 69;
const BUSY: u8 = 75;
const LOST: u8 = 76;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;
const SIGNALLED: u8 = 128;

const LONGEST_SHUTDOWN: Duration = Duration::from_secs(2);
/// ZooKeeper may have agreed to a much shorter lease than was asked for.
const LONGEST_GRACE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "\
The command finds its fencing token in SEAWALL_FENCING_TOKEN.

Exit status: the command's, or
  69  the lock could not be asked for, so the command did not run
  75  the lock was busy, so the command did not run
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
            Ok(guard) => guard,
            Err(LockError::TimedOut) => return Ok(fail(BUSY, format!("{name:?} is busy"))),
            Err(error) => return Ok(fail(UNAVAILABLE, anyhow::Error::new(error))),
        },
    };

    let mut job = Job::prepare().await.context("cannot run /bin/sh")?;
    let ended = guard
        .run(job.run(&args.command, guard.token(), &mut signals))
        .await;
    if ended.is_err() {
        // A guard turns invalid a tenth of a lease before the lock can go to another.
        job.signal(Signal::TERM);
        _ = tokio::time::timeout(LONGEST_GRACE.min(args.lease / 20), job.exit()).await;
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

async fn acquire(args: &Args, locks: &Locks) -> Result<Guard, LockError> {
    let no_wait = args.no_wait.then_some(Duration::ZERO);
    let limit = no_wait.or(args.timeout).unwrap_or(Duration::MAX);
    let outcome = match args.permits {
        Some(permits) => {
            locks
                .semaphore(&args.name, permits)
                .acquire_timeout(limit)
                .await
        }
        None if args.shared => locks.rwlock(&args.name).read_timeout(limit).await,
        None if args.write => locks
            .rwlock(&args.name)
            .write_timeout(limit)
            .await
            .map(Guard::from),
        None => locks.mutex(&args.name).lock_timeout(limit).await,
    };
    // A waiter rides out an outage, so its time may have run out with the backend gone.
    if matches!(outcome, Err(LockError::TimedOut))
        && !limit.is_zero()
        && let Err(error @ LockError::Unavailable(_)) = locks.inspect(&args.name).await
    {
        return Err(error);
    }
    outcome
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
