//! The tasks of one process that want the same mutex wait in a local queue, behind one claim.
//!
//! Once that claim is granted, they pass it from task to task without a round trip. This is the
//! process's *turn*. It is short, and then the claim is released so that other processes get theirs.
//!
//! Exclusion between claims is the backend's work. A local queue only saves round trips, so it is
//! always safe to replace one with a new one.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, TryAcquireError};

use super::claim_guard::{ClaimGuard, Request};
use super::dispatcher::Dispatcher;
use crate::clock::Moment;
use crate::lock::backend::IfBusy;
use crate::lock::by_name::{ByName, Named};
use crate::lock::claim::Claim;
use crate::lock::error::{LockError, Result};
use crate::lock::token::{GUARDS_PER_GRANT, first_token};

const GUARDS_PER_TURN: u64 = 32;
const TURN_LENGTH: Duration = Duration::from_millis(5);
const _: () = assert!(GUARDS_PER_TURN <= GUARDS_PER_GRANT);

/// A local queue for each mutex that this client holds or waits for.
#[derive(Default)]
pub(super) struct LocalQueues(ByName<LocalQueue>);

struct LocalQueue {
    /// Has one permit, which the task at the head of the queue holds.
    head: Semaphore,
    /// What the last task at the head left for the next. If no task is left, the queue is dropped,
    /// and that releases the claim.
    handed_on: Mutex<Turn>,
}

#[derive(Default)]
struct Turn {
    claim: Option<ClaimGuard>,
    guards_given: u64,
    /// The serial of the claim that `guards_given` counts for, and when its first guard was given out.
    began: Option<(u64, Moment)>,
    /// When the backend was last found unavailable. Tasks that were already waiting then get the
    /// same error, instead of each waiting for its own timeout in turn.
    outage: Option<(Moment, LockError)>,
}

/// The first place in a local queue. Dropping it lets the next task move up.
pub(super) struct QueueHead {
    queue: Arc<Named<LocalQueue>>,
    turn: Turn,
}

impl LocalQueues {
    /// Waits for the head of the local queue and then for the lock, and returns the guard's token too.
    pub async fn acquire(
        &self,
        dispatcher: &Arc<Dispatcher>,
        request: Request<'_>,
    ) -> Result<Option<(QueueHead, Arc<Claim>, u64)>> {
        let arrived = Moment::now();
        let Some(mut head) = self.wait_for_head(request.name, request.if_busy).await else {
            return Ok(None);
        };
        if let Some((_, error)) = head.turn.outage.as_ref().filter(|(at, _)| *at > arrived) {
            return Err(error.clone());
        }
        let grant = ClaimGuard::acquire(&mut head.turn.claim, dispatcher, request).await;
        if let Err(error @ LockError::Unavailable(_)) = &grant {
            head.turn = Turn {
                outage: Some((Moment::now(), error.clone())),
                ..Turn::default()
            };
        }
        let (Some(grant), Some(granted)) = (grant?, &head.turn.claim) else {
            return Ok(None);
        };
        let claim = granted.claim.clone();
        let token = head.turn.next_token(&claim, grant);
        Ok(Some((head, claim, token)))
    }

    /// Moves the tasks that wait for `name` to a new queue, past a head that has lost its claim.
    pub fn replace(&self, name: &str) {
        if let Some(queue) = self.0.detach(name) {
            queue.head.close();
        }
    }

    async fn wait_for_head(&self, name: &Arc<str>, if_busy: IfBusy) -> Option<QueueHead> {
        loop {
            let queue = self.0.get_or_create(name);
            let permit = match (queue.head.try_acquire(), if_busy) {
                (Err(TryAcquireError::NoPermits), IfBusy::GiveUp) => return None,
                (Err(TryAcquireError::NoPermits), IfBusy::Wait) => queue.head.acquire().await.ok(),
                (free_or_replaced, _) => free_or_replaced.ok(),
            };
            if permit.map(|permit| permit.forget()).is_some() {
                let turn = std::mem::take(&mut *queue.handed_on.lock());
                return Some(QueueHead { queue, turn });
            }
        }
    }
}

impl Default for LocalQueue {
    fn default() -> Self {
        Self {
            head: Semaphore::new(1),
            handed_on: Mutex::default(),
        }
    }
}

impl Turn {
    fn is_over(&self) -> bool {
        self.began.is_some_and(|(_, began)| {
            self.guards_given >= GUARDS_PER_TURN || Moment::now() >= began + TURN_LENGTH
        })
    }

    fn next_token(&mut self, claim: &Claim, grant: u64) -> u64 {
        if self.began.is_none_or(|(serial, _)| serial != claim.serial) {
            (self.guards_given, self.began) = (0, Some((claim.serial, Moment::now())));
        }
        self.guards_given += 1;
        first_token(grant) + self.guards_given - 1
    }
}

impl QueueHead {
    /// Leaves the queue. Returns the claim for the caller to release, unless the next task takes it over.
    pub fn leave(mut self) -> Option<ClaimGuard> {
        let is_alone = Arc::strong_count(&self.queue) == 1;
        if is_alone || self.turn.is_over() {
            return std::mem::take(&mut self.turn).claim;
        }
        None
    }
}

impl Drop for QueueHead {
    fn drop(&mut self) {
        let turn = std::mem::take(&mut self.turn);
        if !turn.is_over() {
            *self.queue.handed_on.lock() = turn;
        }
        self.queue.head.add_permits(1);
    }
}
