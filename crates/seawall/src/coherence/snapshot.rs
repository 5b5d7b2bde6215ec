//! The ground on which one read judges stored entries and stamps its own load.

use std::sync::Arc;

use super::Coherence;
use crate::clock::Moment;
use crate::store::{LogPosition, ServerClock, ServerRun, Store, StoreResult, Tag, View};

/// Knows of every invalidation that had returned when it was made: through the follower if that
/// was trusted, or else by asking the store.
#[derive(Clone, Copy)]
pub(crate) struct LogSnapshot {
    pub run: ServerRun,
    pub stamp: LogPosition,
    pub clock: ServerClock,
    /// Where the cache was last cleared, if the store was asked.
    asked: Option<u64>,
}

impl LogSnapshot {
    fn of(view: &View, asked: Option<u64>) -> Self {
        Self {
            run: view.run,
            stamp: view.stamp,
            clock: view.clock,
            asked,
        }
    }
}

impl Coherence {
    pub(crate) async fn log_snapshot(
        &self,
        store: &Arc<dyn Store>,
        run: ServerRun,
        cache: &str,
    ) -> StoreResult<LogSnapshot> {
        if self.trust.holds(Moment::now()) {
            let view = self.view.read();
            if view.run == run {
                return Ok(LogSnapshot::of(&view, None));
            }
        }
        let view = store.ask(run, cache, &[]).await?;
        let cleared = view.clears.get(cache).copied().unwrap_or(0);
        Ok(LogSnapshot::of(&view, Some(cleared)))
    }

    /// For each entry's stamp and tags, whether the entry still counts.
    pub(crate) async fn admits(
        &self,
        store: &Arc<dyn Store>,
        basis: &LogSnapshot,
        cache: &str,
        entries: &[(LogPosition, &[Tag])],
    ) -> StoreResult<Vec<bool>> {
        let is_timely = |stamp: LogPosition| {
            stamp.epoch == basis.stamp.epoch && stamp.position >= basis.asked.unwrap_or(0)
        };
        let judge = |view: &View| {
            let admits = |&(stamp, tags)| is_timely(stamp) && view.admits(cache, stamp, tags);
            entries.iter().map(admits).collect()
        };
        if basis.asked.is_none() {
            return Ok(judge(&self.view.read()));
        }

        let tags: Vec<Tag> = entries
            .iter()
            .flat_map(|(_, tags)| *tags)
            .copied()
            .collect();
        if tags.is_empty() {
            return Ok(entries.iter().map(|&(stamp, _)| is_timely(stamp)).collect());
        }
        Ok(judge(&store.ask(basis.run, cache, &tags).await?))
    }
}
