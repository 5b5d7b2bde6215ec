//! The local queue of a mutex: the tasks of one process wait behind one claim, and pass it on
//! among themselves for a bounded turn.
//!
//! Exclusion between claims is the backend's work. A lane only saves round trips, so it is always
//! safe to break one up and let its tasks form another.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, TryAcquireError};

use super::ticket::Ticket;
use super::{Claim, Engine, Named};
use crate::clock::Moment;
use crate::lock::LockMode;
use crate::lock::backend::IfBusy;
use crate::lock::error::{LockError, Result};

/// The low bits of a token count the guards given out under one grant.
const TURN_BITS: u32 = 10;
const GUARDS_PER_TURN: u64 = 32;
const TURN_LENGTH: Duration = Duration::from_millis(5);
const _: () = assert!(GUARDS_PER_TURN <= 1 << TURN_BITS);

pub(in crate::lock) fn first_token(grant: u64) -> u64 {
    grant << TURN_BITS
}

pub(super) struct Lane {
    /// One permit: the seat at the head of the queue.
    head: Semaphore,
    /// What the last task at the head left for the next. Dropped, and so released, with the lane.
    handed_on: Mutex<Turn>,
}

#[derive(Default)]
struct Turn {
    ticket: Option<Ticket>,
    guards: u64,
    /// The claim that `guards` counts for, and when its first guard was given out.
    began: Option<(u64, Moment)>,
    /// When the backend was last found away. Tasks that already waited then need not each find out.
    outage: Option<(Moment, LockError)>,
}

/// The head of a lane. Dropping it lets the next task in.
pub(super) struct Seat {
    lane: Arc<Named<Lane>>,
    turn: Turn,
}

impl Default for Lane {
    fn default() -> Self {
        Self {
            head: Semaphore::new(1),
            handed_on: Mutex::default(),
        }
    }
}

impl Lane {
    /// Sends the tasks that wait for `name` to a new lane, past a holder that has lost its claim.
    pub fn break_up(engine: &Engine, name: &str) {
        if let Some(lane) = engine.lanes.detach(name) {
            lane.head.close();
        }
    }
}

impl Turn {
    fn is_over(&self) -> bool {
        self.began.is_some_and(|(_, began)| {
            self.guards >= GUARDS_PER_TURN || Moment::now() >= began + TURN_LENGTH
        })
    }

    fn next_token(&mut self, claim: &Claim, grant: u64) -> u64 {
        if self.began.is_none_or(|(serial, _)| serial != claim.serial) {
            (self.guards, self.began) = (0, Some((claim.serial, Moment::now())));
        }
        self.guards += 1;
        first_token(grant) | (self.guards - 1)
    }
}

impl Seat {
    /// Waits for the head of the lane and then for the lock, and returns the guard's token.
    pub async fn acquire(
        engine: &Arc<Engine>,
        name: &Arc<str>,
        if_busy: IfBusy,
    ) -> Result<Option<(Self, Arc<Claim>, u64)>> {
        let arrived = Moment::now();
        let Some(mut seat) = Self::take(engine, name, if_busy).await else {
            return Ok(None);
        };
        if let Some((_, error)) = seat.turn.outage.as_ref().filter(|(at, _)| *at > arrived) {
            return Err(error.clone());
        }
        let place = &mut seat.turn.ticket;
        let grant = Ticket::acquire(place, engine, name, LockMode::Mutex, if_busy).await;
        if let Err(error @ LockError::Unavailable(_)) = &grant {
            let outage = Some((Moment::now(), error.clone()));
            seat.turn = Turn {
                outage,
                ..Turn::default()
            };
        }
        let (Some(grant), Some(ticket)) = (grant?, &seat.turn.ticket) else {
            return Ok(None);
        };
        let claim = ticket.claim.clone();
        let token = seat.turn.next_token(&claim, grant);
        Ok(Some((seat, claim, token)))
    }

    /// Leaves the seat, and returns the ticket unless another task takes it over.
    pub fn leave(mut self) -> Option<Ticket> {
        let alone = Arc::strong_count(&self.lane) == 1;
        if alone || self.turn.is_over() {
            return std::mem::take(&mut self.turn).ticket;
        }
        None
    }

    async fn take(engine: &Engine, name: &Arc<str>, if_busy: IfBusy) -> Option<Self> {
        loop {
            let lane = engine.lanes.join(name);
            let head = match (lane.head.try_acquire(), if_busy) {
                (Err(TryAcquireError::NoPermits), IfBusy::GiveUp) => return None,
                (Err(TryAcquireError::NoPermits), IfBusy::Wait) => lane.head.acquire().await.ok(),
                (free_or_broken_up, _) => free_or_broken_up.ok(),
            };
            if head.map(|permit| permit.forget()).is_some() {
                let turn = std::mem::take(&mut *lane.handed_on.lock());
                return Some(Self { lane, turn });
            }
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let turn = std::mem::take(&mut self.turn);
        if !turn.is_over() {
            *self.lane.handed_on.lock() = turn;
        }
        self.lane.head.add_permits(1);
    }
}
