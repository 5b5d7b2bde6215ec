//! A fleet without a server, for your tests: several handles, a clock to move, and an outage to
//! switch on.
//!
//! The handles run the same protocol as on Redis, against a store in memory. Each stands for one
//! process.
//!
//! ```
//! use std::time::Duration;
//!
//! use seawall::testing::TestFleet;
//! use seawall::{BoxError, Error};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! let fleet = TestFleet::new();
//! let prices = fleet.connect().cache("prices").ttl(Duration::from_secs(60));
//! let prices = prices.build(async |id: u64| Ok::<_, BoxError>(Some(id * 100)))?;
//! prices.get(&1).await?;
//!
//! fleet.advance(Duration::from_secs(61)).await;
//! prices.get(&1).await?;
//! assert_eq!(prices.stats().loads, 2);
//!
//! fleet.start_outage();
//! assert!(matches!(prices.invalidate(&1).await, Err(Error::Deferred { .. })));
//! # Ok(())
//! # }
//! ```

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::time::{Instant, sleep};

use crate::clock::test_clock;
use crate::lock::LazyLocks;
use crate::store::{MemoryServer, Network};
use crate::{ConnectError, Locks, Seawall, SeawallBuilder};

/// A simulated Redis, and the processes that use it. Clones share it.
///
/// On a single-threaded runtime, which is the default of `#[tokio::test]`, Seawall follows tokio's
/// clock from when the first fleet is made. So `start_paused = true` works, also for `memory://`.
#[derive(Clone)]
pub struct TestFleet {
    server: MemoryServer,
    network: Arc<Network>,
    locks: Locks,
}

impl TestFleet {
    /// An empty fleet.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        if Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread {
            test_clock::install();
        }
        Self {
            server: MemoryServer::new(),
            network: Arc::default(),
            locks: LazyLocks::in_memory(),
        }
    }

    /// Adds a process with the default settings. All processes share their locks, which an outage
    /// does not affect.
    pub fn connect(&self) -> Seawall {
        self.connect_with(Seawall::builder())
            .expect("the default settings are valid")
    }

    /// Adds a process with these settings. A fleet is one namespace, whatever they say.
    ///
    /// # Errors
    ///
    /// If a setting is wrong.
    pub fn connect_with(&self, settings: SeawallBuilder) -> Result<Seawall, ConnectError> {
        self.connect_through(
            settings,
            crate::process::new_name(),
            Arc::clone(&self.network),
        )
    }

    /// Makes Redis unreachable for all processes. It keeps its data.
    pub fn start_outage(&self) {
        self.network.set_down(true);
    }

    /// Makes Redis reachable again.
    pub fn end_outage(&self) {
        self.network.set_down(false);
        self.server.reset_connections();
    }

    /// Makes Redis lose all its data, as in a restart without a snapshot.
    pub fn lose_data(&self) {
        self.server.restart_empty();
    }

    /// Lets time pass at once, so that entries expire.
    ///
    /// If tokio's clock is paused, this sleeps on it, and all timers fire in their order. Otherwise
    /// only Seawall's clock jumps, as if the whole fleet had been suspended. `SystemTime` moves in
    /// neither case, so `expires_at` counts from the real time of the load.
    ///
    /// # Panics
    ///
    /// On a runtime with several threads.
    pub async fn advance(&self, span: Duration) {
        if is_tokio_paused() {
            return sleep(span).await;
        }
        let has_jumped = test_clock::jump(span);
        assert!(
            has_jumped,
            "time can be advanced only on a single-threaded runtime"
        );
        // This gives each process its trust back, so that it goes on answering from memory.
        self.server.reset_connections();
        sleep(Duration::from_millis(1)).await;
    }

    pub(crate) fn connect_through(
        &self,
        settings: SeawallBuilder,
        process: String,
        network: Arc<Network>,
    ) -> Result<Seawall, ConnectError> {
        settings.connect_in_memory(&self.server, process, network, &self.locks)
    }
}

/// A paused clock stands still while real time passes.
fn is_tokio_paused() -> bool {
    let (before, real) = (Instant::now(), std::time::Instant::now());
    while real.elapsed() < Duration::from_micros(10) {
        std::hint::spin_loop();
    }
    Instant::now() == before
}

impl fmt::Debug for TestFleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestFleet").finish_non_exhaustive()
    }
}
