//! Followers on real databases and a real Redis.

#![cfg(all(
    feature = "postgres",
    feature = "mysql",
    feature = "sqlite",
    feature = "tls"
))]

mod every_source;
mod fixture;
mod formats;
mod keys;
mod mysql;
mod postgres;
mod takeover;
mod triggers;
