//! What an import tells its user: each row that needs attention, and the totals.

use std::collections::{HashMap, HashSet};

use indicatif::ProgressBar;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::error::{Error, Result};
use crate::link::Draft;

const MOST_KINDS_OF_NOTE: usize = 100;

const REPEATED: &str =
    "came earlier in the file, so this row's count, title and other cells are not kept for it";

/// Remarks that may be the same for a million rows, and so are printed once each, at the end.
#[derive(Default)]
pub struct Notes {
    /// For each text, its first line and the number of further lines.
    lines: HashMap<String, (u64, u64)>,
    unused_columns: Vec<String>,
}

impl Notes {
    pub fn add(&mut self, line: u64, text: &str) {
        let has_room = self.lines.len() < MOST_KINDS_OF_NOTE;
        match self.lines.get_mut(text) {
            Some((_, further)) => *further += 1,
            None if has_room => _ = self.lines.insert(text.into(), (line, 0)),
            None => {
                let rest = self.lines.entry("other notes, too many to list".into());
                rest.and_modify(|(_, further)| *further += 1)
                    .or_insert((line, 0));
            }
        }
    }

    pub fn add_unused_column(&mut self, name: &str) {
        let columns = &mut self.unused_columns;
        if columns.len() < MOST_KINDS_OF_NOTE && !columns.iter().any(|known| known == name) {
            columns.push(name.into());
        }
    }

    pub fn print(self) {
        let mut notes: Vec<_> = self.lines.iter().map(|(text, at)| (at, text)).collect();
        notes.sort();
        for ((line, further), text) in notes {
            match further {
                0 => eprintln!("line {line}: {text}"),
                _ => eprintln!("line {line} and {further} more: {text}"),
            }
        }
        if !self.unused_columns.is_empty() {
            eprintln!("columns not kept: {}", self.unused_columns.join(", "));
        }
    }
}

pub struct Summary {
    bar: ProgressBar,
    is_dry_run: bool,
    /// The default domain's name, or empty if it has none.
    default_host: String,
    /// A hash of the domain and slug of each link in the file that was added or already there.
    seen: HashSet<u64>,
    pub added: u64,
    repeated: u64,
    pub refused: u64,
    /// The remarks on single lines that have not been printed yet.
    remarks: Vec<(u64, String)>,
}

impl Summary {
    pub fn new(bar: ProgressBar, is_dry_run: bool, default_host: String) -> Self {
        Self {
            bar,
            is_dry_run,
            default_host,
            seen: HashSet::new(),
            added: 0,
            repeated: 0,
            refused: 0,
            remarks: Vec::new(),
        }
    }

    /// Counts one link. An added link comes with whatever has to be said about it.
    pub fn count(&mut self, line: u64, link: &Draft, outcome: Result<Vec<&str>>) {
        match outcome {
            Ok(remarks) => {
                self.added += 1;
                self.seen.insert(self.key(link));
                (self.remarks).extend(remarks.into_iter().map(|remark| (line, remark.into())));
            }
            Err(Error::Repeated(label)) => {
                self.repeated += 1;
                if !self.seen.insert(self.key(link)) {
                    self.remarks.push((line, format!("{label} {REPEATED}")));
                }
            }
            Err(fault) => self.refuse(line, &fault),
        }
    }

    pub fn refuse(&mut self, line: u64, fault: &Error) {
        self.refused += 1;
        self.remarks.push((line, format!("refused: {fault}")));
    }

    fn key(&self, link: &Draft) -> u64 {
        let domain = match link.domain.as_str() {
            "" => &self.default_host,
            domain => domain,
        };
        xxh3_64_with_seed(link.slug.as_bytes(), xxh3_64(domain.as_bytes()))
    }

    pub fn print_remarks(&mut self) {
        self.remarks.sort();
        let lines = (self.remarks.drain(..)).map(|(line, text)| format!("line {line}: {text}\n"));
        self.bar.suspend(|| eprint!("{}", String::from_iter(lines)));
    }

    pub fn print_totals(&self) {
        self.bar.finish_and_clear();
        let verb = match self.is_dry_run {
            true => "would be added",
            false => "added",
        };
        println!(
            "{} {verb}, {} already there, {} refused",
            self.added, self.repeated, self.refused
        );
    }
}
