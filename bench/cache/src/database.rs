//! A stand-in database, which takes a fixed time and counts what reaches it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::keys::id_of;
use crate::product::{Product, Size};

/// Ids below this exist, unless a database is given another number.
pub const ROWS: u64 = 1_000_000;

pub struct Database {
    pub size: Size,
    rows: u64,
    latency: Duration,
    version: AtomicU64,
    queries: AtomicU64,
    running: AtomicU64,
    peak: AtomicU64,
}

impl Database {
    /// One that answers at once, for benchmarks in which loads aren't timed.
    pub fn instant(size: Size) -> &'static Self {
        Self::with_rows(size, ROWS)
    }

    pub fn with_rows(size: Size, rows: u64) -> &'static Self {
        Self::new(size, rows, Duration::ZERO)
    }

    /// One that takes 20 ms a query.
    pub fn slow() -> &'static Self {
        Self::new(Size::SMALL, ROWS, Duration::from_millis(20))
    }

    fn new(size: Size, rows: u64, latency: Duration) -> &'static Self {
        // Leaked, so that no contender pays for a reference count on each read.
        Box::leak(Box::new(Self {
            size,
            rows,
            latency,
            version: 0.into(),
            queries: 0.into(),
            running: 0.into(),
            peak: 0.into(),
        }))
    }

    pub async fn find(&self, key: &str) -> Option<Product> {
        self.find_id(id_of(key)).await
    }

    pub async fn find_id(&self, id: u64) -> Option<Product> {
        self.query().await;
        self.row(id)
    }

    pub async fn find_many(&self, keys: Vec<String>) -> Vec<(String, Product)> {
        self.query().await;
        let found = |key: String| self.row(id_of(&key)).map(|product| (key, product));
        keys.into_iter().filter_map(found).collect()
    }

    pub async fn time_a_query(&self) -> f64 {
        let began = Instant::now();
        self.query().await;
        began.elapsed().as_secs_f64()
    }

    /// Changes every row.
    pub fn set_version(&self, version: u64) {
        self.version.store(version, Relaxed);
    }

    /// The number of queries since the last call.
    pub fn take_queries(&self) -> u64 {
        self.queries.swap(0, Relaxed)
    }

    /// The most queries that ran at once since the last call.
    pub fn take_peak(&self) -> u64 {
        self.peak.swap(0, Relaxed)
    }

    async fn query(&self) {
        self.queries.fetch_add(1, Relaxed);
        if !self.latency.is_zero() {
            let running = self.running.fetch_add(1, Relaxed) + 1;
            self.peak.fetch_max(running, Relaxed);
            tokio::time::sleep(self.latency).await;
            self.running.fetch_sub(1, Relaxed);
        }
    }

    fn row(&self, id: u64) -> Option<Product> {
        (id < self.rows).then(|| Product::new(id, self.version.load(Relaxed), self.size))
    }
}
