//! Where claims are stored. A backend only queues, grants, renews, releases and lists them.

#[cfg(any(feature = "redis", feature = "sql"))]
mod batch_sender;
mod client;
pub(super) mod memory;
mod queue;
#[cfg(feature = "redis")]
pub(super) mod redis;
#[cfg(feature = "sql")]
pub(super) mod sql;
#[cfg(feature = "zookeeper")]
pub(super) mod zookeeper;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::runtime::Handle;

pub(super) use self::client::Client;
use super::claim::Claim;
use super::error::Result;
use super::info::LockInfo;
use super::lease::LeaseTime;
use crate::ConnectError;

/// Starts connecting to a backend whose URL has been checked.
pub(super) type Connector = Box<dyn FnOnce(Client) -> Box<dyn Backend> + Send>;

pub(super) fn connector<B: Backend + 'static>(
    open: impl FnOnce(Client) -> B + Send + 'static,
) -> Connector {
    Box::new(|client| Box::new(open(client)))
}

/// Every method is safe to call twice, and returns within a time limit of the backend's own.
///
/// A backend must keep a claim for the claim's whole lease after each `request` or `renew` that
/// names it. The engine counts the lease from when it made the call, which is earlier. So a guard
/// turns invalid before the backend can give its lock to another, which is promise L1.
#[async_trait]
pub(super) trait Backend: Send + Sync {
    /// Waits for the first connection, and checks that the server is fit for locks.
    async fn established(&self) -> Result<(), ConnectError> {
        Ok(())
    }

    /// Whether a claim that is not renewed is dropped after its lease.
    fn expires_claims(&self) -> bool {
        true
    }

    /// The lease that the server has agreed to, if all of a client's claims have to share one.
    fn session_lease(&self) -> Option<LeaseTime> {
        None
    }

    /// The runtime that drives the connection, if that is not the application's.
    fn own_runtime(&self) -> Option<&Handle> {
        None
    }

    /// Opens another connection on the current runtime, which can renew this client's claims while
    /// the application's runtime is blocked. It must share no socket or task with `self`.
    fn open_standby(&self) -> Option<Box<dyn Backend>> {
        None
    }

    /// Whether a standby must be open before the runtime blocks, because one that opened later
    /// could not tell that the server has kept its data.
    fn needs_open_standby(&self) -> bool {
        false
    }

    /// Queues the claim if it is new, renews it if not, and returns its status.
    ///
    /// The engine sends no other request and no release for the claim until this one returns.
    async fn request(&self, claim: &Arc<Claim>, if_busy: IfBusy) -> Result<ClaimStatus>;

    /// Renews granted claims, and says for each whether it still holds. A claim can have an error of
    /// its own, such as on a shard that is down, while the others are renewed.
    async fn renew(&self, claims: &[Arc<Claim>]) -> Result<Vec<Result<bool>>>;

    /// Turns a granted write claim into a read claim, and says whether it still holds.
    async fn downgrade(&self, claim: &Arc<Claim>) -> Result<bool>;

    /// Removes the claim and wakes those who are next. Returns whether the claim was stored and not revoked.
    async fn release(&self, claim: &Arc<Claim>) -> Result<bool>;

    /// Has the next renewal of the lock's holders refused, and returns their number.
    async fn revoke(&self, name: &str) -> Result<usize>;

    async fn inspect(&self, name: &str) -> Result<LockInfo>;

    /// The locks in any order. The list may include free locks, and the same lock twice.
    async fn list(&self) -> Result<Vec<LockInfo>>;

    /// Reads the backend's clock, and what [`use_period`](Self::use_period) has recorded for `name`.
    async fn read_period(&self, name: &str) -> Result<PeriodState>;

    /// Records that the job `name` has had its run for the period that ends at `end_ms`. A later
    /// end that is recorded already stays. The record is deleted some time after it has passed.
    async fn use_period(&self, name: &str, end_ms: u64) -> Result<()>;

    /// Deletes what has expired under names that nobody asks for any more.
    async fn sweep(&self) -> Result<()> {
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum IfBusy {
    Wait,
    /// A claim that is not granted at once is not stored.
    GiveUp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ClaimStatus {
    /// With a number below 2^53 that is larger than that of every earlier conflicting grant.
    Granted(u64),
    /// The waiter should ask again after `recheck`, when the queue can move without a message to
    /// it, as it does when a lease runs out.
    Waiting {
        recheck: Duration,
    },
    Revoked,
}

/// What a backend knows of a job that runs once in each period. The times are milliseconds since
/// the Unix epoch on the backend's clock.
#[derive(Debug, Clone, Copy)]
pub(super) struct PeriodState {
    pub now_ms: u64,
    /// The end of the last period that had a run, or zero.
    pub used_until_ms: u64,
}

impl PeriodState {
    pub fn is_used(self) -> bool {
        self.now_ms < self.used_until_ms
    }
}
