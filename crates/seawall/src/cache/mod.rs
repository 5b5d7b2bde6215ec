//! The two-level cache. Each file depends only on those listed below it.
//!
//! | File | Job |
//! |---|---|
//! | `builder`, `handle`, `warm` | The public API. Only these are generic over keys and values. |
//! | `read` | Answers from memory, or waits for a fetch |
//! | `verify` | Checks samples of denials and of hits against the database |
//! | `maintenance` | Frees expired and outdated entries |
//! | `fetch` | Redis, lease, load and fill, from top to bottom |
//! | `convert` | Turns entries and loaded rows into cached values |
//! | `state` | What all of those share |
//! | `single_flight` | Which fetch of a key is under way in this process |
//! | `local` | The tier in memory |
//! | `expiry`, `value` | Lifetimes, and a value as the cache holds it |

mod builder;
mod convert;
mod expiry;
mod fetch;
mod handle;
mod local;
mod maintenance;
mod read;
mod single_flight;
mod state;
mod value;
mod verify;
mod warm;

pub use builder::{CacheBuilder, LoaderResult, Reloaded};
pub use expiry::Jitter;
pub use handle::Cache;
pub use value::Entry;
pub use warm::{Warm, Warmed};
