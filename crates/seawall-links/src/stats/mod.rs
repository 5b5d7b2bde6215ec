//! Visits: noted in memory by redirects, and written to the database in batches.

mod client;
mod recorder;
mod report;
mod store;
mod tally;
mod visitors;
mod writer;

pub use self::recorder::{Recorder, Visitor};
pub use self::report::{Period, Report};
pub use self::store::forget;
pub use self::writer::Writer;

/// What visits are counted for.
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
