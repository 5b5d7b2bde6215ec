//! The log's epoch and position when a fetch began. Older entries are checked against it, and a new
//! one is stamped with it.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;

use super::Coherence;
use crate::clock::Moment;
use crate::store::{
    Header, LogPosition, MissedDeletions, ServerClock, ServerRun, Store, StoreResult, Tag,
};

/// It covers every invalidation that had returned when it was taken. A process with trust has that
/// knowledge at hand, and any other queries the store.
#[derive(Clone)]
pub(crate) struct LogSnapshot {
    pub run: ServerRun,
    pub stamp: LogPosition,
    pub clock: ServerClock,
    /// Where the cache was last cleared.
    pub valid_from: LogPosition,
    pub missed: MissedDeletions,
    /// How far this process had applied the log, if it is a member.
    applied: Option<LogPosition>,
}

impl LogSnapshot {
    /// The stamp for a value whose loader read other caches. It may have used copies in this
    /// process, which are only as current as the part of the log that was applied here.
    pub(crate) fn stamp_for_dependent(&self) -> Option<LogPosition> {
        match self.applied {
            Some(applied) if applied.epoch != self.stamp.epoch => None,
            Some(applied) if applied.is_before(self.stamp) => Some(applied),
            _ => Some(self.stamp),
        }
    }
}

impl Coherence {
    /// A position at or past every invalidation that has returned, if that is known without asking
    /// the store. A load that began there is new enough for a read that begins now.
    pub(crate) fn known_position(&self) -> Option<LogPosition> {
        let is_trusted = self.has_store() && self.trust.holds(Moment::now());
        let view = is_trusted.then(|| self.view.read())?;
        let (stamp, asked) = (view.stamp, view.clock.sent);
        drop(view);
        self.past_own_changes(stamp, asked)
    }

    /// The log's end, as a request sent at `asked` found it, can be behind this process's own later
    /// changes. This moves it past them, unless some have no position in its epoch.
    pub(crate) fn past_own_changes(&self, end: LogPosition, asked: Moment) -> Option<LogPosition> {
        match self.writer.last_append() {
            _ if self.has_deferred() => None,
            Some((own, at)) if own.epoch != end.epoch => (at < asked).then_some(end),
            Some((own, _)) if end.is_before(own) => Some(own),
            _ => Some(end),
        }
    }

    /// A snapshot of the run that calls reach now.
    pub(crate) async fn current_snapshot(
        &self,
        store: &dyn Store,
        cache: &str,
    ) -> StoreResult<LogSnapshot> {
        self.log_snapshot(store, store.run().await?, cache).await
    }

    pub(crate) async fn log_snapshot(
        &self,
        store: &dyn Store,
        run: ServerRun,
        cache: &str,
    ) -> StoreResult<LogSnapshot> {
        let mut is_trusted = self.trust.holds(Moment::now());
        let local = {
            let view = self.view.read();
            is_trusted &= view.last_own_missed <= view.stamp.position;
            LogSnapshot {
                run: view.run,
                stamp: view.stamp,
                clock: view.clock,
                valid_from: view.valid_from(cache),
                missed: view.missed.clone(),
                applied: self.is_member.load(SeqCst).then_some(view.stamp),
            }
        };
        if is_trusted && local.run == run {
            return Ok(local);
        }
        let (view, _) = store.query(run, cache, &[]).await?;
        Ok(LogSnapshot {
            run,
            stamp: view.stamp,
            clock: view.clock,
            valid_from: view.valid_from(cache),
            missed: view.missed,
            applied: local.applied,
        })
    }

    /// For each entry, whether it is still valid: neither a `clear`, nor one of its tags, nor a loss
    /// of data has outdated it. It costs a round trip only if an entry has tags.
    pub(crate) async fn validate(
        &self,
        store: &dyn Store,
        snapshot: &LogSnapshot,
        cache: &str,
        headers: &[&Header],
    ) -> StoreResult<Vec<bool>> {
        let is_recent = |header: &Header| !header.stamp.is_before(snapshot.valid_from);
        let recent = headers.iter().filter(|header| is_recent(header));
        let tags: BTreeSet<Tag> = recent.flat_map(|header| &header.tags).copied().collect();
        if tags.is_empty() {
            return Ok(headers.iter().map(|header| is_recent(header)).collect());
        }

        let tags = Vec::from_iter(tags);
        // What the store says is true only up to now. From here on this process keeps track.
        self.tags.track_caches(&tags);
        let (view, unchanged_since) = store.query(snapshot.run, cache, &tags).await?;
        let is_valid = |header: &&Header| {
            let since = |tag| {
                tags.binary_search(tag)
                    .ok()
                    .and_then(|index| unchanged_since.get(index))
            };
            let is_unchanged =
                |tag| since(tag).is_some_and(|&since| since <= header.stamp.position);
            is_recent(header)
                && header.stamp.epoch == view.stamp.epoch
                && header.tags.iter().all(is_unchanged)
        };
        Ok(headers.iter().map(is_valid).collect())
    }
}
