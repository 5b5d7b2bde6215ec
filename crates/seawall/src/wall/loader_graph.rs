//! Finds the *recursive* caches: those whose loader reads that same cache, directly or through others.
//!
//! A batch of such a cache may wait for one of its own keys, although no key depends on itself. So
//! a recursive cache loads each key alone (promise C8).
//!
//! No process need see the whole cycle:
//! 1. Process A loads a batch of `users`, and process B a batch of `teams`.
//! 2. A's loader reads a team, and waits for B's lease.
//! 3. B's loader reads a user, and waits for A's lease.
//!
//! Each process in such a deadlock waits for a lease. So a process that has waited a while puts its
//! part of the graph into the store, and reads the parts of the others.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::time::sleep;

use crate::coherence::Coherence;
use crate::name;
use crate::store::{Store, StoreResult, Tag};

const SHARE_INTERVAL: Duration = Duration::from_millis(100);
/// The store soon forgets the graph, so that it does not gather the edges of programs that are gone.
const SHARED_FOR: Duration = Duration::from_secs(10);

/// Each edge leads from a cache to one that its loader has read. A cache is named by its tag.
type Edges = BTreeSet<(Tag, Tag)>;

#[derive(Default)]
pub(crate) struct LoaderGraph {
    state: Mutex<State>,
    /// One waiter at a time shares the graph for the whole process.
    sharing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    edges: Edges,
    recursion_flags: BTreeMap<Tag, (Arc<str>, Arc<SetOnce<()>>)>,
}

impl LoaderGraph {
    /// Returns a flag that is set once the cache is known to be recursive.
    pub(crate) fn add_cache(&self, cache: Tag, name: &Arc<str>) -> Arc<SetOnce<()>> {
        let flags = &mut self.state.lock().recursion_flags;
        let (_, flag) = flags
            .entry(cache)
            .or_insert((Arc::clone(name), Arc::default()));
        Arc::clone(flag)
    }

    pub(super) fn remove_cache(&self, cache: Tag) {
        let mut state = self.state.lock();
        state.recursion_flags.remove(&cache);
        state.edges.retain(|&(reader, _)| reader != cache);
    }

    /// Notes that the loader of `reader` reads `cache`.
    pub(crate) fn add_edge(&self, reader: Tag, cache: Tag) {
        let mut state = self.state.lock();
        if state.edges.insert((reader, cache)) && is_in_cycle(&state.edges, reader) {
            state.flag_cycles(&state.edges);
        }
    }

    /// Shares the graph until it is dropped. Run it beside each wait for a lease.
    pub(crate) async fn share(&self, coherence: &Coherence) -> Infallible {
        let _turn = self.sharing.lock().await;
        loop {
            sleep(SHARE_INTERVAL).await;
            if let Some(store) = coherence.usable_store() {
                // A write that fails, or that another process overwrites, is made again next time.
                let _ = self.exchange(&**store).await;
            }
        }
    }

    async fn exchange(&self, store: &dyn Store) -> StoreResult<()> {
        let own = self.state.lock().edges.clone();
        if own.is_empty() {
            return Ok(());
        }
        let stored = store.read_chunk(name::LOADER_GRAPH, 0).await?;
        let tags = Tag::decode_all(&stored.unwrap_or_default());
        let mut edges: Edges = tags.as_chunks().0.iter().map(|&[a, b]| (a, b)).collect();
        let is_complete = edges.is_superset(&own);
        edges.extend(own);
        self.state.lock().flag_cycles(&edges);
        if is_complete {
            return Ok(());
        }
        let tags = edges.into_iter().flat_map(|(a, b)| [a, b]);
        let bytes: Vec<u8> = tags.flat_map(|tag| tag.0.to_be_bytes()).collect();
        store
            .write_chunk(name::LOADER_GRAPH, 0, &bytes, SHARED_FOR)
            .await
    }
}

impl State {
    fn flag_cycles(&self, edges: &Edges) {
        for (&cache, (name, flag)) in &self.recursion_flags {
            if is_in_cycle(edges, cache) && flag.set(()).is_ok() {
                tracing::info!(
                    cache = &**name,
                    "its loader reads this same cache, so it loads one key at a time"
                );
            }
        }
    }
}

fn is_in_cycle(edges: &Edges, cache: Tag) -> bool {
    let (mut reached, mut to_visit) = (BTreeSet::new(), vec![cache]);
    while let Some(reader) = to_visit.pop() {
        let read = edges.range((reader, Tag(0))..=(reader, Tag(u64::MAX)));
        to_visit.extend(read.map(|edge| edge.1).filter(|&to| reached.insert(to)));
    }
    reached.contains(&cache)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_caches_on_a_cycle_are_recursive() {
        let graph = LoaderGraph::default();
        let flags = [0, 1, 2, 3, 4].map(|cache| graph.add_cache(Tag(cache), &"rows".into()));
        let are_recursive = || flags.each_ref().map(|flag| flag.initialized());
        for (reader, cache) in [(0, 1), (1, 2), (2, 3), (1, 3), (3, 4)] {
            graph.add_edge(Tag(reader), Tag(cache));
        }
        assert_eq!(are_recursive(), [false; 5]);

        graph.add_edge(Tag(3), Tag(1));
        assert_eq!(are_recursive(), [false, true, true, true, false]);
    }
}
