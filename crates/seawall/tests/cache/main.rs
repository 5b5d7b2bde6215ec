//! The cache's promises, on `memory://` and on real servers.

/// Makes two tests of each function that takes a [`Fleet`](fleet::Fleet) and joins it once.
macro_rules! on_memory_and_redis {
    ($($name:ident,)+) => {
        mod on_memory {
            $(#[tokio::test]
            async fn $name() {
                super::$name(super::Fleet::memory()).await;
            })+
        }

        mod on_redis {
            $(#[tokio::test]
            #[ignore = "needs redis-server"]
            async fn $name() {
                super::$name(super::Fleet::start()).await;
            })+
        }
    };
}

mod absence;
mod alarms;
mod batches;
mod budget;
mod coherence;
mod database;
mod expiry;
#[cfg(feature = "metrics")]
mod export;
mod fleet;
mod gates;
mod history;
mod hot_keys;
mod inputs;
mod local_tier;
mod nesting;
mod one_load;
mod outage;
#[cfg(all(feature = "postgres", feature = "mysql", feature = "sqlite"))]
mod outbox;
mod tags;
mod warm;
