//! What a guard owns: a granted claim and a fencing token.

use std::sync::Arc;
use std::time::Duration;

use super::claim_guard::{ClaimGuard, Request};
use super::dispatcher::Dispatcher;
use super::local_queue::{LocalQueues, QueueHead};
use super::timers::HoldTimer;
use crate::lock::claim::Claim;
use crate::lock::error::{LockError, Result};
use crate::lock::info::LockMode;
use crate::lock::retry::{CALLER_RETRY_TIME, retry};
use crate::lock::stats::Counters;
use crate::lock::token::first_token;

/// One time that a lock is held. The guards of an owner that re-enters the lock share it.
pub(in crate::lock) struct Hold {
    // This is the first field, so that it is dropped before the claim is released or passed on.
    timer: HoldTimer,
    pub token: u64,
    ownership: Ownership,
}

enum Ownership {
    Sole(ClaimGuard),
    /// The claim belongs to a mutex's local queue, and may pass to its next task.
    LocalQueue(QueueHead),
}

impl Hold {
    pub(super) async fn acquire(
        dispatcher: &Arc<Dispatcher>,
        local_queues: &LocalQueues,
        counters: &Arc<Counters>,
        request: Request<'_>,
    ) -> Result<Option<Self>> {
        let granted = if request.mode == LockMode::Mutex {
            let granted = local_queues.acquire(dispatcher, request).await?;
            granted.map(|(head, claim, token)| (claim, token, Ownership::LocalQueue(head)))
        } else {
            let mut slot = None;
            let grant = ClaimGuard::acquire(&mut slot, dispatcher, request).await?;
            let granted = grant.map(first_token).zip(slot);
            granted.map(|(token, own)| (own.claim.clone(), token, Ownership::Sole(own)))
        };
        Ok(granted.map(|(claim, token, ownership)| {
            claim.restart_max_hold();
            Self {
                timer: HoldTimer::start(counters, claim),
                token,
                ownership,
            }
        }))
    }

    pub fn claim(&self) -> &Arc<Claim> {
        &self.timer.claim
    }

    pub async fn release(self) -> Result<()> {
        let (was_valid, counters) = (self.claim().is_valid(), self.timer.counters.clone());
        drop(self.timer);
        let to_release = match self.ownership {
            Ownership::Sole(own) => Some(own),
            Ownership::LocalQueue(head) => head.leave(),
        };
        let was_found = match to_release {
            Some(own) => {
                let was_found = own.release().await;
                if was_valid && matches!(was_found, Ok(false)) {
                    counters.record_loss(&own.claim.name);
                }
                was_found
            }
            None => Ok(true),
        };
        if was_valid && was_found? {
            Ok(())
        } else {
            Err(LockError::Lost)
        }
    }

    /// Turns a write claim into a read claim in place. Other modes stay as they are.
    pub async fn downgrade(&self) -> Result<()> {
        match self.begin_downgrade(CALLER_RETRY_TIME) {
            Some((dispatcher, downgrade)) => dispatcher.run_to_completion(downgrade).await,
            None => Ok(()),
        }
    }

    pub fn downgrade_in_background(&self) {
        if let Some((dispatcher, downgrade)) = self.begin_downgrade(self.claim().lease().length()) {
            dispatcher.spawn_release(&self.claim().name, downgrade);
        }
    }

    /// If the request fails, the backend goes on excluding readers, which is safe.
    fn begin_downgrade(
        &self,
        retry_time: Duration,
    ) -> Option<(&Dispatcher, impl Future<Output = Result<()>> + use<>)> {
        let (Ownership::Sole(own), LockMode::Write) = (&self.ownership, self.claim().mode()) else {
            return None;
        };
        self.claim().set_mode(LockMode::Read);
        let (dispatcher, claim) = (own.dispatcher.clone(), self.claim().clone());
        let downgrade = async move {
            if !retry(retry_time, || dispatcher.backend.downgrade(&claim)).await? {
                claim.end();
            }
            Ok(())
        };
        Some((&own.dispatcher, downgrade))
    }
}
