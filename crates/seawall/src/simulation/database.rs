//! The simulated database, and the values that are built from its rows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::history::{History, Load};

/// Every query for this id fails, although the database is healthy.
pub const BAD_ID: u8 = 13;

/// Each table has a cache. An order's loader reads a customer, a page's reads an order, and a
/// category's reads its parent category. The loaders of users and of teams read each other's cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Table {
    Customers,
    Orders,
    Pages,
    Categories,
    Users,
    Teams,
}

impl Table {
    pub const ALL: [Self; 6] = [
        Self::Customers,
        Self::Orders,
        Self::Pages,
        Self::Categories,
        Self::Users,
        Self::Teams,
    ];

    /// Whether its loader reads its own cache, directly or through another.
    pub fn is_recursive(self) -> bool {
        matches!(self, Self::Categories | Self::Users | Self::Teams)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Row(pub Table, pub u8);

impl Row {
    /// The row that this one's loader reads through a cache.
    pub fn inner(self) -> Option<Self> {
        match self {
            Self(Table::Customers, _) | Self(Table::Categories | Table::Teams, 0) => None,
            Self(Table::Orders, id) => Some(Self(Table::Customers, id % 12)),
            Self(Table::Pages, id) => Some(Self(Table::Orders, id / 2)),
            Self(Table::Categories, id) => Some(Self(Table::Categories, id / 2)),
            Self(Table::Users, id) => Some(Self(Table::Teams, id)),
            Self(Table::Teams, id) => Some(Self(Table::Users, id / 2)),
        }
    }

    /// Every third version of a customer is its deletion.
    pub fn exists_in(self, version: u32) -> bool {
        self.0 != Table::Customers || version % 3 != 2
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Value {
    /// Its own row and all that it was built from, each with its version or else absent.
    pub parts: Vec<(Row, Option<u32>)>,
    pub loaded_at: Duration,
    /// It is true until the value has been through the codec.
    #[serde(skip)]
    pub is_original: bool,
}

#[derive(Clone)]
pub struct Database {
    began: Instant,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    pub versions: BTreeMap<Row, u32>,
    pub history: History,
    running: BTreeMap<usize, usize>,
}

impl Database {
    pub fn new() -> Self {
        let (began, state) = (Instant::now(), Arc::default());
        Self { began, state }
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn write(&self, row: Row) -> u32 {
        let mut state = self.state();
        let version = state.versions.entry(row).or_default();
        *version += 1;
        *version
    }

    /// Reads the rows at once, and answers up to 40 ms later.
    pub async fn query(
        &self,
        process: usize,
        rows: &[Row],
    ) -> Result<Vec<Option<u32>>, &'static str> {
        let (began, took) = (self.now(), Duration::from_millis(fastrand::u64(1..40)));
        let versions = {
            let state = &mut *self.state();
            let running = state.running.entry(process).or_default();
            *running += 1;
            state.history.most_queries_at_once = state.history.most_queries_at_once.max(*running);
            let load = |&row| Load {
                process,
                row,
                is_alone: rows.len() == 1,
                during: began..began + took,
            };
            state.history.loads.extend(rows.iter().map(load));
            let version = |row: &Row| {
                Some(state.versions.get(row).copied().unwrap_or(0)).filter(|&v| row.exists_in(v))
            };
            rows.iter().map(version).collect()
        };
        sleep(took).await;
        *self.state().running.entry(process).or_default() -= 1;
        match rows.contains(&Row(Table::Customers, BAD_ID)) {
            true => Err("a bad key"),
            false => Ok(versions),
        }
    }
}
