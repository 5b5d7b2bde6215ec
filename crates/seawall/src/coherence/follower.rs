//! A member's task: applies the log, acknowledges it, and renews the trust.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::trust::MEMBERSHIP_TIME;
use super::{Change, Coherence, Stamp, Subject, TRUST_TIME};
use crate::clock::Moment;
use crate::store::{Continuity, Store, Synced};

const HEARTBEAT: Duration = Duration::from_millis(250);

/// Up to this many members answer every hint at once.
pub(crate) const UNPACED_MEMBERS: u32 = 16;
/// In a larger fleet each member rests this long for every member, so that steady writes cost
/// the store a bounded number of syncs a second, and only the writers' wait grows.
pub(crate) const PACE: Duration = Duration::from_micros(400);

pub(super) async fn follow(coherence: Arc<Coherence>, store: Arc<dyn Store>) {
    coherence.inbox.is_followed.store(true, Relaxed);
    let following = keep_up(&coherence, &*store);
    coherence.closing.run_until_cancelled(following).await;

    // Trust ends first: once the member is gone, writers no longer wait for it.
    coherence.trust.set_until(Moment::PAST);
    let _ = coherence.tried_to_join.set(());
    let _ = store.leave().await;
}

async fn keep_up(coherence: &Coherence, store: &dyn Store) {
    let mut acknowledged = Stamp::default();
    // A process that has only just started holds nothing that a replay could save.
    let mut replay = false;
    let mut is_failing = false;
    loop {
        let applied = coherence.view.read().stamp;
        let mut members = 0;
        let mut was_busy = false;
        match store.sync(applied, replay, MEMBERSHIP_TIME).await {
            Ok(synced) => {
                is_failing = false;
                was_busy = applied != acknowledged;
                acknowledged = applied;
                members = synced.members;
                replay = coherence.absorb(synced);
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
        if members > UNPACED_MEMBERS && (was_busy || is_behind) {
            sleep((PACE * members).min(HEARTBEAT)).await;
        } else if !is_behind {
            let _ = timeout(HEARTBEAT, coherence.inbox.stirred.notified()).await;
        }
        coherence.absorb_hints();
    }
}

impl Coherence {
    /// Applies a sync's reply. Gives `false` if it could not, and the next must start afresh.
    fn absorb(&self, synced: Synced) -> bool {
        let (end, clock) = (synced.view.stamp, synced.view.clock);
        let Some(changes) = Change::decode_all(&synced.changes.concat()) else {
            tracing::error!("the invalidation log has an entry of an unknown format");
            self.trust.set_until(Moment::PAST);
            self.view.write().stamp = Stamp::default();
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
                    Continuity::NewEpoch => subscriber.doubt(),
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

    /// Applying pushed changes at once lets a single sync acknowledge them.
    fn absorb_hints(&self) {
        for (end, bytes) in self.inbox.take_hints() {
            if let Some(changes) = Change::decode_all(&bytes) {
                self.advance(&changes, end);
            }
        }
    }

    /// Applies those of `changes`, which lead up to `end`, that come next in this process's view.
    fn advance(&self, changes: &[Change], end: Stamp) {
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
        self.inbox.stirred.notify_one();
        while self.trust.last_confirmed() < moment {
            sleep(Duration::from_millis(5)).await;
        }
    }
}
