//! The cache's promises: on `memory://`, on a simulated Redis, on real servers, and on
//! managed services as the proxy imitates them.
//!
//! Wherever no server takes part, time is paused, so those tests never really wait.

/// Makes a test of each function that takes a [`Fleet`](fleet::Fleet), on each store that several
/// processes can share.
macro_rules! on_shared_stores {
    ($($name:ident),+ $(,)?) => {
        $(mod $name {
            tests_on_shared_stores!($name);
        })+
    };
}

/// The same, and on `memory://` too, for functions that work with a fleet of one.
macro_rules! on_every_store {
    ($($name:ident),+ $(,)?) => {
        $(mod $name {
            #[tokio::test(start_paused = true)]
            async fn on_memory() {
                let _clock = seawall::testing::TestFleet::new();
                super::$name(super::Fleet::memory()).await;
            }

            tests_on_shared_stores!($name);
        })+
    };
}

macro_rules! tests_on_shared_stores {
    ($name:ident) => {
        #[tokio::test(start_paused = true)]
        async fn simulated() {
            super::$name(super::Fleet::simulated()).await;
        }

        #[tokio::test]
        #[ignore = "needs redis-server"]
        async fn on_redis() {
            super::$name(super::Fleet::start()).await;
        }

        tests_on_shared_stores!($name, on_dragonfly: Dragonfly, on_enterprise: RedisEnterprise,
            on_redis_6_0: Redis60, on_serverless: ServerlessWithPolicy);
    };
    ($name:ident, $($test:ident: $profile:ident),+) => {
        $(#[tokio::test]
        #[ignore = "needs redis-server"]
        async fn $test() {
            super::$name(super::Fleet::imitating(testkit::Profile::$profile).await).await;
        })+
    };
}

mod absence;
mod alarms;
mod audit;
mod batches;
mod budget;
mod codecs;
mod coherence;
mod database;
mod dependencies;
mod expiry;
#[cfg(feature = "metrics")]
mod export;
mod fleet;
mod gates;
mod history;
mod hot_keys;
mod inputs;
mod local_tier;
mod members;
mod nesting;
mod one_answer;
mod one_load;
mod outage;
#[cfg(all(feature = "postgres", feature = "mysql", feature = "sqlite"))]
mod outbox;
mod progress;
mod simulated;
mod spans;
mod tags;
mod warm;
