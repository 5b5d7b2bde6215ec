//! What every kind of lock and every backend share: claims, their leases, and the local queue.

mod by_name;
mod claim;
mod claims;
mod finish;
mod hold;
mod lane;
mod lease;
mod retry;
mod spell;
mod ticket;
mod watchdog;

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub(super) use self::by_name::{ByName, Named};
pub(super) use self::claim::Claim;
pub(super) use self::claims::Claims;
pub(super) use self::hold::Hold;
use self::lane::Lane;
pub(super) use self::lane::first_token;
pub(super) use self::lease::Lease;
pub(super) use self::retry::persist;
use super::backend::{Backend, Client};
use super::stats::Counters;

pub(super) struct Engine {
    pub backend: Box<dyn Backend>,
    pub counters: Arc<Counters>,
    claims: Arc<Claims>,
    lanes: ByName<Lane>,
    lease: Lease,
    max_hold: Option<Duration>,
    /// Guards may be dropped on any thread, so releases cannot rely on a current runtime.
    runtime: Handle,
    /// Releases and acquires under way, which a shutdown waits for.
    unfinished: TaskTracker,
    stop_watchdog: DropGuard,
}

impl Engine {
    pub fn start(
        backend: Box<dyn Backend>,
        client: &Client,
        max_hold: Option<Duration>,
    ) -> Arc<Self> {
        let (claims, lease) = (
            client.claims.clone(),
            backend.lease().unwrap_or(client.lease),
        );
        let stopped = CancellationToken::new();
        let engine = Arc::new(Self {
            backend,
            counters: Arc::default(),
            claims: claims.clone(),
            lanes: ByName::default(),
            lease,
            max_hold,
            runtime: Handle::current(),
            unfinished: TaskTracker::new(),
            stop_watchdog: stopped.clone().drop_guard(),
        });
        let watch = watchdog::watch(Arc::downgrade(&engine), claims);
        tokio::spawn(stopped.run_until_cancelled_owned(watch));
        engine
    }

    pub async fn shutdown(self: &Arc<Self>) {
        self.stop_watchdog.token().cancel();
        for claim in self.claims.close() {
            claim.set_guarded(false);
            claim.end();
            Lane::break_up(self, &claim.name);
            // Waiters wake up and withdraw their own claims, after their request under way.
            if claim.grant().is_some() {
                self.withdraw(&claim);
            }
        }
        self.unfinished.close();
        // Past one lease the backend has dropped the claims by itself.
        _ = tokio::time::timeout(self.lease.length(), self.unfinished.wait()).await;
    }

    /// Releases a claim in the background, unless that has been done.
    fn withdraw(self: &Arc<Self>, claim: &Arc<Claim>) {
        if !self.claims.remove(claim) {
            return;
        }
        claim.end();
        let (engine, claim) = (self.clone(), claim.clone());
        self.spawn(async move {
            let release = || engine.backend.release(&claim);
            if let Err(error) = persist(engine.lease.length(), release).await {
                tracing::warn!(lock = ?claim.name, %error, "a claim is left to expire");
            }
        });
    }

    fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        self.unfinished.spawn_on(task, &self.runtime);
    }
}
