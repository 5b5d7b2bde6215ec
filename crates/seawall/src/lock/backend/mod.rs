//! Where claims are kept. A backend only queues, grants, renews, releases and lists them.

#[cfg(any(feature = "redis", feature = "sql"))]
mod batcher;
mod client;
mod memory;
mod queue;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "sql")]
pub(super) mod sql;
#[cfg(feature = "zookeeper")]
mod zookeeper;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub(super) use self::client::Client;
use super::LockInfo;
use super::engine::{Claim, Lease};
use super::error::Result;
use crate::ConnectError;
use crate::address::Address;

/// Starts connecting to a backend.
pub(super) type Opener = Box<dyn FnOnce(Client) -> Box<dyn Backend> + Send>;

fn opener<B: Backend + 'static>(open: impl FnOnce(Client) -> B + Send + 'static) -> Opener {
    Box::new(|client| Box::new(open(client)))
}

/// Checks the URL; opens no connection.
pub(super) fn choose(address: &Address) -> Result<Opener, ConnectError> {
    #[cfg(feature = "sql")]
    if let Some(pool) = sql::LockPool::open(address) {
        return Ok(pool?.into_opener());
    }
    match address.scheme() {
        "memory" => Ok(opener(memory::Memory::new)),
        #[cfg(feature = "redis")]
        _ if crate::redis::Server::serves(address) => redis::choose(address),
        #[cfg(feature = "zookeeper")]
        "zookeeper" | "zookeeper+tls" => zookeeper::choose(address),
        _ => Err(address.unsupported(
            "memory:// or, each with its cargo feature, \
             redis://, zookeeper://, postgres://, mysql:// or sqlite://",
        )),
    }
}

/// Every method is safe to call twice, and returns within a time limit of the backend's own.
///
/// A claim must be kept for a whole lease after each `request` or `renew` that names it. The
/// engine counts from when it made the call, which is earlier, and that is all that L1 rests on.
#[async_trait]
pub(super) trait Backend: Send + Sync {
    /// Waits for the first connection, and checks that the server is fit for locks.
    async fn established(&self) -> Result<(), ConnectError> {
        Ok(())
    }

    /// The lease that the server has agreed to, if that is not the client's.
    fn lease(&self) -> Option<Lease> {
        None
    }

    /// Queues the claim if it is new, renews it if not, and says where it stands.
    ///
    /// The engine sends no other request and no release for the claim until this one returns.
    async fn request(&self, claim: &Arc<Claim>, if_busy: IfBusy) -> Result<Standing>;

    /// Renews granted claims, and says for each whether it still holds. One that has an error of
    /// its own, as on a shard that is away, doesn't keep the others from being renewed.
    async fn renew(&self, claims: &[Arc<Claim>]) -> Result<Vec<Result<bool>>>;

    /// Turns a granted write claim into a read claim, and says whether it still holds.
    async fn downgrade(&self, claim: &Arc<Claim>) -> Result<bool>;

    /// Removes the claim, wakes those who are next, and says whether the claim was in force.
    async fn release(&self, claim: &Arc<Claim>) -> Result<bool>;

    /// Has the next renewal of the lock's holders refused, and returns their number.
    async fn revoke(&self, name: &str) -> Result<usize>;

    async fn inspect(&self, name: &str) -> Result<LockInfo>;

    /// In any order. May include free locks, and a lock twice.
    async fn list(&self) -> Result<Vec<LockInfo>>;

    /// Forgets expired claims on names that nobody asks for any more.
    async fn sweep(&self) -> Result<()> {
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum IfBusy {
    Wait,
    /// A claim that is not granted at once leaves nothing behind.
    GiveUp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// With a number below 2^53, larger than that of every earlier conflicting grant.
    Granted(u64),
    /// `recheck` is the time until something can change without a message: a lease runs out.
    Waiting {
        recheck: Duration,
    },
    Revoked,
}
