//! Real servers, network faults and child processes for tests and benchmarks.
//!
//! Everything listens on loopback, ends when it is dropped, and ends too if the test's process is
//! killed. Failures panic, with the server's log where there is one. Mark a test that starts a
//! server `#[ignore = "needs redis-server"]` or the like, so that plain `cargo test` needs none.

mod certificates;
mod child;
mod clock;
mod daemon;
mod deployment;
mod mariadb;
mod pgbouncer;
mod port;
mod postgres;
mod process;
mod program;
mod redis;
pub mod sample;
mod server;
mod service;
mod ssl_modes;
mod wait;
mod zookeeper;

pub use certificates::Certificates;
pub use child::{Child, Role};
pub use clock::Clock;
pub use daemon::Daemon;
pub use deployment::{Access, Deployment, Node, Topology};
pub use mariadb::MariaDb;
pub use pgbouncer::PgBouncer;
pub use postgres::Postgres;
pub use process::quick_directory;
pub use program::find as program;
pub use seawall_proxy::{Profile, Proxy};
pub use server::Snapshot;
pub use service::{Service, service_url};
pub use ssl_modes::SecureDatabase;
pub use wait::{PATIENCE, eventually, eventually_within, in_time};
pub use zookeeper::ZooKeeper;

pub use crate::redis::{Redis, without_restart_wait};
