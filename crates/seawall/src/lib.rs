//! A two-level cache and distributed locks that keep a database standing behind Redis.
//!
//! A [`Cache`] loads each key once for all your processes, and keeps it in their memory and in
//! Redis. Once [`invalidate`](Cache::invalidate) has returned `Ok`, none of them serves the old value.
//!
//! ```
//! use std::collections::HashMap;
//! use std::sync::{Arc, Mutex};
//!
//! use seawall::{BoxError, Error, Seawall};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! let database = Arc::new(Mutex::new(HashMap::from([(42, 250)])));
//! let wall = Seawall::connect("memory://").await?; // or "redis://127.0.0.1:6379"
//! let prices = wall
//!     .cache::<u64, u32>("prices")
//!     .build_with(Arc::clone(&database), async |database, id| {
//!         Ok::<_, BoxError>(database.lock().unwrap().get(&id).copied())
//!     })?;
//! assert_eq!(prices.get(&42).await?.as_deref(), Some(&250));
//!
//! // Commit first, and then invalidate.
//! database.lock().unwrap().insert(42, 199);
//! prices.invalidate(&42).await.or_else(Error::accept_deferred)?;
//! assert_eq!(prices.get(&42).await?.as_deref(), Some(&199));
//!
//! wall.shutdown().await?;
//! # Ok(())
//! # }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Cache a database's rows | [`Seawall::connect`], [`CacheBuilder`], [`Cache`] |
//! | Stop floods of unknown keys | [`Gate`] |
//! | Limit the load on a database | [`Origin`] |
//! | Take a lock | [`Locks`], [`Guard`] |
//! | Test without a server | [`testing`] |
//! | Watch the fleet | [`Seawall::alarms`], [`Seawall::fleet`] |
//!
//! Everything runs on tokio, with its I/O and time drivers on. *Cancel safe* means that a future
//! may be dropped at any point, as `select!` and `timeout` do, and leaves nothing half done. Each
//! async method, or else its type, says whether it is.
//!
//! | Cargo feature | Adds |
//! |---|---|
//! | `redis` (default) | `redis://`, `redis+sentinel://`, `redis+cluster://`; without it a cache has only `memory://` |
//! | `tls` | TLS for Redis, ZooKeeper and the databases |
//! | `zookeeper` | Locks on ZooKeeper |
//! | `postgres`, `mysql`, `sqlite` | Locks and the outbox in that database |
//! | `metrics` | Figures for the `metrics` crate |

#![warn(missing_debug_implementations, clippy::missing_errors_doc)]
// Without Redis, some parts of the protocol have no callers.
#![cfg_attr(not(feature = "redis"), allow(dead_code, unused_imports))]

mod address;
mod audit;
mod background;
mod backoff;
mod batch;
mod cache;
mod clock;
mod codec;
mod coherence;
mod connect_error;
mod credentials;
mod error;
#[cfg(test)]
mod fuzz;
mod gate;
mod key;
mod lock;
mod monitor;
mod name;
mod origin;
#[cfg(feature = "sql")]
mod outbox;
mod process;
mod rate_limiter;
#[cfg(feature = "redis")]
mod redis;
#[cfg(test)]
mod simulation;
#[cfg(feature = "sql")]
mod sqlx_url;
mod stats;
mod store;
pub mod testing;
#[cfg(feature = "tls")]
mod tls;
mod value;
mod wall;
mod warm;

#[cfg(feature = "redis")]
pub use self::redis::{PrimaryCheckup, ScratchNamespace};
pub use cache::{Cache, CacheBuilder, LoaderResult, Reloaded};
pub use codec::{Codec, RawBytes, Value, ValueCodec};
pub use coherence::{Footing, WriterStats};
pub use connect_error::ConnectError;
pub use credentials::Credentials;
pub use error::{BuildError, Error, SharedError};
pub use gate::{Gate, KeySink};
pub use key::{AsKey, Key, KeyShape};
#[cfg(feature = "sql")]
pub use lock::LockPool;
pub use lock::{
    ClaimInfo, Guard, LockError, LockInfo, LockMode, LockStats, Locks, LocksBuilder, MultiGuard,
    Mutex, Owner, RwLock, Semaphore, WriteGuard,
};
pub use monitor::{
    Alarm, AlarmKind, Alarms, Attack, CacheSnapshot, Fleet, FollowerReport, HotKey, Snapshot,
};
pub use origin::{Origin, OriginStats, as_part_of_this_load};
#[cfg(feature = "sql")]
pub use outbox::{Outbox, OutboxDatabase, Receipt};
#[cfg(feature = "sql")]
pub use sqlx_url::sqlx_url;
pub use stats::CacheStats;
pub use store::Member;
pub use value::{Entry, Jitter};
pub use wall::{
    EntryState, Invalidation, Invalidator, KnownCache, Seawall, SeawallBuilder, StoredEntry,
};
pub use warm::{Warm, Warmed};

/// The cause of an error, of whatever type.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
