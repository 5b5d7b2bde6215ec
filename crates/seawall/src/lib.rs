//! A two-level cache and distributed locks that keep a database standing behind Redis.

#![allow(dead_code)]

mod address;
mod clock;
mod connect_error;
mod credentials;
mod lock;
#[cfg(feature = "redis")]
mod redis;

pub use connect_error::ConnectError;
pub use credentials::Credentials;
#[cfg(feature = "sql")]
pub use lock::LockPool;
pub use lock::{
    ClaimInfo, Guard, LockError, LockInfo, LockMode, Locks, LocksBuilder, MultiGuard, Mutex, Owner,
    RwLock, Semaphore, WriteGuard,
};

/// The cause of an error, of whatever type.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
