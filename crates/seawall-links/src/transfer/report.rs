//! What an import tells its user: each row that needs attention, and the totals.

use std::collections::HashMap;

use indicatif::ProgressBar;

use crate::error::{Error, Result};

const MOST_KINDS_OF_NOTE: usize = 100;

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
    pub added: u64,
    repeated: u64,
    pub refused: u64,
    /// The remarks on single lines that have not been printed yet.
    remarks: Vec<(u64, String)>,
}

impl Summary {
    pub fn new(bar: ProgressBar, is_dry_run: bool) -> Self {
        Self {
            bar,
            is_dry_run,
            added: 0,
            repeated: 0,
            refused: 0,
            remarks: Vec::new(),
        }
    }

    /// Counts one link. An added link comes with whatever has to be said about it.
    pub fn count(&mut self, line: u64, outcome: Result<Vec<&str>>) {
        match outcome {
            Ok(remarks) => {
                self.added += 1;
                (self.remarks).extend(remarks.into_iter().map(|remark| (line, remark.into())));
            }
            Err(Error::Repeated(_)) => self.repeated += 1,
            Err(fault) => {
                self.refused += 1;
                self.remarks.push((line, format!("refused: {fault}")));
            }
        }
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
