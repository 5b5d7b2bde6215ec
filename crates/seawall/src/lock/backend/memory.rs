//! `memory://`: locks among the tasks of one client, for tests and single-process programs.
//!
//! Claims cannot outlive their only client, so nothing here expires: the engine itself withdraws
//! a claim whose lease has run out.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::queue::{admitted, check_entry};
use super::{Backend, Client, IfBusy, Standing};
use crate::lock::engine::{Claim, first_token};
use crate::lock::error::Result;
use crate::lock::{ClaimInfo, LockInfo, LockMode};

pub(in crate::lock) struct Memory {
    client: Client,
    store: Mutex<Store>,
}

#[derive(Default)]
struct Store {
    queues: HashMap<Arc<str>, Queue>,
    last_grant: u64,
}

type Queue = VecDeque<Place>;

struct Place {
    serial: u64,
    mode: LockMode,
    grant: Option<u64>,
    since: SystemTime,
    revoked: bool,
}

impl Memory {
    pub fn new(client: Client) -> Self {
        let store = Mutex::default();
        Self { client, store }
    }

    /// Changes a lock's queue, and then grants what can be granted.
    fn edit<T>(&self, name: &Arc<str>, change: impl FnOnce(&mut Queue) -> T) -> T {
        let Store { queues, last_grant } = &mut *self.store.lock();
        let queue = queues.entry(name.clone()).or_default();
        let outcome = change(queue);
        let holders = admitted(queue.iter().map(|place| place.mode));
        for place in queue.range_mut(..holders).filter(|p| p.grant.is_none()) {
            place.since = SystemTime::now();
            // From the clock, so that tokens also rise across restarts of the program.
            let now = place.since.duration_since(SystemTime::UNIX_EPOCH);
            *last_grant = (*last_grant + 1).max(now.unwrap_or_default().as_micros() as u64);
            place.grant = Some(*last_grant);
            self.client.claims.granted(place.serial, *last_grant);
        }
        if queue.is_empty() {
            queues.remove(name);
        }
        outcome
    }

    fn describe(&self, name: &str, queue: Option<&Queue>) -> LockInfo {
        let claims = queue.into_iter().flatten().map(|place| ClaimInfo {
            mode: place.mode,
            host: Some(self.client.host.clone()),
            pid: Some(self.client.pid),
            since: Some(place.since),
            token: place.grant.map(first_token),
            is_revoked: place.revoked,
        });
        LockInfo::of(name, claims)
    }
}

fn position(queue: &Queue, claim: &Claim) -> Option<usize> {
    queue.iter().position(|place| place.serial == claim.serial)
}

fn in_force<'a>(queue: &'a mut Queue, claim: &Claim) -> Option<&'a mut Place> {
    let position = position(queue, claim)?;
    queue.get_mut(position).filter(|place| !place.revoked)
}

#[async_trait]
impl Backend for Memory {
    async fn request(&self, claim: &Arc<Claim>, if_busy: IfBusy) -> Result<Standing> {
        self.edit(&claim.name, |queue| -> Result<()> {
            if position(queue, claim).is_none() {
                check_entry(claim.mode(), queue.front().map(|p| p.mode), queue.len())?;
                queue.push_back(Place {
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
            match in_force(queue, claim).map(|place| place.grant) {
                None => return Standing::Revoked,
                Some(Some(grant)) => return Standing::Granted(grant),
                Some(None) if if_busy == IfBusy::Wait => {}
                Some(None) => queue.retain(|place| place.serial != claim.serial),
            }
            let recheck = Duration::MAX;
            Standing::Waiting { recheck }
        }))
    }

    async fn renew(&self, claims: &[Arc<Claim>]) -> Result<Vec<Result<bool>>> {
        let holds = |claim: &Arc<Claim>| self.edit(&claim.name, |q| in_force(q, claim).is_some());
        Ok(claims.iter().map(holds).map(Ok).collect())
    }

    async fn downgrade(&self, claim: &Arc<Claim>) -> Result<bool> {
        Ok(self.edit(&claim.name, |queue| {
            let place = in_force(queue, claim);
            place.map(|place| place.mode = LockMode::Read).is_some()
        }))
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        Ok(self.edit(&claim.name, |queue| {
            let place = position(queue, claim).and_then(|position| queue.remove(position));
            place.is_some_and(|place| !place.revoked)
        }))
    }

    async fn revoke(&self, name: &str) -> Result<usize> {
        Ok(self.edit(&name.into(), |queue| {
            let holders = queue.iter_mut().filter(|place| place.grant.is_some());
            holders.map(|place| place.revoked = true).count()
        }))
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
}
