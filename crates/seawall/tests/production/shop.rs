//! A table of versions, and caches of it that have a gate, tags and a batch loader.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use seawall::{Cache, Error, Gate, KeySink, Seawall};
use testkit::{eventually, in_time};

pub type Rows = Cache<usize, u64>;

/// Long enough that a busy machine is not taken for an outage.
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Shop {
    rows: Arc<Mutex<Vec<u64>>>,
    rows_loaded: Arc<AtomicUsize>,
    scans: Arc<AtomicUsize>,
}

impl Shop {
    pub fn with_rows(count: usize) -> Self {
        Self {
            rows: Arc::new(Mutex::new(vec![1; count])),
            rows_loaded: Arc::default(),
            scans: Arc::default(),
        }
    }

    /// How many rows that exist all processes have loaded.
    pub fn rows_loaded(&self) -> usize {
        self.rows_loaded.load(SeqCst)
    }

    /// How many scans the gates of all processes have made.
    pub fn scans(&self) -> usize {
        self.scans.load(SeqCst)
    }

    pub fn version_of(&self, id: usize) -> u64 {
        self.rows.lock()[id]
    }

    /// A new member's cache, once it has the gate.
    pub async fn member(&self, url: &str) -> Rows {
        let wall = Seawall::builder().timeout(TIMEOUT).connect(url).await;
        let cache = self.cache(&wall.unwrap());
        in_time("the gate", cache.gate_ready()).await;
        cache
    }

    pub fn cache(&self, wall: &Seawall) -> Rows {
        let (scanned, loaded) = (self.clone(), self.clone());
        let gate = Gate::whitelist(move |sink: KeySink<usize>| {
            scanned.scans.fetch_add(1, SeqCst);
            (0..scanned.rows.lock().len()).for_each(|id| sink.add(&id));
            async { Ok::<_, Infallible>(()) }
        });
        let load = move |ids: Vec<usize>| {
            let row = |id| Some((id, *loaded.rows.lock().get(id)?));
            let rows: Vec<_> = ids.into_iter().filter_map(row).collect();
            loaded.rows_loaded.fetch_add(rows.len(), SeqCst);
            async { Ok::<_, Infallible>(rows) }
        };
        let settings = wall.cache("rows").gate(gate).tags(|_, _| ["all"]);
        settings.build_batched(load).unwrap()
    }

    /// Updates the row, or inserts it if it is the next, and invalidates it.
    pub async fn write(&self, cache: &Rows, id: usize) -> Result<(), Error> {
        {
            let mut rows = self.rows.lock();
            match rows.get_mut(id) {
                Some(version) => *version += 1,
                None => rows.push(1),
            }
        }
        cache.invalidate(&id).await
    }

    /// Updates every row, and gives their ids. The caller invalidates.
    pub fn update_all(&self) -> Vec<usize> {
        let mut rows = self.rows.lock();
        rows.iter_mut().for_each(|version| *version += 1);
        (0..rows.len()).collect()
    }

    pub async fn is_current(&self, cache: &Rows) -> bool {
        let rows = self.rows.lock().clone();
        let answers = cache.get_many(0..rows.len()).await.into_iter();
        let answers = answers.map(|answer| answer.unwrap().as_deref().copied());
        answers.eq(rows.into_iter().map(Some))
    }

    pub async fn assert_current(&self, cache: &Rows) {
        assert!(self.is_current(cache).await, "an old value or a denial");
    }

    /// What `first` loads, `second` must find in Redis.
    pub async fn assert_shared(&self, first: &Rows, second: &Rows) {
        let loads = second.stats().loads;
        self.assert_current(first).await;
        self.assert_current(second).await;
        assert_eq!(second.stats().loads, loads);
    }

    pub async fn until_confirmed(&self, cache: &Rows) {
        eventually("a write", async || self.write(cache, 0).await.is_ok()).await;
    }
}

/// Invalidates a key that no row has until that succeeds. The member then uses the present primaries.
pub async fn until_invalidating(member: &Rows) {
    let invalidates = async || member.invalidate(&usize::MAX).await.is_ok();
    eventually("an invalidation", invalidates).await;
}
