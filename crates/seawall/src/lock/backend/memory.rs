//! `memory://`: locks among the tasks of one client, for tests and single-process programs.
//!
//! Claims cannot outlive their only client, so they never expire. A holder therefore keeps its lock
//! however long it blocks the runtime, and however far a test moves tokio's paused clock.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::queue::{check_can_join, count_holders};
use super::{Backend, ClaimStatus, Client, IfBusy, PeriodState};
use crate::clock::Moment;
use crate::lock::claim::Claim;
use crate::lock::error::Result;
use crate::lock::info::{ClaimInfo, LockInfo, LockMode};
use crate::lock::token::first_token;

pub(in crate::lock) struct Memory {
    client: Client,
    store: Mutex<Store>,
    /// Periods go by tokio's clock or Seawall's from this time on, since a test can move either ahead.
    started: (SystemTime, Instant, Moment),
}

#[derive(Default)]
struct Store {
    queues: HashMap<Arc<str>, Queue>,
    last_grant: u64,
    period_ends: HashMap<String, u64>,
}

type Queue = VecDeque<StoredClaim>;

struct StoredClaim {
    serial: u64,
    mode: LockMode,
    grant: Option<u64>,
    since: SystemTime,
    revoked: bool,
}

impl Memory {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            store: Mutex::default(),
            started: (SystemTime::now(), Instant::now(), Moment::now()),
        }
    }

    fn now_ms(&self) -> u64 {
        let (time, instant, moment) = self.started;
        let now = time + instant.elapsed().max(moment.elapsed());
        now.duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default()
            .as_millis() as u64
    }

    /// Changes a lock's queue, and then grants what can be granted.
    fn edit<T>(&self, name: &Arc<str>, change: impl FnOnce(&mut Queue) -> T) -> T {
        let Store {
            queues, last_grant, ..
        } = &mut *self.store.lock();
        let queue = queues.entry(name.clone()).or_default();
        let outcome = change(queue);
        let holders = count_holders(queue.iter().map(|stored| stored.mode));
        for stored in queue.range_mut(..holders).filter(|p| p.grant.is_none()) {
            stored.since = SystemTime::now();
            // The grant comes from the clock, so that tokens also rise across restarts of the program.
            let now = stored.since.duration_since(SystemTime::UNIX_EPOCH);
            *last_grant = (*last_grant + 1).max(now.unwrap_or_default().as_micros() as u64);
            stored.grant = Some(*last_grant);
            self.client.claims.grant(stored.serial, *last_grant);
        }
        if queue.is_empty() {
            queues.remove(name);
        }
        outcome
    }

    fn describe(&self, name: &str, queue: Option<&Queue>) -> LockInfo {
        let claims = queue.into_iter().flatten().map(|stored| ClaimInfo {
            mode: stored.mode,
            host: Some(self.client.host.clone()),
            pid: Some(self.client.pid),
            since: Some(stored.since),
            token: stored.grant.map(first_token),
            is_revoked: stored.revoked,
        });
        LockInfo::from_queue(name, claims)
    }
}

fn position(queue: &Queue, claim: &Claim) -> Option<usize> {
    queue
        .iter()
        .position(|stored| stored.serial == claim.serial)
}

fn find_active<'a>(queue: &'a mut Queue, claim: &Claim) -> Option<&'a mut StoredClaim> {
    let position = position(queue, claim)?;
    queue.get_mut(position).filter(|stored| !stored.revoked)
}

#[async_trait]
impl Backend for Memory {
    fn expires_claims(&self) -> bool {
        false
    }

    async fn request(&self, claim: &Arc<Claim>, if_busy: IfBusy) -> Result<ClaimStatus> {
        self.edit(&claim.name, |queue| -> Result<()> {
            if position(queue, claim).is_none() {
                check_can_join(claim.mode(), queue.front().map(|p| p.mode), queue.len())?;
                queue.push_back(StoredClaim {
                    serial: claim.serial,
                    mode: claim.mode(),
                    grant: None,
                    since: SystemTime::now(),
                    revoked: false,
                });
            }
            Ok(())
        })?;
        Ok(self.edit(&claim.name, |queue| {
            match find_active(queue, claim).map(|stored| stored.grant) {
                None => return ClaimStatus::Revoked,
                Some(Some(grant)) => return ClaimStatus::Granted(grant),
                Some(None) if if_busy == IfBusy::Wait => {}
                Some(None) => queue.retain(|stored| stored.serial != claim.serial),
            }
            let recheck = Duration::MAX;
            ClaimStatus::Waiting { recheck }
        }))
    }

    async fn renew(&self, claims: &[Arc<Claim>]) -> Result<Vec<Result<bool>>> {
        let holds =
            |claim: &Arc<Claim>| self.edit(&claim.name, |q| find_active(q, claim).is_some());
        Ok(claims.iter().map(holds).map(Ok).collect())
    }

    async fn downgrade(&self, claim: &Arc<Claim>) -> Result<bool> {
        Ok(self.edit(&claim.name, |queue| {
            let stored = find_active(queue, claim);
            stored.map(|stored| stored.mode = LockMode::Read).is_some()
        }))
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        Ok(self.edit(&claim.name, |queue| {
            let stored = position(queue, claim).and_then(|position| queue.remove(position));
            stored.is_some_and(|stored| !stored.revoked)
        }))
    }

    async fn revoke(&self, name: &str) -> Result<usize> {
        let revoked = self.edit(&name.into(), |queue| {
            let holders = queue.iter_mut().filter(|stored| stored.grant.is_some());
            holders.map(|stored| stored.revoked = true).count()
        });
        self.client.claims.recheck_all();
        Ok(revoked)
    }

    async fn inspect(&self, name: &str) -> Result<LockInfo> {
        Ok(self.describe(name, self.store.lock().queues.get(name)))
    }

    async fn list(&self) -> Result<Vec<LockInfo>> {
        let store = self.store.lock();
        let locks = store.queues.iter();
        Ok(locks
            .map(|(name, q)| self.describe(name, Some(q)))
            .collect())
    }

    async fn read_period(&self, name: &str) -> Result<PeriodState> {
        Ok(PeriodState {
            now_ms: self.now_ms(),
            used_until_ms: self
                .store
                .lock()
                .period_ends
                .get(name)
                .copied()
                .unwrap_or(0),
        })
    }

    async fn use_period(&self, name: &str, end_ms: u64) -> Result<()> {
        let period_ends = &mut self.store.lock().period_ends;
        let recorded = period_ends.entry(name.into()).or_default();
        *recorded = end_ms.max(*recorded);
        Ok(())
    }

    async fn sweep(&self) -> Result<()> {
        let now_ms = self.now_ms();
        self.store.lock().period_ends.retain(|_, end| *end > now_ms);
        Ok(())
    }
}
