//! The locks' tests: one conformance suite on every backend, and each backend's own faults.

mod child_client;
mod fixture;
mod history;
mod layouts;
mod memory;
mod peers;
mod redis;
mod restart;
mod server_faults;
mod services;
#[cfg(all(feature = "postgres", feature = "mysql", feature = "sqlite"))]
mod sql;
mod suite;
mod topologies;
#[cfg(feature = "zookeeper")]
mod zookeeper;
