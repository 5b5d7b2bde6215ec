//! A loopback TCP proxy that delays, holds and cuts the connections made through it.
//!
//! `seawall drill` stages its outage with it, and the tests their network faults. It harms only
//! its own clients, never the server behind it.

mod faults;
mod link;
mod proxy;

pub use proxy::Proxy;
