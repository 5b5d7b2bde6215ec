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
const SWEEP_PERIOD: Duration = Duration::from_secs(60);

pub(super) async fn watch(engine: Weak<Engine>, claims: Arc<Claims>) {
    let mut sweeper = Sweeper::default();
    while let Some(engine) = engine.upgrade() {
        let began = Moment::now();
        let period = engine.lease.renewal_period();
        let pause = match renew_all(&engine).await {
            Ok(()) => (began + period).remaining(),
            Err(error) => {
                tracing::warn!(%error, "locks could not be renewed");
                period / 10
            }
        };
        sweeper.sweep_if_due(&engine);
        drop(engine);
        _ = timeout(pause, claims.doubted()).await;
    }
}

async fn renew_all(engine: &Arc<Engine>) -> Result<()> {
    let mut held = engine.claims.all();
    // Waiters renew their own place, since they need the answer.
    held.retain(|claim| claim.grant().is_some());
    for lost in held.extract_if(.., |claim| !claim.is_valid()) {
        report(engine, &lost);
        clear_away(engine, &lost);
    }
    // The most urgent first, so that a round which fails halfway does not always fail the same.
    held.sort_by_cached_key(|claim| claim.deadline());
    for chunk in held.chunks(CHUNK) {
        let leased_until = Moment::now() + engine.lease.validity();
        let renewed = engine.backend.renew(chunk).await?;
        for (claim, renewed) in chunk.iter().zip(renewed) {
            if renewed {
                claim.extend(leased_until);
            } else {
                claim.end();
                report(engine, claim);
            }
        }
    }
    Ok(())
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
