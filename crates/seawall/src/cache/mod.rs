//! The two-level cache and its read path. Each file depends only on those listed below it.
//!
//! | File | Job |
//! |---|---|
//! | `builder`, `handle` | The public API. Only these are generic over keys and values. |
//! | `read` | Answers from memory, or waits for a fetch |
//! | `fetch` | Redis, lease, load and fill, from top to bottom |
//! | `maintenance` | What the monitor and the audit ask of a cache |
//! | `state` | What all of those share |
//! | `single_flight` | Which fetch of a key is under way in this process |
//! | `local` | The tier in memory |

mod builder;
mod fetch;
mod handle;
mod local;
mod maintenance;
mod read;
mod single_flight;
mod state;

pub use builder::{CacheBuilder, LoaderResult, Reloaded};
pub use handle::Cache;
pub(crate) use read::Reader;
pub(crate) use single_flight::{Outcome, Purpose};
