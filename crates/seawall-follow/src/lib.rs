//! Invalidates [Seawall](seawall)'s caches from a database's change log, so that no writer has to.
//!
//! ```no_run
//! use seawall_follow::{Follower, Rule};
//!
//! # async fn example(wall: seawall::Seawall) -> Result<(), seawall_follow::Error> {
//! let follower = Follower::builder(&wall, "postgres://app@db/shop")
//!     .rule(Rule::key("products", "products", ["id"]))
//!     .start()
//!     .await?;
//! // After a write that this process must read back:
//! follower.caught_up().await?;
//! # Ok(())
//! # }
//! ```
//!
//! | Cargo feature, all on by default | Adds |
//! |---|---|
//! | `postgres` | PostgreSQL, by logical replication or by triggers |
//! | `mysql` | MySQL and MariaDB, by the binlog |
//! | `sqlite` | SQLite, by triggers |
//! | `tls` | TLS to the database |

// A change goes from a `source` (`postgres`, `mysql`, `sqlite`) through the `feed` into the
// `backlog`, from where the `sender` makes invalidations of it. The `coordinator` decides, from the
// reports of its `peers`, whether this follower sends or stands by.

#![warn(missing_debug_implementations, clippy::missing_errors_doc)]
// Each source uses only some of what the sources share.
#![cfg_attr(
    not(all(feature = "postgres", feature = "mysql", feature = "sqlite")),
    allow(unused)
)]

mod backlog;
mod changes;
mod column;
mod coordinator;
mod error;
mod feed;
mod follower;
mod held;
mod key_shape;
#[cfg(feature = "mysql")]
mod mysql;
mod peers;
#[cfg(feature = "postgres")]
mod postgres;
mod progress;
mod rule;
mod sender;
mod source;
#[cfg(feature = "sqlite")]
mod sqlite;
mod triggers;

pub use error::Error;
pub use follower::{Follower, FollowerBuilder};
pub use progress::Progress;
pub use rule::Rule;
