//! A writer's wait for the members, and who is to blame when it is long.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::Coherence;
use super::follower::sync_pause;
use crate::clock::Moment;
use crate::rate_limiter::RateLimiter;
use crate::store::{Appended, MEMBERSHIP_TIME};

const SLOW: Duration = Duration::from_millis(250);
const SLOW_MEMBER_CHECK_INTERVAL: Duration = Duration::from_secs(5);
const SLOWEST_MEMBER_KEPT: Duration = Duration::from_secs(60);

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
    slow_member_checks: RateLimiter,
    slowest_member: Mutex<Option<(String, Moment)>>,
}

impl Waits {
    pub fn new() -> Self {
        Self {
            count: AtomicU64::new(0),
            micros: AtomicU64::new(0),
            slow_member_checks: RateLimiter::new(Duration::ZERO),
            slowest_member: Mutex::new(None),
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
        let old_members_expire = Moment::now() + MEMBERSHIP_TIME.saturating_sub(appended.epoch_age);

        if !appended.members_last.is_zero() {
            let all = self.inbox.acknowledged(appended.stamp);
            tokio::select! {
                biased;
                // A member that syncs later than the append finds the change in the reply.
                _ = timeout(appended.members_last.min(MEMBERSHIP_TIME), all) => {}
                () = self.find_slowest_member(appended.members) => {}
            }
        }
        if appended.epoch_age < MEMBERSHIP_TIME {
            sleep(old_members_expire.remaining()).await;
        }
    }

    /// Never resolves.
    async fn find_slowest_member(&self, members: u32) {
        // A member that rests takes one sync to fetch a change, and the next to acknowledge it.
        sleep(SLOW + 2 * sync_pause(members).unwrap_or_default()).await;
        if let Some(store) = &self.store
            && self
                .waits
                .slow_member_checks
                .allows(Moment::now(), SLOW_MEMBER_CHECK_INTERVAL)
            && let Ok(members) = store.members().await
        {
            let behind = members.into_iter().filter(|member| member.behind > 0);
            if let Some(slowest) = behind.max_by_key(|m| (m.behind, m.silent_millis)) {
                tracing::warn!(member = ?slowest.process, "invalidations wait for a slow member");
                *self.waits.slowest_member.lock() = Some((slowest.process, Moment::now()));
            }
        }
        std::future::pending().await
    }

    pub(crate) fn writer_stats(&self) -> WriterStats {
        let slowest_member = self.waits.slowest_member.lock().clone();
        let slowest_member = slowest_member.filter(|(_, at)| at.elapsed() < SLOWEST_MEMBER_KEPT);
        WriterStats {
            invalidations: self.waits.count.load(Relaxed),
            wait_micros: self.waits.micros.load(Relaxed),
            deferred: self.writer.deferred() as u64,
            waited_for: slowest_member.map(|(member, _)| member),
        }
    }
}
