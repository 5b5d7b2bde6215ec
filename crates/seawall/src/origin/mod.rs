//! The database's guard (promise C3): every load passes through its origin's budget.

mod batcher;
mod breaker;
mod budget;
mod budgets;
mod depth;
mod doorway;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use batcher::{BatchLoader, Batcher, MOST_BATCHED};
use breaker::Canary;
pub(crate) use breaker::canary;
pub(crate) use budget::Budget;
pub(crate) use budgets::Budgets;
pub use budgets::OriginStats;
pub use depth::as_part_of_this_load;
pub(crate) use depth::{Depth, await_flight};
pub(crate) use doorway::{Doorway, Errand, Loaded, Urgency};

use crate::{BuildError, name};

/// A database, and how much load one process may put on it.
///
/// The caches of a [`Seawall`](crate::Seawall) that name the same origin share its budget, its
/// queue and its breaker. Those that name none share the origin `default`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Origin {
    pub(crate) name: Arc<str>,
    max_concurrent: usize,
    max_queued: usize,
    pub(crate) queue_timeout: Duration,
    per_second: Option<u32>,
}

impl Default for Origin {
    fn default() -> Self {
        Self::new("default")
    }
}

impl Origin {
    /// An origin with the default settings.
    pub fn new(name: impl AsRef<str>) -> Self {
        Self {
            name: name.as_ref().into(),
            max_concurrent: 16,
            max_queued: 10_000,
            queue_timeout: Duration::from_secs(5),
            per_second: None,
        }
    }

    /// How many loads run at once; a batch counts as one. The default is 16. Background loads
    /// take at most half, and only while no caller waits.
    pub fn max_concurrent(mut self, loads: usize) -> Self {
        self.max_concurrent = loads;
        self
    }

    /// How many more loads may wait; a batch counts as one. Further ones are refused at once.
    /// The default is 10,000.
    pub fn max_queued(mut self, loads: usize) -> Self {
        self.max_queued = loads;
        self
    }

    /// How long a load may wait before it is refused. The default is 5 s.
    pub fn queue_timeout(mut self, timeout: Duration) -> Self {
        self.queue_timeout = timeout;
        self
    }

    /// How many loads may begin each second, in bursts of up to a tenth of that. By default there
    /// is no limit.
    pub fn rate_limit(mut self, per_second: u32) -> Self {
        self.per_second = Some(per_second);
        self
    }

    pub(crate) fn check(&self) -> Result<(), BuildError> {
        BuildError::require(name::is_valid(&self.name), "origin", name::RULE)?;
        let is_in_range = (1..=1_000_000).contains(&self.max_concurrent);
        BuildError::require(is_in_range, "max_concurrent", "it must be 1 to 1,000,000")?;
        let is_positive = self.per_second != Some(0);
        BuildError::require(is_positive, "rate_limit", "it must not be zero")
    }

    /// How many background loads may run at once.
    pub(crate) fn background_share(&self) -> usize {
        (self.max_concurrent / 2).max(1)
    }
}
