//! A loopback TCP proxy that delays, holds and cuts the connections made through it.
//!
//! `seawall drill` stages its outage with it, and the tests their network faults. It harms only
//! its own clients, never the server behind it. With a [`Profile`] it also makes a real Redis
//! behave as a managed service is documented to.

mod connection;
mod faults;
mod imitation;
mod profile;
mod proxy;

pub use profile::Profile;
pub use proxy::Proxy;
