//! An origin's settings, and the table in which a [`Seawall`](crate::Seawall) keeps its origins.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::breaker::BreakerGroup;
use super::budget::{Budget, Limits};
use crate::{BuildError, name};

/// A database, and how much load one process may put on it.
///
/// The caches of a [`Seawall`](crate::Seawall) that name the same origin share its budget and its
/// queue. Those that name none share the origin `default`. Clones of one `Origin` are one budget,
/// even in different `Seawall`s, unless one of those has used another `Origin` of that name first.
///
/// ```
/// let database = seawall::Origin::new("shop-db").max_concurrent(32).rate_limit(5_000);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Origin {
    limits: Limits,
    state: Arc<OnceLock<OriginState>>,
}

/// What the caches of one origin share.
#[derive(Clone)]
pub(crate) struct OriginState {
    pub(super) budget: Arc<Budget>,
    pub(super) breakers: Arc<BreakerGroup>,
}

impl std::fmt::Debug for OriginState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

impl Default for Origin {
    fn default() -> Self {
        Self::new("default")
    }
}

impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        self.limits == other.limits
    }
}

impl Eq for Origin {}

impl Origin {
    /// An origin with the default settings.
    pub fn new(name: impl AsRef<str>) -> Self {
        let limits = Limits {
            name: name.as_ref().into(),
            max_concurrent: 16,
            max_queued: 10_000,
            queue_timeout: Duration::from_secs(5),
            per_second: None,
        };
        let state = Arc::default();
        Self { limits, state }
    }

    /// How many loads run at once; a batch counts as one. The default is 16. If several caches
    /// share the origin, each takes at most three quarters. Background loads take at most half.
    pub fn max_concurrent(self, max_concurrent: usize) -> Self {
        self.change(|limits| limits.max_concurrent = max_concurrent)
    }

    /// How many more loads may wait; a batch counts as one. Further ones are refused at once.
    /// The default is 10,000.
    pub fn max_queued(self, max_queued: usize) -> Self {
        self.change(|limits| limits.max_queued = max_queued)
    }

    /// How long a load may wait before it is refused. The default is 5 s.
    pub fn queue_timeout(self, queue_timeout: Duration) -> Self {
        self.change(|limits| limits.queue_timeout = queue_timeout)
    }

    /// How many loads may begin each second, in bursts of up to a tenth of that. By default there
    /// is no limit.
    pub fn rate_limit(self, per_second: u32) -> Self {
        self.change(|limits| limits.per_second = Some(per_second))
    }

    /// With other limits it is another budget than its earlier clones.
    fn change(mut self, change: impl FnOnce(&mut Limits)) -> Self {
        change(&mut self.limits);
        self.state = Arc::default();
        self
    }
}

/// One origin's state in one process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct OriginStats {
    /// The origin's name.
    pub name: String,
    /// How many queries may run at once.
    pub max_concurrent: u64,
    /// How many run now.
    pub running: u64,
    /// How many wait for their turn.
    pub queued: u64,
    /// Whether the breaker of one of its caches is open now.
    pub is_breaker_open: bool,
    /// How often those breakers have opened.
    pub breaker_openings: u64,
}

/// The origins of one [`Seawall`](crate::Seawall), by name.
#[derive(Default)]
pub(crate) struct Origins(Mutex<BTreeMap<Arc<str>, OriginState>>);

impl Origins {
    pub(crate) fn state_of(&self, origin: &Origin) -> Result<OriginState, BuildError> {
        let limits = &origin.limits;
        BuildError::require(name::is_valid(&limits.name), "origin", name::RULE)?;
        let is_in_range = (1..=1_000_000).contains(&limits.max_concurrent);
        BuildError::require(is_in_range, "max_concurrent", "it must be 1 to 1,000,000")?;
        let has_rate = limits.per_second != Some(0);
        BuildError::require(has_rate, "rate_limit", "it must not be zero")?;

        let mut origins = self.0.lock();
        let state = origins.entry(Arc::clone(&limits.name)).or_insert_with(|| {
            let new = || OriginState {
                budget: Arc::new(Budget::new(limits.clone())),
                breakers: Arc::default(),
            };
            origin.state.get_or_init(new).clone()
        });
        let conflict = format!("`{}` is in use with other settings", limits.name);
        BuildError::require(state.budget.limits == *limits, "origin", &conflict)?;
        let _ = origin.state.set(state.clone());
        Ok(state.clone())
    }

    pub(crate) fn stats(&self) -> Vec<OriginStats> {
        let stats = |OriginState { budget, breakers }: &OriginState| {
            let ((running, queued), (open, breaker_openings)) = (budget.usage(), breakers.stats());
            OriginStats {
                name: budget.limits.name.to_string(),
                max_concurrent: budget.limits.max_concurrent as u64,
                running: running as u64,
                queued: queued as u64,
                is_breaker_open: open > 0,
                breaker_openings,
            }
        };
        self.0.lock().values().map(stats).collect()
    }
}
