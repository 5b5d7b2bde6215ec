//! A writer's wait for the members, and which of them is the cause when it is long.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::Coherence;
use crate::clock::Moment;
use crate::rate_limiter::RateLimiter;
use crate::store::{Appended, Durability, LogPosition, MEMBERSHIP_TIME, hint_pause};

const SLOW: Duration = Duration::from_millis(250);
const SLOW_MEMBER_CHECK_INTERVAL: Duration = Duration::from_secs(5);
const SLOWEST_MEMBER_KEPT: Duration = Duration::from_secs(60);
/// How long a writer waits for a missing replica or witness to come back.
const DURABILITY_PATIENCE: Duration = Duration::from_secs(2);
const DURABILITY_POLL: Duration = Duration::from_millis(10);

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
    /// Waits for all that an `Ok` needs after the append. It may be given only for `Safe`.
    pub(super) async fn await_completion(&self, appended: Appended) -> Durability {
        self.await_members(appended).await;
        let Some(store) = self.store.as_ref().filter(|_| !appended.is_replicated) else {
            return Durability::Safe;
        };
        let deadline = Moment::now() + DURABILITY_PATIENCE;
        loop {
            let is_last_try = Moment::now() >= deadline;
            let can_replay = self.can_replay(appended.stamp);
            let durability = match store.durability(&appended).await {
                Ok(Durability::Safe) if !can_replay => Durability::AtRisk,
                outcome => outcome.unwrap_or(Durability::Lost),
            };
            if durability != Durability::AtRisk || is_last_try {
                return durability;
            }
            sleep(DURABILITY_POLL).await;
        }
    }

    /// The log counts a member's own change as acknowledged at once. But as a witness, the member
    /// can replay the change only after its log reader has received it too.
    fn can_replay(&self, change: LogPosition) -> bool {
        let is_witness = self.is_member.load(SeqCst) && !self.is_closed();
        let applied = self.view.read().stamp;
        !is_witness || !applied.is_before(change)
    }

    async fn await_members(&self, appended: Appended) {
        // Members from before a new epoch or a carry-over are not listed, and may still have trust.
        let unlisted_trust = MEMBERSHIP_TIME.saturating_sub(appended.member_list_age);
        let unlisted_expire = Moment::now() + unlisted_trust;

        if !appended.members_last.is_zero() {
            let all = self.inbox.acknowledged(appended.stamp);
            tokio::select! {
                biased;
                // A member that syncs later than the append finds the change in the reply.
                _ = timeout(appended.members_last.min(MEMBERSHIP_TIME), all) => {}
                () = self.find_slowest_member(appended.members) => {}
            }
        }
        if !unlisted_trust.is_zero() {
            sleep(unlisted_expire.remaining()).await;
        }
    }

    /// Names the member that is furthest behind, if the wait goes on for long. It never resolves.
    async fn find_slowest_member(&self, members: u32) {
        sleep(SLOW + hint_pause(members)).await;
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
