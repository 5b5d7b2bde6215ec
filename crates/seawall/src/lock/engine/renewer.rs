//! Renews all the locks that one client holds. Waiters renew their own claims, since they need
//! the answer.
//!
//! Two tasks do it. The first runs beside the client's connection, and normally does all the work.
//! That connection is driven by the application's runtime, so both stop while a holder blocks the
//! runtime with synchronous work. The second task, the *standby*, runs on Seawall's own thread. When
//! it sees that the first is late, it opens a connection of its own and renews over that.
//!
//! Moving the client's only connection to that thread would be simpler, but would add two thread
//! switches to every lock and every unlock.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;

use super::dispatcher::Dispatcher;
use super::local_queue::LocalQueues;
use crate::background;
use crate::clock::Moment;
use crate::lock::backend::Backend;
use crate::lock::claim::Claim;
use crate::lock::claim_table::ClaimTable;
use crate::lock::error::Result;
use crate::lock::lease::LeaseTime;
use crate::lock::stats::Counters;

/// Few enough that one request does not stall the backend's other clients.
const CLAIMS_PER_REQUEST: usize = 500;
/// A waiter that is granted the lock by a message is already partway through its renewal period,
/// so the claims are looked at several times in each period.
const ROUNDS_PER_PERIOD: u32 = 4;
const SWEEP_PERIOD: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Renewer {
    pub dispatcher: Weak<Dispatcher>,
    pub claims: Arc<ClaimTable>,
    pub local_queues: Arc<LocalQueues>,
    pub counters: Arc<Counters>,
    /// The client's lease. Single claims may have another.
    pub lease: LeaseTime,
}

impl Renewer {
    pub fn spawn(self, dispatcher: &Dispatcher) {
        let (backend, stop) = (&dispatcher.backend, dispatcher.stop.token());
        let next_round = Arc::new(Mutex::new(Moment::now()));
        if backend.expires_claims() && backend.own_runtime().is_none() {
            let standby = stop
                .clone()
                .run_until_cancelled_owned(self.clone().run_standby(next_round.clone()));
            match background::runtime() {
                Ok(background) => _ = background.spawn(standby),
                Err(error) => {
                    tracing::warn!(%error, "locks will be lost if the runtime is blocked")
                }
            }
        }
        dispatcher
            .runtime
            .spawn(stop.clone().run_until_cancelled_owned(self.run(next_round)));
    }

    /// `next_round` tells the standby when this task should next begin a round.
    async fn run(self, next_round: Arc<Mutex<Moment>>) {
        let claims = &self.claims;
        let (mut requests, mut sweeper) = (claims.renewal_requests(), Sweeper::default());
        while let Some(dispatcher) = self.dispatcher.upgrade() {
            let (began, round) = (Moment::now(), self.round_length());
            *next_round.lock() = began + round;
            let mut due = claims.granted();
            for lost in due.extract_if(.., |claim| !claim.is_valid()) {
                self.record_loss(&lost);
                self.withdraw_if_expired(&dispatcher, &lost);
            }
            let recheck_requested_at = claims.recheck_requested_at();
            due.retain(|claim| {
                renewal_time(claim) <= began + round
                    || Some(claim.renewed_at()) <= recheck_requested_at
            });
            let delay = match self.renew(&*dispatcher.backend, due).await {
                Ok(()) => (began + round).remaining(),
                Err(error) => {
                    tracing::warn!(%error, "locks could not be renewed");
                    round / 3
                }
            };
            sweeper.sweep_if_due(&dispatcher);
            drop(dispatcher);
            _ = timeout(delay, requests.changed()).await;
        }
    }

    async fn run_standby(self, next_round: Arc<Mutex<Moment>>) {
        let mut requests = self.claims.renewal_requests();
        let (mut connection, mut last_needed) = (None, Moment::PAST);
        while let Some(dispatcher) = self.dispatcher.upgrade() {
            let (began, round) = (Moment::now(), self.round_length());
            let is_blocked = began > *next_round.lock() + round;
            let mut claims = self.claims.granted();
            claims.retain(|claim| claim.is_valid());
            let holds_any = !claims.is_empty();
            // Even while the first task runs, its connection may be stuck behind a blocked thread.
            claims.retain(|claim| match is_blocked {
                true => renewal_time(claim) <= began + round,
                false => renewal_time(claim) + round_length(claim.lease()) <= began,
            });
            // Connecting takes a while, so it begins before a renewal is due if it can.
            let is_due = (is_blocked && holds_any) || !claims.is_empty();
            if is_due || dispatcher.backend.needs_open_standby() {
                last_needed = began;
                connection = connection.or_else(|| dispatcher.backend.open_standby());
            } else if began > last_needed + self.lease.length() {
                connection = None;
            }
            drop(dispatcher);
            let mut delay = round;
            if let Some(backend) = &connection
                && let Err(error) = self.renew(&**backend, claims).await
            {
                tracing::debug!(%error, "locks could not be renewed over the standby connection");
                delay = round / 3;
            }
            _ = timeout(delay, requests.changed()).await;
        }
    }

    fn round_length(&self) -> Duration {
        round_length(self.claims.shortest_lease().unwrap_or(self.lease))
    }

    async fn renew(&self, backend: &dyn Backend, mut claims: Vec<Arc<Claim>>) -> Result<()> {
        // The most urgent go first, so that a round which fails halfway does not always fail the same.
        claims.sort_by_cached_key(|claim| claim.deadline());
        let mut outcome = Ok(());
        for claims in claims.chunks(CLAIMS_PER_REQUEST) {
            let sent = Moment::now();
            for (claim, still_holds) in claims.iter().zip(backend.renew(claims).await?) {
                match still_holds {
                    Ok(true) => claim.extend(sent),
                    Ok(false) => {
                        claim.end();
                        self.record_loss(claim);
                    }
                    Err(error) => outcome = Err(error),
                }
            }
        }
        outcome
    }

    fn record_loss(&self, lost: &Claim) {
        if lost.set_guarded(false) {
            self.counters.record_loss(&lost.name);
        }
    }

    /// A guard that is kept after its loss must not block others beyond its lease.
    fn withdraw_if_expired(&self, dispatcher: &Arc<Dispatcher>, lost: &Arc<Claim>) {
        if Moment::now() >= lost.deadline() + lost.lease().margin() {
            dispatcher.withdraw(lost);
            self.local_queues.replace(&lost.name);
        }
    }
}

fn round_length(lease: LeaseTime) -> Duration {
    lease.renewal_period() / ROUNDS_PER_PERIOD
}

/// The time by which the claim should be renewed.
fn renewal_time(claim: &Claim) -> Moment {
    claim.renewed_at() + claim.lease().renewal_period()
}

/// Has the backend delete the claims of dead clients: when this client starts, and then once in
/// each period in which it was used.
#[derive(Default)]
struct Sweeper {
    last_sweep: Option<Moment>,
    claims_made: u64,
}

impl Sweeper {
    fn sweep_if_due(&mut self, dispatcher: &Arc<Dispatcher>) {
        let (now, claims_made) = (Moment::now(), dispatcher.claims.total_made());
        let is_due = |last| now >= last + SWEEP_PERIOD && claims_made > self.claims_made;
        if self.last_sweep.is_none_or(is_due) {
            (self.last_sweep, self.claims_made) = (Some(now), claims_made);
            let dispatcher = dispatcher.clone();
            tokio::spawn(async move {
                if let Err(error) = dispatcher.backend.sweep().await {
                    tracing::debug!(%error, "expired claims could not be swept");
                }
            });
        }
    }
}
