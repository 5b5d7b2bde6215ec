//! What happened in one run, and whether that kept the promises.

use std::ops::Range;
use std::time::Duration;

use super::database::{BAD_ID, Row, Table, Value};
use super::process::Nesting;
use crate::Footing;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// There are no writes and no faults, and nothing expires.
    pub is_calm: bool,
    /// One row is read all the time, while tags, dependencies and `clear`s outdate it faster than it
    /// loads. There are no faults, and its lease is never revoked.
    pub is_hot: bool,
    pub budget: usize,
    pub ttl: Duration,
    pub longest_delay: Duration,
    pub nesting: Nesting,
    /// For each table, whether its loader takes batches.
    pub batched: [bool; Table::ALL.len()],
    pub has_strict_pages: bool,
    /// Whether customers have `stale_while_revalidate`.
    pub serves_stale: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct History {
    pub settings: Settings,
    pub reads: Vec<Read>,
    /// In the order in which their invalidations returned.
    pub writes: Vec<Write>,
    pub loads: Vec<Load>,
    /// When each process could not reach Redis.
    pub outages: Vec<(usize, Range<Duration>)>,
    pub most_queries_at_once: usize,
    pub has_lost_data: bool,
    pub has_hung: bool,
}

#[derive(Debug, PartialEq)]
pub struct Read {
    pub process: usize,
    pub row: Row,
    pub during: Range<Duration>,
    /// How many writes had returned when it began.
    pub writes_before: usize,
    pub footing: Footing,
    pub is_stale: bool,
    pub answer: Result<Option<Value>, String>,
    /// The versions of its row and of those inside it, when it ended.
    pub latest_versions: Vec<u32>,
}

#[derive(Debug, PartialEq)]
pub struct Write {
    pub process: usize,
    pub row: Row,
    pub version: u32,
    /// Whether the invalidation returned `Ok`, and not `Deferred`.
    pub is_confirmed: bool,
}

#[derive(Debug, PartialEq)]
pub struct Load {
    pub process: usize,
    pub row: Row,
    /// Whether its query had no other rows.
    pub is_alone: bool,
    pub during: Range<Duration>,
}

impl History {
    pub fn check(&self) -> Result<(), String> {
        let checks = || {
            require(!self.has_hung, || "C8: a call hung".into())?;
            let most = self.most_queries_at_once;
            require(most <= self.settings.budget, || {
                format!("C3: {most} queries ran at once")
            })?;
            self.loads
                .iter()
                .try_for_each(|load| self.check_load(load))?;
            self.reads.iter().try_for_each(|read| {
                self.check_read(read)
                    .map_err(|what| format!("{what}\n{read:?}"))
            })
        };
        checks().map_err(|what| format!("{what}\n{:?}", self.settings))
    }

    fn check_load(&self, load: &Load) -> Result<(), String> {
        // A batch that holds a bad key is repeated in parts.
        let is_batched = self.settings.batched[load.row.0 as usize];
        let has_bad_key = |other: &Load| other.row == Row(Table::Customers, BAD_ID);
        if has_bad_key(load) || (is_batched && self.loads.iter().any(has_bad_key)) {
            return Ok(());
        }
        // Each process gives up the batches that it began before it knew their cache to be recursive.
        let may_be_given_up = |load: &Load| load.row.0.is_recursive() && !load.is_alone;
        let is_alike = |other: &&Load| match may_be_given_up(load) {
            true => may_be_given_up(other) && other.process == load.process,
            false => !may_be_given_up(other),
        };
        let of_row = || {
            self.loads
                .iter()
                .filter(|other| other.row == load.row)
                .filter(is_alike)
        };
        require(!self.settings.is_calm || of_row().count() == 1, || {
            format!("C1: {:?} was loaded twice", load.row)
        })?;
        let at_once = of_row().filter(|other| {
            other.process == load.process && other.during.contains(&load.during.start)
        });
        require(at_once.count() <= 2, || {
            format!("C8: a process ran three loads of {:?} at once", load.row)
        })
    }

    /// How many loads of its row ran one after the other while a read waited.
    fn loads_waited_for(&self, read: &Read) -> usize {
        let next_end = |&after: &Duration| {
            let is_next = |load: &&Load| load.row == read.row && after <= load.during.start;
            let ends = self
                .loads
                .iter()
                .filter(is_next)
                .map(|load| load.during.end);
            ends.min().filter(|&end| end <= read.during.end)
        };
        std::iter::successors(Some(read.during.start), next_end).count() - 1
    }

    fn check_read(&self, read: &Read) -> Result<(), String> {
        // Without trust a read learns the log's position only once its flight has had its turn.
        let most_loads = 2 + usize::from(read.footing != Footing::Trusted);
        let loads = self.loads_waited_for(read);
        require(!self.settings.is_hot || loads <= most_loads, || {
            format!("C8: a read waited for {loads} loads")
        })?;
        let parts = match &read.answer {
            Err(_) if read.row == Row(Table::Customers, BAD_ID) => return Ok(()),
            Err(error) => return Err(format!("C8: a read failed on a healthy database: {error}")),
            Ok(None) => vec![(read.row, None)],
            Ok(Some(value)) => {
                require(value.parts[0].0 == read.row, || {
                    "C6: another key's value".into()
                })?;
                require(!value.is_original, || {
                    "C6: a value that other processes do not get".into()
                })?;
                let may_be_stale =
                    self.settings.serves_stale && read.row.0 == Table::Customers && read.is_stale;
                // A reader can join a flight until the entry has made its way through Redis.
                let lifetime = self.settings.ttl * (1 + u32::from(may_be_stale))
                    + 4 * self.settings.longest_delay;
                require(read.during.start <= value.loaded_at + lifetime, || {
                    "C6: a value past its lifetime".into()
                })?;
                value.parts.clone()
            }
        };
        require(read.row != Row(Table::Customers, BAD_ID), || {
            "C5: an error was cached".into()
        })?;

        let is_strict = self.settings.has_strict_pages && read.row.0 == Table::Pages;
        require(!(is_strict && read.is_stale), || {
            "C6: a strict cache gave a stale value".into()
        })?;
        let overlaps = |(process, outage): &(usize, Range<Duration>)| {
            *process == read.process
                && outage.start <= read.during.end
                && read.during.start <= outage.end
        };
        let is_in_touch = read.footing != Footing::CutOff && !self.outages.iter().any(overlaps);
        let must_be_current = is_strict || (is_in_touch && !(read.is_stale && self.has_lost_data));

        for (depth, (&(row, version), &latest)) in
            parts.iter().zip(&read.latest_versions).enumerate()
        {
            let writes = self.writes[..read.writes_before]
                .iter()
                .filter(|write| write.row == row);
            for write in writes.filter(|write| {
                write.process == read.process || (write.is_confirmed && must_be_current)
            }) {
                let promise = match (depth, version) {
                    _ if !write.is_confirmed || !must_be_current => "C4",
                    (1.., _) => "C7",
                    (0, None) => "C5",
                    (0, Some(_)) => "C2",
                };
                let was_absent_since =
                    (write.version..=latest).any(|version| !row.exists_in(version));
                let is_new_enough =
                    version.map_or(was_absent_since, |version| version >= write.version);
                require(is_new_enough, || {
                    format!("{promise}: an old value of {row:?} after {write:?}")
                })?;
            }
        }
        Ok(())
    }
}

fn require(holds: bool, violation: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(violation()) }
}
