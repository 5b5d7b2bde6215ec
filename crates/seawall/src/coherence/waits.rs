//! A writer's wait for the members, and who is to blame when it is long.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::Coherence;
use super::follower::rest;
use crate::clock::Moment;
use crate::pace::Pace;
use crate::store::{Appended, MEMBERSHIP_TIME, Stamp};

const SLOW: Duration = Duration::from_millis(250);
const INQUIRE_EVERY: Duration = Duration::from_secs(5);
const BLAME_LASTS: Duration = Duration::from_secs(60);

/// One process's invalidations.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct WriterStats {
    /// Calls that have ended.
    pub invalidations: u64,
    /// The time that those took.
    pub wait_micros: u64,
    /// Changes that wait for Redis to come back.
    pub deferred: u64,
    /// The member that last kept a call waiting 250 ms longer than the fleet's size explains, if
    /// one has in the last minute.
    pub waited_for: Option<String>,
}

pub(super) struct Waits {
    count: AtomicU64,
    micros: AtomicU64,
    inquiries: Pace,
    blamed: Mutex<Option<(String, Moment)>>,
}

impl Waits {
    pub fn new() -> Self {
        Self {
            count: AtomicU64::new(0),
            micros: AtomicU64::new(0),
            inquiries: Pace::new(Duration::ZERO),
            blamed: Mutex::new(None),
        }
    }

    pub fn note(&self, took: Duration) {
        self.count.fetch_add(1, Relaxed);
        self.micros.fetch_add(took.as_micros() as u64, Relaxed);
    }
}

impl Coherence {
    pub(super) async fn await_members(&self, appended: Appended) {
        // Members of the epoch before are unknown to the store, and may still have trust.
        let strangers_gone = Moment::now() + MEMBERSHIP_TIME.saturating_sub(appended.epoch_age);

        if !appended.members_last.is_zero() {
            let Stamp { epoch, position } = appended.stamp;
            let mut acknowledged = self.inbox.acknowledged.subscribe();
            let all = acknowledged.wait_for(|all| all.epoch == epoch && all.position >= position);
            tokio::select! {
                biased;
                // A member that syncs later than the append finds the change in the reply.
                _ = timeout(appended.members_last.min(MEMBERSHIP_TIME), all) => {}
                () = self.blame_the_slowest(appended.members) => {}
            }
        }
        if appended.epoch_age < MEMBERSHIP_TIME {
            sleep(strangers_gone.remaining()).await;
        }
    }

    /// Never resolves.
    async fn blame_the_slowest(&self, members: u32) {
        // A member that rests takes one sync to fetch a change, and the next to acknowledge it.
        sleep(SLOW + 2 * rest(members).unwrap_or_default()).await;
        if let Some(store) = &self.store
            && self.waits.inquiries.allows(Moment::now(), INQUIRE_EVERY)
            && let Ok(members) = store.members().await
        {
            let behind = members.into_iter().filter(|member| member.behind > 0);
            if let Some(slowest) = behind.max_by_key(|m| (m.behind, m.silent_millis)) {
                tracing::warn!(member = ?slowest.process, "invalidations wait for a slow member");
                *self.waits.blamed.lock() = Some((slowest.process, Moment::now()));
            }
        }
        std::future::pending().await
    }

    pub(crate) fn writer_stats(&self) -> WriterStats {
        let blamed = self.waits.blamed.lock().clone();
        let blamed = blamed.filter(|(_, at)| at.elapsed() < BLAME_LASTS);
        WriterStats {
            invalidations: self.waits.count.load(Relaxed),
            wait_micros: self.waits.micros.load(Relaxed),
            deferred: self.writer.deferred() as u64,
            waited_for: blamed.map(|(member, _)| member),
        }
    }
}
