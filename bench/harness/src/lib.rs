//! What the suites share. A suite is a package `bench-NAME` in the directory `NAME`:
//!
//! ```ignore
//! let runner = Runner::from_args("cache");
//! runner.run("local-hit", 5, async |sheet| {
//!     let row = sheet.row("local hit", Unit::Seconds, Target::Times(4.0));
//!     row.record(SEAWALL, seawall().await);
//!     row.record("moka", moka().await);
//! }).await;
//! ```
//!
//! Other processes of a suite are [`testkit::Child::spawn_program`], or [`java`].

mod java;
mod row;
mod runner;
mod table;
mod unit;

pub use java::java;
pub use row::{Row, SEAWALL, Sheet, Target, quantile};
pub use runner::Runner;
pub use unit::Unit;
