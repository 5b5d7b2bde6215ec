//! Where a source puts what it reads, and the state that a follower's tasks share.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::backlog::Backlog;
use crate::changes::Changes;
use crate::column::ColumnTypes;
use crate::error::Error;
use crate::peers::{Checkpoint, Peers};

/// A source waits for the sender only if that has finished a send within this time. Otherwise the
/// database would have to keep its log for as long as Redis is away.
const SENDER_PATIENCE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(2);

pub(crate) struct Feed {
    pub rule_ids: Vec<String>,
    shared: Mutex<Shared>,
    /// Wakes the sender.
    pub has_changes: Notify,
    /// Wakes the coordinator, which reports the checkpoint.
    pub has_advanced: Notify,
}

#[derive(Default)]
pub(crate) struct Shared {
    pub backlog: Backlog,
    /// The history that the backlog's positions belong to.
    pub history: String,
    /// Whether the source has made a checkpoint since it connected or had a problem.
    pub is_reading: bool,
    pub column_types: Arc<ColumnTypes>,
    pub peers: Peers,
    pub is_leader: bool,
    pub last_send: Option<Instant>,
    pub invalidations: u64,
    pub clears: u64,
    pub source_problem: Option<String>,
    pub key_problem: Option<String>,
}

impl Feed {
    pub fn new(rule_ids: Vec<String>, column_types: ColumnTypes) -> Self {
        Self {
            rule_ids,
            shared: Mutex::new(Shared {
                column_types: Arc::new(column_types),
                ..Shared::default()
            }),
            has_changes: Notify::new(),
            has_advanced: Notify::new(),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock()
    }

    /// A source calls this first on each connection.
    pub fn begin(&self, history: &str) {
        let mut shared = self.lock();
        shared.backlog.restart();
        shared.is_reading = false;
        history.clone_into(&mut shared.history);
    }

    /// Forgets what was read, once the follower has stopped reading. Others have it too.
    pub fn end(&self) {
        let mut shared = self.lock();
        shared.backlog = Backlog::default();
        shared.history.clear();
    }

    /// For a source that can read its log's past: the position after which each rule's changes are
    /// still to be invalidated, or `None` if nobody knows. `schemas` is as for `checkpoint`.
    pub fn resume_positions(&self, schemas: &[u64]) -> Vec<Option<u64>> {
        let shared = self.lock();
        let own = shared.backlog.checkpoint();
        let position = |(rule, schema): (&String, &u64)| {
            (shared.peers.checkpoints().chain(own.as_deref()))
                .filter(|c| c.history == shared.history && c.rules.get(rule) == Some(schema))
                .map(|checkpoint| checkpoint.position)
                .max()
        };
        self.rule_ids.iter().zip(schemas).map(position).collect()
    }

    /// Takes changes that readers can see. Any follower whose checkpoint has reached `position`
    /// must have invalidated them.
    pub fn push(&self, changes: Changes, position: u64) {
        self.push_batch(changes, position, false);
    }

    /// As [`push`](Self::push), for what may have changed before the source began to read.
    pub fn push_gap(&self, changes: Changes, position: u64) {
        self.push_batch(changes, position, true);
    }

    fn push_batch(&self, changes: Changes, position: u64, is_gap: bool) {
        if !changes.is_empty() {
            self.lock().backlog.push(changes, position, is_gap);
            self.has_changes.notify_one();
        }
    }

    /// Says that every change up to `position` has been pushed. `schemas` has a hash for each rule
    /// that differs if its table was altered in a way that the log doesn't show.
    pub fn checkpoint(&self, position: u64, schemas: &[u64]) {
        let mut shared = self.lock();
        let checkpoint = Checkpoint {
            history: shared.history.clone(),
            position,
            rules: (self.rule_ids.iter().cloned())
                .zip(schemas.iter().copied())
                .collect(),
        };
        shared.backlog.set_read(checkpoint);
        shared.is_reading = true;
        self.has_advanced.notify_one();
    }

    /// Takes the outcome of a source's look at the catalogue, and tells whether all is well.
    pub fn take_inspection(&self, outcome: Result<ColumnTypes, Error>) -> bool {
        match outcome {
            Ok(types) => {
                let mut shared = self.lock();
                shared.column_types = Arc::new(types);
                if shared.source_problem.take().is_some() {
                    tracing::info!("following the database again");
                }
                true
            }
            Err(problem) => {
                self.report_problem(&problem);
                false
            }
        }
    }

    pub fn report_problem(&self, problem: &Error) {
        let problem = problem.to_string();
        self.lock().is_reading = false;
        let before = self.lock().source_problem.replace(problem.clone());
        if before.as_ref() != Some(&problem) {
            tracing::warn!(?problem, "cannot follow the database");
        }
    }

    /// Waits while the sender is at work and has much to do.
    pub async fn room(&self) {
        let must_wait = |shared: &Shared| {
            let is_sending = (shared.last_send).is_some_and(|at| at.elapsed() < SENDER_PATIENCE);
            is_sending && shared.backlog.is_crowded()
        };
        while must_wait(&self.lock()) {
            sleep(POLL).await;
        }
    }

    /// Waits until all that was pushed has been invalidated, by this follower or another.
    pub async fn drained(&self) {
        while !self.lock().backlog.is_empty() {
            sleep(POLL).await;
        }
    }
}
