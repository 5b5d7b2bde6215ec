//! Transactions that the log has, but that readers may not see yet.
//!
//! A database writes a commit to its log first, and shows it to readers afterwards: a moment later
//! as a rule, but much later if it waits for a standby. An invalidation in between is lost:
//!
//! 1. The follower reads the commit from the log, and invalidates the key.
//! 2. A reader misses, loads the old row, and stores it.
//! 3. The commit becomes visible. The old row stays in the cache for its whole TTL.

use std::time::Duration;

use tokio::time::Instant;

use crate::changes::Changes;
use crate::feed::Feed;

const MOST_BYTES: usize = 32 * 1024 * 1024;
/// A source reads up to this many transactions before it asks which of them are visible.
pub(crate) const TRANSACTIONS_A_ROUND: usize = 1000;

/// `M` is the mark by which the database can tell whether a transaction is visible.
struct Transaction<M> {
    mark: M,
    changes: Changes,
    /// The position up to which the log had been read before it, if it was read from the log.
    before: Option<u64>,
    end: u64,
    is_gap: bool,
    since: Instant,
}

pub(crate) struct Held<M> {
    /// In the log's order. A database has at most one invisible commit for each connection.
    transactions: Vec<Transaction<M>>,
    bytes: usize,
    read: u64,
}

impl<M> Held<M> {
    pub fn new() -> Self {
        Self {
            transactions: Vec::new(),
            bytes: 0,
            read: 0,
        }
    }

    /// Notes that the log has been read up to `end`, where a transaction with `changes` ends.
    pub fn push(&mut self, mark: M, changes: Changes, end: u64) {
        self.hold(mark, changes, Some(self.read), end, false);
        self.skip_to(end);
    }

    /// As [`push`](Self::push), for what may have changed, up to `end`, before the log was read.
    pub fn push_gap(&mut self, mark: M, changes: Changes, end: u64) {
        self.hold(mark, changes, None, end, true);
    }

    /// As [`push`](Self::push), for changes that were not read from the log, which is not yet read
    /// up to `end`.
    pub fn push_ahead(&mut self, mark: M, changes: Changes, end: u64) {
        self.hold(mark, changes, None, end, false);
    }

    fn hold(&mut self, mark: M, mut changes: Changes, before: Option<u64>, end: u64, is_gap: bool) {
        if self.bytes + changes.bytes() > MOST_BYTES {
            changes.forget_rows();
        }
        if !changes.is_empty() {
            self.bytes += changes.bytes();
            self.transactions.push(Transaction {
                mark,
                changes,
                before,
                end,
                is_gap,
                since: Instant::now(),
            });
        }
    }

    /// Notes that the log has nothing more up to `position`.
    pub fn skip_to(&mut self, position: u64) {
        self.read = self.read.max(position);
    }

    /// Gives the visible transactions to `feed`. One that waits doesn't hold up later ones.
    pub fn release(&mut self, feed: &Feed, is_visible: impl Fn(&M) -> bool) {
        let (mut changes, mut end) = (Changes::default(), 0);
        for visible in self.transactions.extract_if(.., |t| is_visible(&t.mark)) {
            self.bytes -= visible.changes.bytes();
            if visible.is_gap {
                feed.push_gap(visible.changes, visible.end);
            } else {
                changes.merge(visible.changes);
                end = visible.end.max(end);
            }
        }
        feed.push(changes, end);
    }

    /// The position up to which every change has been released. There is none while changes are
    /// held that have no place in the log.
    pub fn released(&self) -> Option<u64> {
        let positions = self.transactions.iter().map(|t| t.before);
        positions.min().unwrap_or(Some(self.read))
    }

    pub fn read(&self) -> u64 {
        self.read
    }

    pub fn marks(&self) -> impl Iterator<Item = &M> {
        self.transactions.iter().map(|t| &t.mark)
    }

    pub fn is_empty(&self) -> bool {
        self.transactions.is_empty()
    }

    /// Whether a source should stop reading, and release what it can.
    pub fn is_full(&self) -> bool {
        self.bytes > MOST_BYTES / 8
    }

    /// How long to wait for the log before asking again: longer, the longer the wait has been.
    pub fn retry_after(&self) -> Option<Duration> {
        let waited = self.transactions.last()?.since.elapsed();
        Some((waited / 4).min(Duration::from_millis(50)))
    }
}
