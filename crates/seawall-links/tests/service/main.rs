//! The service as its users meet it: real processes, over HTTP and on the command line.

mod admin;
mod api;
mod days;
mod deployment;
mod fixture;
mod import_faults;
mod nginx;
mod outages;
mod redirects;
mod saved;
mod solo;
mod ssl_modes;
mod statistics;
mod transfer;
mod writes;

use fixture::{Engine, Fleet};

/// The claims that must hold on every database, with two processes and Redis. Those of one module
/// share a fleet, as a database is slow to start.
macro_rules! on_each_database {
    ($($database:ident: $engine:ident, $needs:literal;)+) => {$(
        mod $database {
            use super::*;

            #[tokio::test]
            #[ignore = $needs]
            async fn writes() {
                writes::all(&Fleet::start(Engine::$engine)).await;
            }

            #[tokio::test]
            #[ignore = $needs]
            async fn statistics() {
                statistics::all(&mut Fleet::start(Engine::$engine)).await;
            }

            #[tokio::test]
            #[ignore = $needs]
            async fn outages() {
                outages::all(&mut Fleet::start(Engine::$engine)).await;
            }
        }
    )+};
}

on_each_database! {
    sqlite: Sqlite, "needs redis-server";
    postgres: Postgres, "needs redis-server and postgresql";
    mysql: MySql, "needs redis-server and mariadb-server";
}
