use std::sync::Arc;

use tracing::Instrument;

use super::finish::finish;
use super::lane::{Seat, first_token};
use super::retry::{CALLER_PATIENCE, persist};
use super::spell::{Stay, Wait};
use super::ticket::Ticket;
use super::{Claim, Engine};
use crate::lock::LockMode;
use crate::lock::backend::IfBusy;
use crate::lock::error::{LockError, Result};

/// One stay in a lock, with its token. The guards of an owner that re-enters share it.
pub(in crate::lock) struct Hold {
    // First, so that it ends before the claim is released or passed on.
    stay: Stay,
    pub token: u64,
    tenure: Tenure,
}

enum Tenure {
    Own(Ticket),
    /// The claim belongs to the lane, and may go on to the next task.
    Lane(Seat),
}

impl Hold {
    pub async fn acquire(
        engine: &Arc<Engine>,
        name: &Arc<str>,
        mode: LockMode,
        if_busy: IfBusy,
    ) -> Result<Option<Self>> {
        let _wait = Wait::begin(&engine.counters);
        let span = tracing::info_span!("lock_wait", lock = ?name, %mode);
        Self::wait_for(engine, name, mode, if_busy)
            .instrument(span)
            .await
    }

    pub fn claim(&self) -> &Arc<Claim> {
        &self.stay.claim
    }

    async fn wait_for(
        engine: &Arc<Engine>,
        name: &Arc<str>,
        mode: LockMode,
        if_busy: IfBusy,
    ) -> Result<Option<Self>> {
        let granted = if mode == LockMode::Mutex {
            let seated = Seat::acquire(engine, name, if_busy).await?;
            seated.map(|(seat, claim, token)| (claim, token, Tenure::Lane(seat)))
        } else {
            let mut place = None;
            let grant = Ticket::acquire(&mut place, engine, name, mode, if_busy).await?;
            let granted = grant.map(first_token).zip(place);
            granted.map(|(token, ticket)| (ticket.claim.clone(), token, Tenure::Own(ticket)))
        };
        Ok(granted.map(|(claim, token, tenure)| {
            if let Some(longest) = engine.max_hold {
                claim.allow_for(longest);
            }
            Self {
                stay: Stay::begin(&engine.counters, claim),
                token,
                tenure,
            }
        }))
    }

    pub async fn release(self) -> Result<()> {
        let was_valid = self.claim().is_valid();
        drop(self.stay);
        let ticket = match self.tenure {
            Tenure::Own(ticket) => Some(ticket),
            Tenure::Lane(seat) => seat.leave(),
        };
        let found = match ticket {
            Some(ticket) => {
                let found = ticket.release().await;
                if was_valid && matches!(found, Ok(false)) {
                    ticket.engine.counters.note_loss(&ticket.claim.name);
                }
                found
            }
            None => Ok(true),
        };
        if was_valid && found? {
            Ok(())
        } else {
            Err(LockError::Lost)
        }
    }

    /// Turns a write claim into a read claim in place. Other modes stay as they are.
    pub async fn downgrade(&self) -> Result<()> {
        match self.begin_downgrade(true) {
            Some((engine, downgrade)) => finish(engine, downgrade).await,
            None => Ok(()),
        }
    }

    pub fn downgrade_in_background(&self) {
        if let Some((engine, downgrade)) = self.begin_downgrade(false) {
            engine.spawn(downgrade);
        }
    }

    /// If the request fails, the backend goes on excluding readers, which is safe.
    fn begin_downgrade(
        &self,
        is_awaited: bool,
    ) -> Option<(&Engine, impl Future<Output = Result<()>> + use<>)> {
        let (Tenure::Own(ticket), LockMode::Write) = (&self.tenure, self.claim().mode()) else {
            return None;
        };
        self.claim().set_mode(LockMode::Read);
        let (engine, claim) = (ticket.engine.clone(), self.claim().clone());
        let downgrade = async move {
            let patience = if is_awaited {
                CALLER_PATIENCE
            } else {
                engine.lease.length()
            };
            if !persist(patience, || engine.backend.downgrade(&claim)).await? {
                claim.end();
            }
            Ok(())
        };
        Some((&ticket.engine, downgrade))
    }
}
