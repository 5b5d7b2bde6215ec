//! Protects the database (promises C3 and C8). Every load passes through here.
//!
//! An [`OriginClient`] is one cache's access to one [`Origin`]. It waits for a permit from the
//! origin's budget, runs the loader, and reports the result to the cache's circuit breaker.

mod breaker;
mod budget;
mod client;
mod context;
mod loader;
mod settings;

pub(crate) use budget::Priority;
pub(crate) use client::{CacheLoader, LoadRequest, MOST_BATCHED, OriginClient};
pub use context::as_part_of_this_load;
pub(crate) use context::{CacheId, LoadContext};
pub(crate) use loader::{CallLoader, Loader};
pub(crate) use settings::Origins;
pub use settings::{Origin, OriginStats};
