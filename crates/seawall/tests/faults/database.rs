//! The database that the workers share. Each counter is the length of a file, so that it needs no
//! lock, which a paused process would keep.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;

pub struct Counter(File);

impl Counter {
    pub fn open(directory: &Path, name: impl AsRef<Path>) -> Self {
        let file = File::options()
            .append(true)
            .create(true)
            .open(directory.join(name));
        Self(file.unwrap())
    }

    pub fn get(&self) -> u64 {
        self.0.metadata().unwrap().len()
    }

    /// Gives the new count, which no other caller gets. Workers have one thread.
    pub fn raise(&self) -> u64 {
        (&self.0).write_all(b".").unwrap();
        (&self.0).stream_position().unwrap()
    }
}

/// The rows that are updated. A row exists once it has a version.
pub const ROWS: u64 = 24;

pub struct Database {
    pub versions: Vec<Counter>,
    /// Ids below this count exist, with version 1.
    pub inserts: Counter,
}

impl Database {
    pub fn open(directory: &Path) -> Self {
        let row = |row| Counter::open(directory, format!("row-{row}"));
        Self {
            versions: (0..ROWS).map(row).collect(),
            inserts: Counter::open(directory, "inserts"),
        }
    }
}
