//! A member's task: applies the log, acknowledges it, and renews the trust.
//!
//! Most changes arrive in hints, which are applied and acknowledged at once. A sync fetches whatever
//! the hints left out, and is the only thing that renews the trust.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Coherence;
use super::heartbeat::Heartbeat;
use crate::clock::Moment;
use crate::store::{
    Change, Continuity, Hint, LogPosition, Store, StoreResult, Subject, Synced, Tail,
    membership_time,
};

/// The pause after a sync has failed. A new connection ends it early.
const RETRY: Duration = Duration::from_millis(100);

pub(super) async fn read_log(coherence: Arc<Coherence>, store: Arc<dyn Store>) {
    coherence.inbox.has_reader.store(true, Relaxed);
    let reader = LogReader {
        coherence: &coherence,
        store: &*store,
        heartbeat: Heartbeat::new(Moment::now()),
        tail: Tail::default(),
        acknowledged: LogPosition::default(),
        needs_replay: false,
    };
    coherence.closing.run_until_cancelled(reader.run()).await;

    // The trust ends first, because writers don't wait for a member that has left.
    coherence.trust.revoke();
    let _ = coherence.tried_to_join.set(());
    let _ = store.leave().await;
}

struct LogReader<'a> {
    coherence: &'a Coherence,
    store: &'a dyn Store,
    heartbeat: Heartbeat,
    /// It ends where this process has applied the log up to.
    tail: Tail,
    acknowledged: LogPosition,
    /// Whether the process may hold values, and so wants a new epoch's changes from the first on.
    needs_replay: bool,
}

impl LogReader<'_> {
    async fn run(mut self) {
        let Coherence {
            inbox,
            tried_to_join,
            ..
        } = self.coherence;
        let mut is_failing = false;
        loop {
            inbox.needs_sync.store(false, Relaxed);
            let outcome = self.sync().await;
            // Reads begin now, even if this was a first sync that failed.
            self.needs_replay |= tried_to_join.set(()).is_ok() && outcome.is_err();
            let was_failing = std::mem::replace(&mut is_failing, outcome.is_err());
            match outcome {
                Ok(()) => self.read_hints().await,
                Err(cause) => {
                    if !was_failing {
                        tracing::warn!(%cause, "cannot follow the invalidation log");
                    }
                    let _ = timeout(RETRY, inbox.wake.notified()).await;
                }
            }
            self.apply_hints();
        }
    }

    async fn sync(&mut self) -> StoreResult<()> {
        self.store.carry_over(&self.tail).await?;
        let (applied, trust) = (self.tail.end(), self.heartbeat.trust());
        let lasts = membership_time(trust);
        let synced = self.store.sync(applied, self.needs_replay, lasts).await?;
        let (sent, members) = (synced.view.clock.sent, synced.members);
        self.acknowledged = applied;
        self.needs_replay = self.apply_sync(synced);
        if self.needs_replay {
            // The store counts the membership from when it got the request, which is later.
            self.coherence.trust.renew(sent, trust);
        }
        self.heartbeat.record(sent, Moment::now(), members);
        Ok(())
    }

    /// Applies and acknowledges hints until a sync is due, or until a hint has been missed.
    async fn read_hints(&mut self) {
        let (inbox, due) = (&self.coherence.inbox, self.heartbeat.due());
        while !inbox.needs_sync.load(Relaxed) {
            let last = self.apply_hints();
            let applied = self.tail.end();
            match last {
                Some(hint) if applied.is_before(hint.end) => return,
                Some(hint) if hint.is_acknowledged && hint.end == applied => {}
                _ if applied == self.acknowledged => {}
                _ if self.store.acknowledge(applied).await.is_err() => return,
                _ => {}
            }
            self.acknowledged = applied;
            let is_woken = timeout(due.remaining(), inbox.wake.notified()).await;
            if is_woken.is_err() || Moment::now() >= due {
                return;
            }
        }
    }

    /// Returns `false` if the reply could not be applied, so that the next sync must start afresh.
    fn apply_sync(&mut self, synced: Synced) -> bool {
        let coherence = self.coherence;
        let Some(changes) = Change::decode_all(&synced.changes) else {
            tracing::error!("the invalidation log has an entry of an unknown format");
            coherence.trust.revoke();
            self.tail = Tail::default();
            coherence.view.write().stamp = LogPosition::default();
            coherence.inbox.request_sync();
            return false;
        };
        let mut view = synced.view;
        let (run, end) = (view.run, view.stamp);
        view.stamp.position = end.position.saturating_sub(changes.len() as u64);
        if synced.continuity != Continuity::Unbroken {
            self.tail = Tail::starting_after(view.stamp);
        }

        if let Continuity::Unbroken | Continuity::CarriedOver = synced.continuity {
            let mut known = coherence.view.write();
            (known.run, known.clock, known.stamp) = (run, view.clock, self.tail.end());
            known.missed = view.missed;
        } else {
            coherence.trust.revoke();
            *coherence.view.write() = view;
            for subscriber in coherence.all_subscribers() {
                match synced.continuity {
                    Continuity::NewEpoch => subscriber.mark_unconfirmed(),
                    _ => subscriber.apply(&Subject::Everything),
                }
            }
        }
        // The writer is told every time, since a late reply to an append may have misled it.
        coherence.writer.saw_log(run, end.epoch);
        self.advance(changes, end);
        true
    }

    /// Applies the pushed changes that come next, and returns the last hint.
    fn apply_hints(&mut self) -> Option<Hint> {
        let mut hints = self.coherence.inbox.take_hints();
        for hint in &hints {
            if let Some(changes) = Change::decode_all(&hint.changes) {
                self.advance(changes, hint.end);
            }
        }
        hints.pop()
    }

    /// Applies those of `changes` that are new here. The last one stands at `end`. If a change
    /// before them is missing, it applies none.
    fn advance(&mut self, changes: Vec<Change>, end: LogPosition) {
        let applied = self.tail.end();
        let missing = end.position.saturating_sub(applied.position) as usize;
        let known = changes.len().checked_sub(missing);
        let Some(known) = known.filter(|_| end.epoch == applied.epoch) else {
            return;
        };
        for change in changes.into_iter().skip(known).map(Arc::new) {
            self.tail.push(Arc::clone(&change));
            self.coherence.apply(&change, Some(self.tail.end()));
        }
        self.coherence.view.write().stamp = self.tail.end();
    }
}

impl Coherence {
    /// Resolves once every change that the log had at `moment` is applied here.
    pub(crate) async fn caught_up(&self, moment: Moment) {
        self.inbox.request_sync();
        while self.trust.last_confirmed() < moment {
            sleep(Duration::from_millis(5)).await;
        }
    }
}
