//! A two-level cache and distributed locks that keep a database standing behind Redis.

// Without a store, its side of the protocol has no callers.
#![cfg_attr(not(feature = "redis"), allow(dead_code, unused_imports))]

mod address;
mod cache;
mod clock;
mod coherence;
mod connect_error;
mod credentials;
mod error;
#[cfg(test)]
mod fuzz;
mod gate;
mod key;
mod lock;
mod name;
mod origin;
#[cfg(feature = "sql")]
mod outbox;
mod pace;
#[cfg(feature = "redis")]
mod redis;
mod stats;
mod store;
mod wall;

pub use cache::{Cache, CacheBuilder, Entry, Jitter, Key, Value, Warm, Warmed};
pub use coherence::Invalidator;
pub use connect_error::ConnectError;
pub use credentials::Credentials;
pub use error::{BuildError, Error, SharedError};
pub use gate::{Gate, KeySink};
#[cfg(feature = "sql")]
pub use lock::LockPool;
pub use lock::{
    ClaimInfo, Guard, LockError, LockInfo, LockMode, LockStats, Locks, LocksBuilder, MultiGuard,
    Mutex, Owner, RwLock, Semaphore, WriteGuard,
};
pub use origin::Origin;
#[cfg(feature = "sql")]
pub use outbox::{Outbox, OutboxDatabase, Receipt};
pub use stats::Stats;
pub use store::Codec;
pub use wall::{Seawall, SeawallBuilder};

/// The cause of an error, of whatever type.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
