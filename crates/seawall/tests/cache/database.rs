//! A table in memory that counts its queries, and can be made slow, stuck or broken.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use seawall::KeySink;
use testkit::eventually;
use tokio::sync::watch;

#[derive(Debug, thiserror::Error)]
#[error("the database is down")]
pub struct Down;

#[derive(Clone, Default)]
pub struct Database {
    state: Arc<Mutex<State>>,
    resumed: watch::Sender<()>,
}

#[derive(Default)]
pub struct State {
    pub rows: BTreeMap<u64, u64>,
    /// The keys of each query, in the order that they began.
    pub queries: Vec<Vec<u64>>,
    pub scans: usize,
    pub running: usize,
    pub peak: usize,
    pub is_down: bool,
    pub latency: Duration,
    to_pause: usize,
    paused: usize,
}

struct Running<'a>(&'a Database);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.state().running -= 1;
    }
}

impl Database {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn set(&self, id: u64, value: u64) {
        self.state().rows.insert(id, value);
    }

    /// Gives each id itself as its value.
    pub fn fill(&self, ids: impl IntoIterator<Item = u64>) {
        self.state().rows.extend(ids.into_iter().map(|id| (id, id)));
    }

    pub fn queries(&self) -> usize {
        self.state().queries.len()
    }

    pub fn loads_of(&self, id: u64) -> usize {
        let state = self.state();
        state.queries.iter().filter(|q| q.contains(&id)).count()
    }

    /// The next `count` queries or scans read their rows, and then wait for [`Self::resume`].
    pub fn pause(&self, count: usize) {
        let mut state = self.state();
        (state.to_pause, state.paused) = (count, 0);
    }

    pub async fn until_paused(&self, count: usize) {
        eventually("queries pause", async || self.state().paused >= count).await;
    }

    pub fn resume(&self) {
        self.state().to_pause = 0;
        self.resumed.send_replace(());
    }

    pub async fn find(self, id: u64) -> Result<Option<u64>, Down> {
        Ok(self.find_all(vec![id]).await?.pop().map(|(_, value)| value))
    }

    pub async fn find_all(self, ids: Vec<u64>) -> Result<Vec<(u64, u64)>, Down> {
        self.run(|state| {
            let row = |id: &u64| Some((*id, *state.rows.get(id)?));
            let rows = ids.iter().filter_map(row).collect();
            state.queries.push(ids);
            rows
        })
        .await
    }

    pub async fn scan(self, sink: KeySink<u64>) -> Result<(), Down> {
        self.run(|state| {
            state.scans += 1;
            state.rows.keys().for_each(|id| sink.add(id));
        })
        .await
    }

    async fn run<T>(&self, read: impl FnOnce(&mut State) -> T) -> Result<T, Down> {
        let (outcome, latency, resumed) = {
            let mut state = self.state();
            state.running += 1;
            state.peak = state.peak.max(state.running);
            let found = read(&mut state);
            let resumed = (state.to_pause > 0).then(|| {
                state.to_pause -= 1;
                state.paused += 1;
                self.resumed.subscribe()
            });
            let outcome = if state.is_down { Err(Down) } else { Ok(found) };
            (outcome, state.latency, resumed)
        };
        let _running = Running(self);
        if let Some(mut resumed) = resumed {
            resumed.changed().await.unwrap();
        }
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        outcome
    }
}
