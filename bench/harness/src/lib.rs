//! What the suites share. A suite is a package `bench-NAME` in the directory `NAME`:
//!
//! ```ignore
//! let runner = Runner::from_args("cache");
//! runner.run("local-hit", 5, async |sheet| {
//!     let row = sheet.row("Local hit", Unit::Seconds, Target::Times(4.0));
//!     row.record(SEAWALL, seawall().await);
//!     row.record("moka", moka().await);
//!     row.record_limit("a bare map", bare_map());
//! }).await;
//! runner.finish()
//! ```
//!
//! A new benchmark needs a place in the manual, which the module `page` describes.

pub mod bare;
mod cells;
mod chart;
mod link;
mod page;
pub mod programs;
mod row;
mod runner;
mod unit;
pub mod usage;
mod zipf;

pub use link::Link;
pub use row::{Row, SEAWALL, Sheet, Size, Target, quantile};
pub use runner::{Runner, takes_part};
pub use unit::Unit;
pub use zipf::Zipf;

/// A file of the repository.
fn in_repository(path: &str) -> std::path::PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../..", path].iter().collect()
}
