//! What the workers saw. One that is killed loses its last few events, which only hides them.

use std::fs::{self, File};
use std::io::{BufWriter, Write as _};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::nemesis::FaultPeriod;

/// The time on a clock that all of the machine's processes share.
pub fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Key {
    /// Updated all the time, and invalidated by key, by tag or by a clear.
    Row(u64),
    /// Inserted once, behind a gate.
    Id(u64),
    /// Never written; all workers want the same new one at the same time.
    Cold(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Lock {
    /// Held briefly, by two tasks of each worker.
    Busy,
    /// Held for longer than a lease now and then, by one task of each worker.
    Slow,
    ReadWrite,
    Semaphore,
}

pub const PERMITS: usize = 2;

#[derive(Debug, Serialize, Deserialize)]
pub struct Event {
    pub worker: usize,
    /// Tells a worker from the one that took its place.
    pub process: u32,
    pub began: Duration,
    pub ended: Duration,
    pub operation: Operation,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Operation {
    /// Version 0 is an absence.
    Read {
        key: Key,
        version: u64,
        is_stale: bool,
    },
    FailedRead,
    /// Spans the invalidation, which is `Deferred` unless it is confirmed.
    Write {
        key: Key,
        version: u64,
        is_confirmed: bool,
    },
    Load(Key),
    /// Spans an acquire.
    Wait {
        lock: Lock,
        is_granted: bool,
    },
    /// Spans a time in which the guard was valid throughout.
    Hold {
        lock: Lock,
        is_exclusive: bool,
        token: u64,
    },
    /// Spans the time from a grant until its guard was found invalid.
    Loss {
        lock: Lock,
    },
    /// A write with a guard's token, valid or not, and its place in the resource's order.
    Fenced {
        lock: Lock,
        token: u64,
        place: u64,
        was_valid: bool,
    },
    /// Spans a time in which the process did not run.
    Stall,
}

#[derive(Clone)]
pub struct Recorder {
    worker: usize,
    file: Arc<Mutex<BufWriter<File>>>,
}

impl Recorder {
    pub fn open(directory: &Path, worker: usize) -> Self {
        let path = directory.join(format!("{worker}-{}.history", std::process::id()));
        let file = Arc::new(Mutex::new(BufWriter::new(File::create(path).unwrap())));
        Self { worker, file }
    }

    pub fn record(&self, began: Duration, operation: Operation) {
        self.record_span(began, now(), operation);
    }

    pub fn record_span(&self, began: Duration, ended: Duration, operation: Operation) {
        let (worker, process) = (self.worker, std::process::id());
        let event = Event {
            worker,
            process,
            began,
            ended,
            operation,
        };
        rmp_serde::encode::write(&mut *self.file.lock().unwrap(), &event).unwrap();
    }

    pub fn flush(&self) {
        self.file.lock().unwrap().flush().unwrap();
    }
}

/// All workers' events, in the order in which they began.
pub fn read(directory: &Path) -> Vec<Event> {
    let mut events: Vec<Event> = Vec::new();
    for path in directory
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        if path
            .extension()
            .is_some_and(|extension| extension == "history")
        {
            let bytes = fs::read(path).unwrap();
            let mut rest = &bytes[..];
            events.extend(std::iter::from_fn(|| rmp_serde::from_read(&mut rest).ok()));
        }
    }
    events.sort_by_key(|event| event.began);
    events
}

/// Writes the faults and the events as text, to a file that stays.
pub fn keep(periods: &[FaultPeriod], events: &[Event]) -> PathBuf {
    let file = tempfile::NamedTempFile::with_prefix("seawall-history-").unwrap();
    let (file, path) = file.keep().unwrap();
    let mut file = BufWriter::new(file);
    for period in periods {
        writeln!(file, "{period:?}").unwrap();
    }
    for event in events {
        writeln!(file, "{event:?}").unwrap();
    }
    path
}
