//! Connections, topology, scripts and subscriptions. Nothing here knows about caches or locks.
//!
//! A [`Server`] is what a URL names: one Redis, a Sentinel's primary, or a cluster. A [`Link`] keeps
//! a [`Connection`] to it open, and a connection has one `Node` (a socket) for each primary.
//!
//! Code that keeps data in Redis must learn when that data may have been lost. So a connection never
//! switches to another server process: it ends, and the next connection has another `run_id`. The
//! `redis` crate's own cluster and Sentinel clients switch without telling, so they are not used.
//!
//! | Question | File |
//! |---|---|
//! | Is this the same data as before? | `identity`, and `generation` if the server doesn't say |
//! | Is this server still the primary? | `primary_check`, and `plain_url` without Sentinels or a cluster |
//! | What if one primary of a cluster is away? | `partial` |
//! | What does this service do differently from Redis? | `probe` |

mod activity;
mod channels;
mod checkup;
mod cluster;
mod connection;
mod dialer;
mod failure;
mod generation;
mod handover;
mod identity;
mod link;
mod node;
mod partial;
mod plain_url;
mod primaries;
mod primary_check;
mod probe;
mod replication;
mod routing;
mod scratch;
mod script;
mod sentinel;
mod server;
mod slots;

pub(crate) use channels::subscribed_channels;
pub use checkup::PrimaryCheckup;
pub(crate) use checkup::check_up;
pub(crate) use connection::Connection;
pub(crate) use failure::Failure;
pub(crate) use handover::{Handover, MOST_CLOCK_SKEW};
pub(crate) use link::{Event, Link};
pub(crate) use primaries::PrimaryNode;
pub use scratch::ScratchNamespace;
pub(crate) use script::{Call, Script};
pub(crate) use server::Server;
pub(crate) use slots::{SLOTS, slot_of};
