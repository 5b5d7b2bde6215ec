//! A two-level cache and distributed locks that keep a database standing behind Redis.

#![allow(dead_code)]

mod address;
mod clock;
mod connect_error;
#[cfg(feature = "redis")]
mod redis;

pub use connect_error::ConnectError;

/// The cause of an error, of whatever type.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
