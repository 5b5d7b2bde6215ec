//! Distributed locks. Each layer depends only on those listed below it.
//!
//! | Layer | Modules |
//! |---|---|
//! | The public API | `builder`, `locks`, `mutex`, `rwlock`, `semaphore`, `guard` and their kin |
//! | The engine, which acquires, renews and releases claims | `engine` |
//! | The backends, which store each lock's queue of claims | `backend` |
//! | What both of those know of a claim | `claim`, `claim_table`, `lease`, `token`, `info`, `error` |
//!
//! A *claim* is one place in a lock's queue. It holds the lock when the claims before it leave
//! room. `docs/locks-design.md` explains the design.

mod backend;
mod builder;
mod by_name;
mod claim;
mod claim_table;
mod engine;
mod error;
mod guard;
mod info;
mod jobs;
mod lazy;
mod lease;
mod locks;
mod multi;
mod mutex;
mod named_lock;
mod owner;
mod reentry;
mod retry;
mod rwlock;
mod semaphore;
mod stats;
mod token;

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
