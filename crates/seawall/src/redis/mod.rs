//! Connections, topology, scripts and subscriptions. Knows no cache and no lock.
//!
//! A [`Server`] is what a URL names: one Redis, a Sentinel's primary, or a cluster. A [`Link`] keeps
//! a [`Connection`] to it, which is a `Node` for each primary.
//!
//! Whoever keeps data in Redis must know when it may have been lost. So a connection never moves on
//! to another server process: it ends, and the next has another `run_id`. The `redis` crate's own
//! cluster and Sentinel clients move on unseen, which is why they are not used.

mod checkup;
mod cluster;
mod connection;
mod dialer;
mod failure;
mod link;
mod node;
mod oversight;
mod pulse;
mod script;
mod sentinel;
mod server;
mod slots;
#[cfg(feature = "tls")]
mod tls;

pub use checkup::PrimaryCheckup;
pub(crate) use checkup::check_up;
pub(crate) use connection::Connection;
pub(crate) use failure::Failure;
pub(crate) use link::{Event, Link};
pub(crate) use script::{Call, Script};
pub(crate) use server::Server;
