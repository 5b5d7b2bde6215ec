//! Connections, scripts and subscriptions. Knows no cache and no lock.

mod connection;
mod failure;
mod link;
mod script;
mod server;

#[allow(unused_imports)]
pub(crate) use connection::Connection;
#[allow(unused_imports)]
pub(crate) use failure::Failure;
#[allow(unused_imports)]
pub(crate) use link::{Event, Link};
#[allow(unused_imports)]
pub(crate) use script::{Call, Script};
#[allow(unused_imports)]
pub(crate) use server::Server;
