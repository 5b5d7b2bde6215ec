//! Seawall and its peers, behind one interface that costs nothing.

mod amalgam;
mod moka;
mod multi_tier;
mod seawall;

use std::time::Duration;

pub use self::amalgam::{Amalgam, AmalgamWithoutLock};
pub use self::moka::{Moka, MokaAlone};
pub use self::multi_tier::MultiTier;
pub use self::seawall::{
    BUDGET, Seawall, SeawallBatched, SeawallGated, SeawallView, builder, numbered,
};
use crate::database::Database;

/// Longer than any benchmark.
pub const TTL: Duration = Duration::from_secs(3600);

/// The URL for a local tier with nothing behind it but the database.
pub const NO_REDIS: &str = "memory://";

/// How long peers wait for Redis when they expect an outage.
const OUTAGE_TIMEOUT: Duration = Duration::from_millis(100);

pub struct Setup {
    pub url: String,
    pub database: &'static Database,
    /// The local tier's bytes. By default every benchmark's keys fit.
    pub capacity: u64,
    /// Whether peers set the timeouts that help in an outage, and slow them otherwise.
    pub expects_outage: bool,
    /// Whether Seawall samples reads for its hot keys, as it does by default.
    pub samples_keys: bool,
}

impl Setup {
    pub fn new(url: &str, database: &'static Database) -> Self {
        Self {
            url: url.to_owned(),
            database,
            capacity: 512_000_000,
            expects_outage: false,
            samples_keys: true,
        }
    }

    /// The capacity, for a peer that counts entries.
    fn entries(&self) -> u64 {
        self.capacity / self.database.size.sample_json().len() as u64
    }
}

/// The version of the product that a read gave, if it exists, or the read's error.
pub type Read = Result<Option<u64>, String>;

pub trait Named {
    const NAME: &str;
}

/// A local tier over Redis over the database.
pub trait Contender: Named + Clone + Send + Sync + 'static {
    async fn connect(setup: &Setup) -> Self;

    fn get(&self, key: &str) -> impl Future<Output = Read> + Send;
}

/// A contender that tells other processes of a change.
pub trait Invalidating: Contender {
    fn invalidate(&self, key: &str) -> impl Future<Output = ()> + Send;
}

/// A contender whose caches can share a connection.
pub trait Sibling: Contender {
    fn sibling(&self, name: &str, setup: &Setup) -> Self;
}

/// Awaits `function::<C>(arguments)` for each listed contender `C`.
macro_rules! for_each {
    ([$($contender:ty),+], $function:ident $arguments:tt) => {
        $(if harness::takes_part(<$contender>::NAME) {
            $function::<$contender> $arguments.await;
        })+
    };
}

/// Awaits `function::<C>(arguments)` for the listed contender `C` that has the given name.
macro_rules! for_named {
    ($name:expr, [$($contender:ty),+], $function:ident $arguments:tt) => {
        $(if $name == <$contender>::NAME {
            return $function::<$contender> $arguments.await;
        })+
    };
}

pub(crate) use {for_each, for_named};
