//! Visits: redirects note them in memory, and a writer adds them to the database in batches.

mod breakdown;
mod client;
mod groups;
mod merge;
mod purge;
mod recorder;
mod report;
mod store;
mod tally;
mod visitors;
mod writer;

pub use self::groups::{move_link, rebuild_groups};
pub use self::purge::schedule_purge;
pub use self::recorder::{Recorder, Visitor};
pub use self::report::{Period, Report};
pub use self::writer::Writer;

/// What visits are counted for: a link or a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subject(i64);

impl Subject {
    pub fn link(id: i64) -> Self {
        Self(id)
    }

    pub fn group(id: i64) -> Self {
        Self(-id)
    }
}
