//! Distributed locks: a thin public front over one engine, which serves every kind and backend.
//!
//! ```text
//! Mutex, RwLock, Semaphore → Owner (re-entry) → lane (mutex only) → ticket → Backend
//!                                                                     ↑ watchdog
//! ```
//!
//! `docs/locks-design.md` says why each part is there.

mod backend;
mod builder;
mod engine;
mod error;
mod guard;
mod info;
mod lazy;
mod locks;
mod multi;
mod mutex;
mod owner;
mod rwlock;
mod semaphore;
mod stats;
mod target;

#[cfg(feature = "sql")]
pub use backend::sql::LockPool;
pub use builder::LocksBuilder;
pub use error::LockError;
pub use guard::Guard;
pub use info::{ClaimInfo, LockInfo, LockMode};
pub(crate) use lazy::LazyLocks;
pub use locks::Locks;
pub use multi::MultiGuard;
pub use mutex::Mutex;
pub use owner::Owner;
pub use rwlock::{RwLock, WriteGuard};
pub use semaphore::Semaphore;
pub use stats::LockStats;
