//! A process's budgets: origins of one name share one.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Budget, Origin};
use crate::BuildError;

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
    /// Whether the breaker is open now.
    pub is_breaker_open: bool,
    /// How often it has opened.
    pub breaker_openings: u64,
}

#[derive(Default)]
pub(crate) struct Budgets(Mutex<BTreeMap<Arc<str>, Arc<Budget>>>);

impl Budgets {
    pub(crate) fn of(&self, origin: &Origin) -> Result<Arc<Budget>, BuildError> {
        origin.check()?;
        let mut budgets = self.0.lock();
        let budget = budgets
            .entry(Arc::clone(&origin.name))
            .or_insert_with(|| Arc::new(Budget::new(origin.clone())));
        let conflict = format!("`{}` is in use with other settings", origin.name);
        BuildError::require(budget.origin == *origin, "origin", &conflict)?;
        Ok(Arc::clone(budget))
    }

    pub(crate) fn stats(&self) -> Vec<OriginStats> {
        self.0
            .lock()
            .values()
            .map(|budget| budget.stats())
            .collect()
    }
}
