//! The changes that a follower has read, and that nobody is known to have invalidated yet.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::changes::Changes;
use crate::peers::{Checkpoint, Peers};

const MOST_BYTES: usize = 32 * 1024 * 1024;
/// One send takes batches until it has about this much.
const BYTES_A_SEND: usize = 1024 * 1024;
/// How long a standby leaves a change to the leader before it sends it too.
const STANDBY_PATIENCE: Duration = Duration::from_secs(3);
/// How long a follower that has just begun waits for a running one to vouch for the time before.
const GAP_PATIENCE: Duration = Duration::from_secs(10);

struct Batch {
    changes: Changes,
    /// A follower whose checkpoint has reached this position has sent these changes.
    position: u64,
    /// The checkpoint that holds until they are sent.
    before: Option<Arc<Checkpoint>>,
    is_gap: bool,
    since: Instant,
}

#[derive(Default)]
pub(crate) struct Backlog {
    batches: VecDeque<Batch>,
    bytes: usize,
    /// The checkpoint that holds once every batch is sent.
    read: Option<Arc<Checkpoint>>,
    /// While a send is under way, the checkpoint that holds until it ends.
    sending: Option<Option<Arc<Checkpoint>>>,
}

impl Backlog {
    /// Past the limit, all batches become one that clears their caches.
    pub fn push(&mut self, changes: Changes, position: u64, is_gap: bool) {
        self.bytes += changes.bytes();
        self.batches.push_back(Batch {
            changes,
            position,
            before: self.read.clone(),
            is_gap,
            since: Instant::now(),
        });
        if self.bytes > MOST_BYTES
            && let Some(mut first) = self.batches.pop_front()
        {
            first.changes.forget_rows();
            for mut batch in self.batches.drain(..) {
                batch.changes.forget_rows();
                first.changes.merge(batch.changes);
                first.position = first.position.max(batch.position);
            }
            first.is_gap = false;
            self.bytes = first.changes.bytes();
            self.batches.push_back(first);
        }
    }

    pub fn set_read(&mut self, checkpoint: Checkpoint) {
        self.read = Some(Arc::new(checkpoint));
    }

    /// Forgets what a source read over an earlier connection. The next connection reads it again,
    /// or else begins with a gap.
    pub fn restart(&mut self) {
        self.read = self.checkpoint();
        self.batches.clear();
        self.bytes = 0;
    }

    /// The position up to which every commit has been invalidated.
    pub fn checkpoint(&self) -> Option<Arc<Checkpoint>> {
        // The order of reading decides, since positions of different histories don't compare.
        let first = self.batches.front().map(|batch| &batch.before);
        let earliest = self.sending.as_ref().or(first);
        earliest.unwrap_or(&self.read).clone()
    }

    /// Drops the changes that another follower has invalidated. A leader drops only its gaps: it is
    /// about to send the rest, and need not rely on anyone for that.
    pub fn drop_covered(
        &mut self,
        peers: &Peers,
        history: &str,
        rule_ids: &[String],
        is_leader: bool,
    ) {
        let covered: Vec<_> = (rule_ids.iter())
            .map(|rule| peers.covered(rule, history))
            .collect();
        self.batches.retain_mut(|batch| {
            if batch.is_gap || !is_leader {
                (batch.changes).retain(|rule| covered[rule] < Some(batch.position));
            }
            !batch.changes.is_empty()
        });
        self.bytes = self.batches.iter().map(|b| b.changes.bytes()).sum();
    }

    /// Takes the changes that are due. The checkpoint stays before them until [`sent`](Self::sent).
    ///
    /// `is_read_by_another` tells whether another running follower reads the rule of this index.
    pub fn take_due(
        &mut self,
        is_leader: bool,
        is_read_by_another: impl Fn(usize) -> bool,
    ) -> Option<Changes> {
        let is_due = |batch: &Batch| {
            let waited = batch.since.elapsed();
            if batch.is_gap
                && batch
                    .changes
                    .iter()
                    .any(|(rule, _)| is_read_by_another(rule))
            {
                return waited >= GAP_PATIENCE;
            }
            is_leader || waited >= STANDBY_PATIENCE
        };
        let before = self.checkpoint();
        let mut due = Changes::default();
        while due.bytes() < BYTES_A_SEND
            && let Some(index) = self.batches.iter().position(is_due)
            && let Some(batch) = self.batches.remove(index)
        {
            self.bytes -= batch.changes.bytes();
            due.merge(batch.changes);
        }
        if due.is_empty() {
            return None;
        }
        self.sending = Some(before);
        Some(due)
    }

    pub fn sent(&mut self) {
        self.sending = None;
    }

    pub fn has_gap(&self) -> bool {
        self.batches.iter().any(|batch| batch.is_gap)
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty() && self.sending.is_none()
    }

    /// Whether the source should slow down, if that can help.
    pub fn is_crowded(&self) -> bool {
        self.bytes > MOST_BYTES / 4
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(history: &str, position: u64) -> Checkpoint {
        Checkpoint {
            history: history.into(),
            position,
            rules: [].into(),
        }
    }

    #[test]
    fn the_checkpoint_stays_in_the_old_history_until_the_gap_is_sent() {
        let mut backlog = Backlog::default();
        backlog.set_read(at("old", 100));
        backlog.restart();
        backlog.push(Changes::all([0]), 50, true);
        backlog.set_read(at("new", 50));
        assert!(backlog.take_due(true, |_| false).is_some());

        backlog.push(Changes::all([0]), 60, false);
        assert_eq!(backlog.checkpoint().as_deref(), Some(&at("old", 100)));
        backlog.sent();
        assert_eq!(backlog.checkpoint().as_deref(), Some(&at("new", 50)));
    }
}
