//! Ownership of one claim, from its first request to its release.

use std::sync::Arc;

use super::dispatcher::Dispatcher;
use crate::clock::Moment;
use crate::lock::backend::{ClaimStatus, IfBusy};
use crate::lock::claim::Claim;
use crate::lock::error::{LockError, Result};
use crate::lock::info::LockMode;
use crate::lock::lease::TimeLimits;
use crate::lock::retry::{CALLER_RETRY_TIME, retry};

/// What a caller asks of a lock.
#[derive(Clone, Copy)]
pub(in crate::lock) struct Request<'a> {
    pub name: &'a Arc<str>,
    pub mode: LockMode,
    pub limits: TimeLimits,
    pub if_busy: IfBusy,
}

/// Withdraws its claim when it is dropped, whether the claim waits or holds the lock.
pub(super) struct ClaimGuard {
    pub dispatcher: Arc<Dispatcher>,
    pub claim: Arc<Claim>,
}

impl ClaimGuard {
    /// Leaves a granted claim in `slot`, and returns its grant. A claim that is in `slot` already
    /// is used if it can be.
    ///
    /// A waiting claim stays in `slot` if this future is dropped, so that another task can go on
    /// from the same position in the queue.
    pub async fn acquire(
        slot: &mut Option<Self>,
        dispatcher: &Arc<Dispatcher>,
        request: Request<'_>,
    ) -> Result<Option<u64>> {
        let Request {
            limits, if_busy, ..
        } = request;
        let renewal_period = limits.lease.renewal_period();
        slot.take_if(|inherited| inherited.claim.limits != limits);
        loop {
            if let Some(grant) = slot.as_ref().and_then(Self::usable_grant) {
                return Ok(Some(grant));
            }
            let _in_flight = dispatcher.track();
            let queued = slot.take().filter(|queued| queued.claim.is_valid());
            let was_queued = queued.is_some();
            if if_busy == IfBusy::GiveUp {
                // Otherwise a guard that this client has just dropped would make the lock look busy.
                let at_most = limits.lease.call_timeout() + CALLER_RETRY_TIME;
                dispatcher.released(request.name, at_most).await;
            }
            let this = queued.map_or_else(|| Self::new(dispatcher, request), Ok)?;

            let (this, status) = dispatcher.run_to_completion(this.send(if_busy)).await;
            let delay = match (status, if_busy) {
                (Ok(ClaimStatus::Granted(grant)), _) if this.claim.is_valid() => {
                    *slot = Some(this);
                    return Ok(Some(grant));
                }
                // The grant came too late to use, or was revoked.
                (Ok(ClaimStatus::Granted(_) | ClaimStatus::Revoked), IfBusy::Wait) => continue,
                (Ok(ClaimStatus::Granted(_) | ClaimStatus::Revoked), IfBusy::GiveUp) => {
                    return Err(LockError::Lost);
                }
                (Ok(ClaimStatus::Waiting { recheck }), IfBusy::Wait) => recheck.min(renewal_period),
                (Ok(ClaimStatus::Waiting { .. }), IfBusy::GiveUp) => {
                    dispatcher.claims.remove(&this.claim);
                    return Ok(None);
                }
                // A waiter keeps trying through an outage for as long as its place in the queue lasts.
                (Err(error), IfBusy::Wait) if was_queued && error.is_transient() => {
                    renewal_period / 10
                }
                (Err(error), _) => return Err(error),
            };
            slot.insert(this).claim.woken(delay).await;
        }
    }

    /// Releases the claim, and returns whether the backend still had it.
    pub async fn release(&self) -> Result<bool> {
        self.claim.end();
        let mut attempts = 0;
        let release = || {
            attempts += 1;
            self.dispatcher.backend.release(&self.claim)
        };
        let was_found = retry(CALLER_RETRY_TIME, release).await?;
        self.dispatcher.claims.remove(&self.claim);
        // An earlier attempt, whose reply went missing, may have removed the claim.
        Ok(was_found || attempts > 1)
    }

    fn new(dispatcher: &Arc<Dispatcher>, request: Request<'_>) -> Result<Self> {
        let Request {
            name, mode, limits, ..
        } = request;
        let can_expire = dispatcher.backend.expires_claims();
        Ok(Self {
            claim: dispatcher.claims.add(name, mode, limits, can_expire)?,
            dispatcher: dispatcher.clone(),
        })
    }

    /// The grant, if the claim will last until the renewer has had time to renew it.
    fn usable_grant(&self) -> Option<u64> {
        let will_last = self.claim.time_left() > self.claim.lease().length() / 2;
        self.claim.grant().filter(|_| will_last)
    }

    /// Takes `self` by value, so that the claim cannot be withdrawn while its request is in flight.
    async fn send(self, if_busy: IfBusy) -> (Self, Result<ClaimStatus>) {
        let Self { dispatcher, claim } = &self;
        let send = || async {
            let (sent, was_granted) = (Moment::now(), claim.grant().is_some());
            let status = dispatcher.backend.request(claim, if_busy).await?;
            match status {
                ClaimStatus::Revoked => claim.end(),
                // The backend has lost the grant.
                ClaimStatus::Waiting { .. } if was_granted => claim.end(),
                ClaimStatus::Waiting { .. } => claim.extend(sent),
                ClaimStatus::Granted(grant) => {
                    claim.extend(sent);
                    claim.set_grant(grant);
                }
            }
            Ok(status)
        };
        let status = retry(CALLER_RETRY_TIME, send).await;
        (self, status)
    }
}

impl Drop for ClaimGuard {
    fn drop(&mut self) {
        self.dispatcher.withdraw(&self.claim);
    }
}
