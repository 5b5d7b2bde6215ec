//! A member's task: applies the log, acknowledges it, and renews the trust.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::Coherence;
use crate::clock::Moment;
use crate::store::{
    Change, Continuity, Hint, LogPosition, MEMBERSHIP_TIME, SYNC_PAUSE_PER_MEMBER, Store, Subject,
    Synced, TRUST_TIME, UNPACED_MEMBERS,
};

const HEARTBEAT: Duration = Duration::from_millis(250);

/// How long each member of such a fleet rests between syncs.
pub(super) fn sync_pause(members: u32) -> Option<Duration> {
    (members > UNPACED_MEMBERS).then(|| (SYNC_PAUSE_PER_MEMBER * members).min(HEARTBEAT))
}

pub(super) async fn follow(coherence: Arc<Coherence>, store: Arc<dyn Store>) {
    coherence.inbox.is_followed.store(true, Relaxed);
    let following = follow_log(&coherence, &*store);
    coherence.closing.run_until_cancelled(following).await;

    // Trust ends first: once the member is gone, writers no longer wait for it.
    coherence.trust.set_until(Moment::PAST);
    let _ = coherence.tried_to_join.set(());
    let _ = store.leave().await;
}

async fn follow_log(coherence: &Coherence, store: &dyn Store) {
    let mut acknowledged = LogPosition::default();
    // A process that has only just started holds nothing that a replay could save.
    let mut replay = false;
    let mut is_failing = false;
    loop {
        coherence.inbox.needs_sync.store(false, Relaxed);
        let applied = coherence.view.read().stamp;
        let mut members = 0;
        let mut was_busy = false;
        match store.sync(applied, replay, MEMBERSHIP_TIME).await {
            Ok(synced) => {
                is_failing = false;
                was_busy = applied != acknowledged;
                acknowledged = applied;
                members = synced.members;
                replay = coherence.apply_sync(synced);
            }
            Err(cause) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!(%cause, "cannot follow the invalidation log");
                }
                replay |= !coherence.tried_to_join.initialized();
            }
        }
        let _ = coherence.tried_to_join.set(());

        let is_behind = members > 0 && coherence.view.read().stamp != acknowledged;
        if let Some(pause) = sync_pause(members).filter(|_| was_busy || is_behind) {
            sleep(pause).await;
        } else if !is_behind {
            let heartbeat = Instant::now() + HEARTBEAT;
            let wake = || timeout_at(heartbeat, coherence.inbox.wake.notified());
            while wake().await.is_ok()
                && Instant::now() < heartbeat
                && (1..=UNPACED_MEMBERS).contains(&members)
                && let Some(applied) = acknowledge_hints(coherence, store, acknowledged).await
            {
                acknowledged = applied;
            }
        }
        coherence.apply_hints();
    }
}

/// Applies and acknowledges the hints, which costs the store less than a sync. Gives what is
/// acknowledged then, or `None` if a sync is needed after all.
async fn acknowledge_hints(
    coherence: &Coherence,
    store: &dyn Store,
    before: LogPosition,
) -> Option<LogPosition> {
    if coherence.inbox.needs_sync.load(Relaxed) {
        return None;
    }
    let Some(last) = coherence.apply_hints() else {
        return Some(before);
    };
    let applied = coherence.view.read().stamp;
    if applied.epoch != last.end.epoch || applied.position < last.end.position {
        return None;
    }
    if applied != before && !last.is_acknowledged {
        store.acknowledge(applied).await.ok()?;
    }
    Some(applied)
}

impl Coherence {
    /// Applies a sync's reply. Gives `false` if it could not, and the next must start afresh.
    fn apply_sync(&self, synced: Synced) -> bool {
        let (end, clock) = (synced.view.stamp, synced.view.clock);
        let Some(changes) = Change::decode_all(&synced.changes) else {
            tracing::error!("the invalidation log has an entry of an unknown format");
            self.trust.set_until(Moment::PAST);
            self.view.write().stamp = LogPosition::default();
            return false;
        };

        if synced.continuity == Continuity::Unbroken {
            self.view.write().clock = clock;
        } else {
            self.trust.set_until(Moment::PAST);
            let mut view = synced.view;
            view.stamp.position -= (changes.len() as u64).min(end.position);
            *self.view.write() = view;

            for subscriber in self.all_subscribers() {
                match synced.continuity {
                    Continuity::NewEpoch => subscriber.mark_unconfirmed(),
                    _ => subscriber.apply(&Subject::Everything),
                }
            }
        }
        // Every time, since a late reply to an append may have set the writer's epoch back.
        self.writer.saw_epoch(end.epoch);

        self.advance(&changes, end);
        // From the send time: the server counts the membership from a later one.
        self.trust.set_until(clock.sent + TRUST_TIME);
        true
    }

    /// Applies the pushed changes that come next, and gives the last hint.
    fn apply_hints(&self) -> Option<Hint> {
        let mut hints = self.inbox.take_hints();
        for hint in &hints {
            if let Some(changes) = Change::decode_all(&hint.changes) {
                self.advance(&changes, hint.end);
            }
        }
        hints.pop()
    }

    /// Applies those of `changes`, which lead up to `end`, that come next in this process's view.
    fn advance(&self, changes: &[Change], end: LogPosition) {
        let mut at = self.view.read().stamp;
        let lacks = end.position.saturating_sub(at.position) as usize;
        let Some(first) = changes.len().checked_sub(lacks) else {
            return;
        };
        if end.epoch != at.epoch {
            return;
        }
        for change in &changes[first..] {
            at.position += 1;
            self.apply(change, Some(at));
        }
        self.view.write().stamp = at;
    }

    /// Resolves once every change that the log had at `moment` is applied here.
    pub(crate) async fn caught_up(&self, moment: Moment) {
        self.inbox.request_sync();
        while self.trust.last_confirmed() < moment {
            sleep(Duration::from_millis(5)).await;
        }
    }
}
