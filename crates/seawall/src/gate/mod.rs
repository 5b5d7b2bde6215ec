//! Gates answer unknown keys from this process's memory (promise C5).
//!
//! A filter has every key that a scan found and every key invalidated since the scan began. Whenever
//! that may not hold (no trust, a gap in the log, a `clear`), the gate is open.

mod bloom;
mod builder;
mod filter;
mod gates;
mod local_filter;
mod publication;
mod sink;

use std::fmt;
use std::marker::PhantomData;

use builder::Scan;
use filter::Design;
use futures_util::FutureExt;
pub(crate) use gates::{GateDecision, Gates};
pub use sink::KeySink;

use crate::key::ErasedKey;
use crate::{BoxError, BuildError};

type Predicate = Box<dyn Fn(&ErasedKey) -> bool + Send + Sync>;

/// Knows which keys cannot exist, so that a flood of them costs Redis and the database nothing.
///
/// A Bloom filter or a whitelist comes from a *scan*: a function that gives every key in the primary
/// database to a [`KeySink`]. One process of the fleet scans, in the background, and shares the
/// result through Redis. From then on [`invalidate`](crate::Cache::invalidate) adds keys.
///
/// It knows each key exactly as it was scanned or invalidated. Where the database ignores case, put
/// keys in one case before they reach the cache.
///
/// ```
/// use seawall::{BoxError, Gate, Seawall};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), BoxError> {
/// # let wall = Seawall::connect("memory://").await?;
/// let gate = Gate::<u64>::bloom(1_000, async |sink| {
///     (1..=100_u64).for_each(|id| sink.add(&id));
///     Ok::<_, BoxError>(())
/// });
/// let prices = wall.cache("prices").gate(gate).build_with(100, async |last, id: u64| {
///     Ok::<_, BoxError>((1..=last).contains(&id).then_some(250))
/// })?;
///
/// prices.gate_ready().await;
/// assert_eq!(prices.get(&5_000).await?, None);
/// assert_eq!(prices.stats().gate_denials, 1);
/// # Ok(())
/// # }
/// ```
#[must_use]
pub struct Gate<K> {
    pub(crate) kind: GateKind,
    key: PhantomData<fn(K)>,
}

/// A gate without the type of its keys.
pub(crate) struct GateKind {
    test: Test,
    /// Whether `error_rate` was set on a gate that has none.
    has_stray_error_rate: bool,
}

enum Test {
    Filter(Design, Scan),
    Predicate(Predicate),
}

impl<K> Gate<K> {
    /// A Bloom filter for about `expected` keys of any type, at 2 bytes a key. It grows by itself,
    /// through a new scan.
    pub fn bloom<F, E>(
        expected: u64,
        scan: impl Fn(KeySink<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let error_rate = 0.001;
        Self::filter(
            Design::Bloom {
                expected,
                error_rate,
            },
            scan,
        )
    }

    /// An exact bitmap of integer ids. It suits ids that lie close together, as a sequence's do:
    /// it takes from a bit for each of those to about 100 bytes for a random one.
    pub fn whitelist<F, E>(scan: impl Fn(KeySink<K>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self::filter(Design::Whitelist, scan)
    }

    /// Denies the keys for which `may_exist` is false, such as a negative id.
    pub fn predicate(may_exist: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self
    where
        K: 'static,
    {
        Self::new(Test::Predicate(Box::new(move |key| may_exist(key.typed()))))
    }

    /// The share of unknown keys that a Bloom filter lets through when it has the expected count,
    /// from 0.000001 to 0.5. The default is 0.001. The other gates are exact, and a cache
    /// refuses them with this setting.
    pub fn error_rate(mut self, rate: f64) -> Self {
        match &mut self.kind.test {
            Test::Filter(Design::Bloom { error_rate, .. }, _) => *error_rate = rate,
            _ => self.kind.has_stray_error_rate = true,
        }
        self
    }

    fn new(test: Test) -> Self {
        let kind = GateKind {
            test,
            has_stray_error_rate: false,
        };
        Self {
            kind,
            key: PhantomData,
        }
    }

    fn filter<F, E>(design: Design, scan: impl Fn(KeySink<K>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let scan: Scan = Box::new(move |scan_state| {
            let scanning = scan(KeySink::new(scan_state));
            scanning.map(|outcome| outcome.map_err(Into::into)).boxed()
        });
        Self::new(Test::Filter(design, scan))
    }
}

impl GateKind {
    pub(crate) fn check_all(gates: &[Self]) -> Result<(), BuildError> {
        let has_stray = gates.iter().any(|gate| gate.has_stray_error_rate);
        BuildError::require(!has_stray, "error_rate", "only a Bloom filter has one")?;
        let mut designs = gates.iter().filter_map(|gate| match gate.test {
            Test::Filter(design, _) => Some(design),
            Test::Predicate(_) => None,
        });
        if let Some(design @ Design::Bloom { error_rate, .. }) = designs.next() {
            let is_in_range = (1e-6..=0.5).contains(&error_rate);
            BuildError::require(is_in_range, "error_rate", "it must be 0.000001 to 0.5")?;
            let fits = !design.shape(0).is_at_the_limit();
            BuildError::require(fits, "gate", "the filter would take over 2 GiB")?;
        }
        let is_alone = designs.next().is_none();
        BuildError::require(
            is_alone,
            "gate",
            "a cache has one Bloom filter or whitelist",
        )
    }
}

impl<K> fmt::Debug for Gate<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind.test {
            Test::Filter(design, _) => design.fmt(f),
            Test::Predicate(_) => f.write_str("Predicate"),
        }
    }
}

/// Work on a whole filter can take seconds, which would cost the process its trust.
async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and will drop this task too.
        Err(_) => std::future::pending().await,
    }
}
