//! Runs a cache and a lock on the server, in a scratch namespace, to see which promises hold there.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use seawall::{Cache, Footing, LockError, Seawall, SeawallBuilder};
use tokio::sync::{Notify, RwLock};
use tokio::time::{sleep, timeout};

use super::findings::{Finding, Grade};

/// For each check.
const TIME_LIMIT: Duration = Duration::from_secs(15);
/// Enough keys to reach every shard.
const BATCH_KEYS: u64 = 200;
/// A process that gets no push falls back on a timer, and those take longer than this.
const PUSH_TIME: Duration = Duration::from_millis(900);
/// How many round trips a check may take beyond that.
const ROUND_TRIPS: u32 = 10;

const CACHE_FAILS: &str = "A cache is not safe or of no use on this server.";
const LOCKS_FAIL: &str = "Locks are not safe or of no use on this server.";
const ADVICE: &str =
    "Mend the other findings, and look the service up in the manual (docs/redis.md).";

pub struct Trial<'a> {
    /// Settings with the scratch namespace.
    pub settings: SeawallBuilder,
    pub url: &'a str,
    pub round_trip: Duration,
}

impl Trial<'_> {
    pub async fn run(&self) -> Vec<Finding> {
        let (mut findings, locks) = tokio::join!(self.try_cache(), self.try_locks());
        findings.push(locks);
        findings
    }

    async fn try_cache(&self) -> Vec<Finding> {
        let fleet = match in_time(Fleet::connect(self)).await {
            Ok(fleet) => fleet,
            Err(error) => return vec![failed("members", "No cache works", CACHE_FAILS, &error)],
        };
        let mut findings = vec![Finding::ok(
            "members",
            "two have joined the invalidation log",
        )];
        findings.push(match in_time(fleet.load_with_a_waiter()).await {
            Ok(took) => self.timed("one load", "C1 holds: a waiter got the other's value", took),
            Err(error) => failed("one load", "C1 fails", CACHE_FAILS, &error),
        });
        findings.push(match in_time(fleet.invalidate()).await {
            Ok(took) => self.timed("invalidation", "C2 holds: no old value afterwards", took),
            Err(error) => failed("invalidation", "C2 fails", CACHE_FAILS, &error),
        });
        findings.push(match in_time(fleet.batch()).await {
            Ok(()) => Finding::ok("batch", "C1 and C2 hold for keys across the slots"),
            Err(error) => failed("batch", "C1 or C2 fails", CACHE_FAILS, &error),
        });
        findings
    }

    async fn try_locks(&self) -> Finding {
        match in_time(self.hand_lock_over()).await {
            Ok(took) => self.timed("lock", "L1 and L2 hold: it passed to its waiter", took),
            // A cache works on such a server, and many are set up for that alone.
            Err(error) if matches!(error.downcast_ref(), Some(LockError::Evicting { .. })) => {
                Finding::ok("lock", format!("refused: {error}")).but(
                    Grade::Warning,
                    "The server may evict a held lock, which would make two holders (L1).",
                    "Change the policy. If you know that it spares keys without a TTL, set \
                     `allow_eviction`.",
                )
            }
            Err(error) => failed("lock", "L1 to L4 fail", LOCKS_FAIL, &error),
        }
    }

    /// Returns how long the waiter took to get the lock.
    async fn hand_lock_over(&self) -> Result<Duration> {
        // Nobody can hold a lock in a new namespace, even if the server has just started.
        let separator = if self.url.contains('?') { '&' } else { '?' };
        let url = match self.url.contains("restart_wait=") {
            true => self.url.to_owned(),
            false => format!("{}{separator}restart_wait=off", self.url),
        };
        // Locks may work where a cache doesn't, so connecting doesn't wait for the cache.
        let connect = || self.settings.clone().lazy().connect(&url);
        let (first, second) = (connect().await?, connect().await?);
        let (holder, waiter) = (first.locks().mutex("trial"), second.locks().mutex("trial"));
        let guard = holder.lock().await?;
        ensure!(waiter.try_lock().await?.is_none(), "it was granted twice");

        let token = guard.token();
        let release = async {
            // Other clients' layouts have no queue in which to see the waiter.
            sleep(Duration::from_millis(100) + self.round_trip * ROUND_TRIPS).await;
            let released = Instant::now();
            guard.unlock().await.map(|()| released)
        };
        let wait = async { waiter.lock().await.map(|guard| (guard, Instant::now())) };
        let (released, (guard, granted)) = tokio::try_join!(release, wait)?;
        ensure!(granted > released, "it was granted twice");
        ensure!(guard.token() > token, "its fencing token did not rise");
        guard.unlock().await?;
        Ok(granted - released)
    }

    /// A finding for a check that passed, and in which another process had to be told something.
    fn timed(&self, topic: &'static str, found: &str, took: Duration) -> Finding {
        let finding = Finding::ok(topic, format!("{found}, in {} ms", took.as_millis()));
        if took < PUSH_TIME + self.round_trip * ROUND_TRIPS {
            return finding;
        }
        finding.but(
            Grade::Warning,
            "Published messages don't seem to arrive. The promises hold, but waiters and writers \
             wait for timers.",
            "Allow PUBLISH and SUBSCRIBE on the namespace's channels, in any proxy too.",
        )
    }
}

fn failed(topic: &'static str, what: &str, means: &'static str, error: &anyhow::Error) -> Finding {
    Finding::ok(topic, format!("{what}: {error:#}")).but(Grade::Problem, means, ADVICE)
}

async fn in_time<T>(check: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = timeout(TIME_LIMIT, check).await;
    outcome
        .ok()
        .with_context(|| format!("no result in {TIME_LIMIT:?}"))?
}

/// A database in which every row has the same version.
#[derive(Default)]
struct Database {
    version: AtomicU64,
    loaded_keys: AtomicU64,
    load_began: Notify,
    /// Loads wait while the write side is held.
    pause: RwLock<()>,
}

/// Two members with connections of their own, as two processes would have.
struct Fleet {
    database: Arc<Database>,
    first: Cache<u64, u64>,
    second: Cache<u64, u64>,
    round_trip: Duration,
}

impl Fleet {
    async fn connect(trial: &Trial<'_>) -> Result<Self> {
        let database = Arc::<Database>::default();
        let member = async || {
            let wall = trial.settings.clone().connect(trial.url).await?;
            join(&wall, Arc::clone(&database)).await
        };
        let (first, second) = tokio::try_join!(member(), member())?;
        Ok(Self {
            database,
            first,
            second,
            round_trip: trial.round_trip,
        })
    }

    /// Returns how long the waiter took to get the value.
    async fn load_with_a_waiter(&self) -> Result<Duration> {
        let paused = self.database.pause.write().await;
        let wait = async {
            self.database.load_began.notified().await;
            let resume = async {
                sleep(Duration::from_millis(100) + self.round_trip * ROUND_TRIPS).await;
                drop(paused);
                Instant::now()
            };
            let (value, resumed) = tokio::join!(self.second.get(&0), resume);
            value.map(|_| resumed.elapsed())
        };
        let (_, took) = tokio::try_join!(self.first.get(&0), wait)?;
        let loads = self.database.loaded_keys.load(SeqCst);
        ensure!(loads == 1, "one key was loaded {loads} times");
        Ok(took)
    }

    /// Returns how long the quickest invalidation took.
    async fn invalidate(&self) -> Result<Duration> {
        let mut quickest = Duration::MAX;
        // The first in a new namespace waits a second for members that nobody knows of yet.
        for _ in 0..3 {
            self.second.get(&0).await?;
            let (version, began) = (self.update(), Instant::now());
            self.first.invalidate(&0).await?;
            quickest = quickest.min(began.elapsed());
            let value = self.second.get(&0).await?;
            ensure!(value.as_deref() == Some(&version), "an old value was read");
        }
        Ok(quickest)
    }

    async fn batch(&self) -> Result<()> {
        let keys: Vec<u64> = (1..=BATCH_KEYS).collect();
        for _ in 0..2 {
            let version = self.update();
            self.first.invalidate_many(&keys).await?;
            let before = self.database.loaded_keys.load(SeqCst);
            for cache in [&self.first, &self.second] {
                for value in cache.get_many(keys.clone()).await {
                    ensure!(value?.as_deref() == Some(&version), "an old value was read");
                }
            }
            let loads = self.database.loaded_keys.load(SeqCst) - before;
            ensure!(loads == BATCH_KEYS, "{BATCH_KEYS} keys took {loads} loads");
        }
        Ok(())
    }

    fn update(&self) -> u64 {
        self.database.version.fetch_add(1, SeqCst) + 1
    }
}

/// Builds a member's cache, and waits until it follows the log.
async fn join(wall: &Seawall, database: Arc<Database>) -> Result<Cache<u64, u64>> {
    let cache = wall.cache("trial").build_batched(move |keys: Vec<u64>| {
        let database = Arc::clone(&database);
        async move {
            database.loaded_keys.fetch_add(keys.len() as u64, SeqCst);
            database.load_began.notify_one();
            let _resumed = database.pause.read().await;
            let version = database.version.load(SeqCst);
            Ok::<_, Infallible>(keys.into_iter().map(move |key| (key, version)))
        }
    })?;
    // Unlike a read, which goes on without Redis, this says why the log cannot be used.
    cache.invalidate(&u64::MAX).await?;
    while wall.snapshot().footing != Footing::Trusted {
        sleep(Duration::from_millis(10)).await;
    }
    Ok(cache)
}
