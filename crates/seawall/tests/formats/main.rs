//! What an earlier release has stored still opens.
//!
//! The samples in `v1/` and `v2/` were written by the `fill` functions here. Never change a released one: a
//! new version of a format gets a sample of its own.

#![cfg(all(
    feature = "redis",
    feature = "zookeeper",
    feature = "postgres",
    feature = "mysql",
    feature = "sqlite"
))]

mod cache;
mod entries;
mod locks;
mod periods;
mod server;
mod sql;
