//! One task for each client, which renews everything that the client holds.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::timeout;

use super::lane::Lane;
use super::{Claim, Claims, Engine};
use crate::clock::Moment;
use crate::lock::error::Result;

/// Claims renewed by one request: few enough not to stall the backend's other clients.
const CHUNK: usize = 500;
/// A claim that was granted by message may be due soon after the watchdog first sees it.
const ROUNDS_PER_PERIOD: u32 = 4;
const SWEEP_PERIOD: Duration = Duration::from_secs(60);

pub(super) async fn watch(engine: Weak<Engine>, claims: Arc<Claims>) {
    let (mut sweeper, mut is_doubted) = (Sweeper::default(), false);
    while let Some(engine) = engine.upgrade() {
        let began = Moment::now();
        let period = engine.lease.renewal_period();
        let round = period / ROUNDS_PER_PERIOD;
        // Those whose last renewal would be a period old by the next round.
        let due = match is_doubted {
            true => Moment::NEVER,
            false => began + round + engine.lease.validity() - period,
        };
        let pause = match renew(&engine, due).await {
            Ok(()) => {
                is_doubted = false;
                (began + round).remaining()
            }
            Err(error) => {
                tracing::warn!(%error, "locks could not be renewed");
                period / 10
            }
        };
        sweeper.sweep_if_due(&engine);
        drop(engine);
        is_doubted |= timeout(pause, claims.doubted()).await.is_ok();
    }
}

/// Renews the granted claims whose lease ends by `due`.
async fn renew(engine: &Arc<Engine>, due: Moment) -> Result<()> {
    let mut held = engine.claims.all();
    // Waiters renew their own place, since they need the answer.
    held.retain(|claim| claim.grant().is_some());
    for lost in held.extract_if(.., |claim| !claim.is_valid()) {
        report(engine, &lost);
        clear_away(engine, &lost);
    }
    held.retain(|claim| claim.leased_until() <= due);
    // The most urgent first, so that a round which fails halfway does not always fail the same.
    held.sort_by_cached_key(|claim| claim.deadline());
    let mut outcome = Ok(());
    for chunk in held.chunks(CHUNK) {
        let leased_until = Moment::now() + engine.lease.validity();
        let renewed = engine.backend.renew(chunk).await?;
        for (claim, renewed) in chunk.iter().zip(renewed) {
            match renewed {
                Ok(true) => claim.extend(leased_until),
                Ok(false) => {
                    claim.end();
                    report(engine, claim);
                }
                Err(error) => outcome = Err(error),
            }
        }
    }
    outcome
}

fn report(engine: &Engine, lost: &Claim) {
    if lost.set_guarded(false) {
        engine.counters.note_loss(&lost.name);
    }
}

/// A guard that is kept after its loss must not block others beyond its lease.
fn clear_away(engine: &Arc<Engine>, lost: &Arc<Claim>) {
    if Moment::now() >= lost.deadline() + engine.lease.margin() {
        engine.withdraw(lost);
        Lane::break_up(engine, &lost.name);
    }
}

/// Has the backend forget the claims of dead clients, now and then, while this client is in use.
#[derive(Default)]
struct Sweeper {
    last: Option<Moment>,
    claims_made: u64,
}

impl Sweeper {
    fn sweep_if_due(&mut self, engine: &Arc<Engine>) {
        let (now, claims_made) = (Moment::now(), engine.claims.made());
        let due = |last| now >= last + SWEEP_PERIOD && claims_made > self.claims_made;
        if self.last.is_none_or(due) {
            (self.last, self.claims_made) = (Some(now), claims_made);
            let engine = engine.clone();
            tokio::spawn(async move {
                if let Err(error) = engine.backend.sweep().await {
                    tracing::debug!(%error, "expired claims could not be swept");
                }
            });
        }
    }
}
