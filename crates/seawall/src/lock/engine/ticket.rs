use std::sync::Arc;

use super::finish::finish;
use super::retry::{CALLER_PATIENCE, persist};
use super::{Claim, Engine};
use crate::clock::Moment;
use crate::lock::LockMode;
use crate::lock::backend::{IfBusy, Standing};
use crate::lock::error::{LockError, Result};

/// Ownership of a claim. Dropping the ticket withdraws the claim, wherever it stands.
pub(super) struct Ticket {
    pub engine: Arc<Engine>,
    pub claim: Arc<Claim>,
}

impl Ticket {
    /// Gets a granted ticket into `place`, and returns its grant.
    ///
    /// A waiting ticket stays in `place` if this future is dropped, so that another task can go on
    /// from the same position in the queue.
    pub async fn acquire(
        place: &mut Option<Self>,
        engine: &Arc<Engine>,
        name: &Arc<str>,
        mode: LockMode,
        if_busy: IfBusy,
    ) -> Result<Option<u64>> {
        let period = engine.lease.renewal_period();
        loop {
            if let Some(grant) = place.as_ref().and_then(Self::usable_grant) {
                return Ok(Some(grant));
            }
            let _unfinished = engine.unfinished.token();
            let queued = place.take().filter(|ticket| ticket.claim.is_valid());
            let was_queued = queued.is_some();
            let ticket = queued.map_or_else(|| Self::new(engine, name, mode), Ok)?;

            let (ticket, answer) = finish(engine, ticket.request(if_busy)).await;
            let rest = match (answer, if_busy) {
                (Ok(Standing::Granted(grant)), _) if ticket.claim.is_valid() => {
                    *place = Some(ticket);
                    return Ok(Some(grant));
                }
                (Ok(Standing::Granted(_) | Standing::Revoked), IfBusy::Wait) => continue,
                (Ok(Standing::Granted(_) | Standing::Revoked), IfBusy::GiveUp) => {
                    return Err(LockError::Lost);
                }
                (Ok(Standing::Waiting { recheck }), IfBusy::Wait) => recheck.min(period),
                (Ok(Standing::Waiting { .. }), IfBusy::GiveUp) => {
                    engine.claims.remove(&ticket.claim);
                    return Ok(None);
                }
                // A waiter rides out an outage for as long as its place in the queue lasts.
                (Err(error), IfBusy::Wait) if was_queued && error.is_transient() => period / 10,
                (Err(error), _) => return Err(error),
            };
            place.insert(ticket).claim.rest(rest).await;
        }
    }

    /// Releases the claim, and returns whether the backend still had it.
    pub async fn release(&self) -> Result<bool> {
        self.claim.end();
        let mut attempts = 0;
        let release = || {
            attempts += 1;
            self.engine.backend.release(&self.claim)
        };
        let found = persist(CALLER_PATIENCE, release).await?;
        self.engine.claims.remove(&self.claim);
        // An attempt whose reply went missing may have done the work.
        Ok(found || attempts > 1)
    }

    fn new(engine: &Arc<Engine>, name: &Arc<str>, mode: LockMode) -> Result<Self> {
        let leased_until = Moment::now() + engine.lease.validity();
        Ok(Self {
            claim: engine.claims.add(name, mode, leased_until)?,
            engine: engine.clone(),
        })
    }

    /// The grant, if the claim will last until the watchdog has had time to renew it.
    fn usable_grant(&self) -> Option<u64> {
        let lasts = self.claim.time_left() > self.engine.lease.length() / 2;
        self.claim.grant().filter(|_| lasts)
    }

    /// Takes the ticket along, so that it cannot be dropped while its request is under way.
    async fn request(self, if_busy: IfBusy) -> (Self, Result<Standing>) {
        let Self { engine, claim } = &self;
        let request = || async {
            let (sent, was_granted) = (Moment::now(), claim.grant().is_some());
            let standing = engine.backend.request(claim, if_busy).await?;
            match standing {
                Standing::Revoked => claim.end(),
                // The backend has lost the grant.
                Standing::Waiting { .. } if was_granted => claim.end(),
                Standing::Waiting { .. } => claim.extend(sent + engine.lease.validity()),
                Standing::Granted(grant) => {
                    claim.extend(sent + engine.lease.validity());
                    claim.set_grant(grant);
                }
            }
            Ok(standing)
        };
        let answer = persist(CALLER_PATIENCE, request).await;
        (self, answer)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.engine.withdraw(&self.claim);
    }
}
