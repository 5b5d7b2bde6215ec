//! A Redis and a database, and members that each have connections of their own.

use std::time::Duration;

use seawall::testing::TestFleet;
use seawall::{Cache, CacheBuilder, Error, Footing, Locks, Seawall};
use testkit::{PATIENCE, Profile, Proxy, Redis, eventually, service_url};
use tokio::task::JoinHandle;

use crate::database::Database;

pub type Rows = Cache<u64, u64>;
pub type Settings = CacheBuilder<u64, u64>;

pub const HOUR: Duration = Duration::from_secs(3600);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub struct Fleet {
    pub db: Database,
    redis: Option<Redis>,
    /// If set, members reach Redis through this imitation of a service.
    service: Option<(Proxy, Profile)>,
    /// A service that hides its identity counts as replaced unless some connection stays open.
    _lasting_client: Option<Locks>,
    simulation: Option<TestFleet>,
}

impl Fleet {
    pub fn memory() -> Self {
        Self {
            db: Database::default(),
            redis: None,
            service: None,
            _lasting_client: None,
            simulation: None,
        }
    }

    pub fn simulated() -> Self {
        let simulation = Some(TestFleet::new());
        Self {
            simulation,
            ..Self::memory()
        }
    }

    pub fn simulation(&self) -> &TestFleet {
        self.simulation.as_ref().unwrap()
    }

    pub fn has_redis(&self) -> bool {
        self.redis.is_some()
    }

    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(options: &[&str]) -> Self {
        Self {
            redis: Some(Redis::start_with(options)),
            ..Self::memory()
        }
    }

    pub async fn imitating(profile: Profile) -> Self {
        let fleet = Self::start();
        let proxy = fleet.redis().imitate(profile);
        let settings = Locks::builder().lease(4 * PATIENCE);
        let client = settings.connect(&service_url(&proxy, profile)).await;
        Self {
            service: Some((proxy, profile)),
            _lasting_client: Some(client.unwrap()),
            ..fleet
        }
    }

    pub fn redis(&self) -> &Redis {
        self.redis.as_ref().unwrap()
    }

    pub fn redis_mut(&mut self) -> &mut Redis {
        self.redis.as_mut().unwrap()
    }

    pub fn url(&self) -> String {
        match &self.service {
            Some((proxy, profile)) => service_url(proxy, *profile),
            None => self.redis.as_ref().map_or("memory://".into(), Redis::url),
        }
    }

    pub async fn wall(&self) -> Seawall {
        match &self.simulation {
            Some(simulation) => simulation.connect(),
            None => patient_wall(&self.url()).await,
        }
    }

    pub async fn wall_behind_a_proxy(&self) -> (Seawall, Proxy) {
        if let Some((_, profile)) = self.service {
            let proxy = self.redis().imitate(profile);
            return (patient_wall(&service_url(&proxy, profile)).await, proxy);
        }
        let proxy = self.redis().proxy();
        (patient_wall(&self.redis().url_via(&proxy)).await, proxy)
    }

    /// A new member's cache, with the default settings.
    pub async fn member(&self) -> Rows {
        self.member_with(|settings| settings).await
    }

    pub async fn member_with(&self, set: impl FnOnce(Settings) -> Settings) -> Rows {
        self.build(set(self.wall().await.cache("rows")))
    }

    pub fn build(&self, settings: Settings) -> Rows {
        let db = self.db.clone();
        settings.build_with(db, Database::find).unwrap()
    }

    pub fn build_batched(&self, settings: Settings) -> Rows {
        let db = self.db.clone();
        settings.build_batched_with(db, Database::find_all).unwrap()
    }

    /// The keys in Redis of one kind: `entry`, `lease`, `chunk` or `log`.
    pub fn keys_of(&self, kind: &str) -> Vec<String> {
        let mut keys = self.redis().keys();
        keys.retain(|key| key.contains(&format!("}}{kind}:")) && !key.ends_with("/sweep|"));
        keys
    }

    /// How many members writers wait for.
    pub fn members(&self) -> usize {
        let log = self.keys_of("log");
        let expiries = log.iter().find(|key| key.ends_with("expiries"));
        // The set has a placeholder.
        expiries.map_or(0, |key| self.redis().query::<usize>(&["ZCARD", key]) - 1)
    }

    /// Resolves once so many flights wait for the only lease.
    pub async fn until_waiting(&self, flights: usize) {
        eventually("flights wait for the lease", async || {
            let fields = |lease: &String| self.redis().query::<usize>(&["HLEN", lease]);
            self.keys_of("lease").iter().map(fields).sum::<usize>() > flights
        })
        .await;
    }
}

/// A handle that never takes a busy test machine for an outage.
pub async fn patient_wall(url: &str) -> Seawall {
    let builder = Seawall::builder().timeout(PATIENCE);
    builder.connect(url).await.unwrap()
}

pub async fn try_get(cache: &Rows, id: u64) -> Result<Option<u64>, Error> {
    Ok(cache.get(&id).await?.map(|value| *value))
}

pub async fn get(cache: &Rows, id: u64) -> Option<u64> {
    try_get(cache, id).await.unwrap()
}

/// The value, and whether it is stale.
pub async fn get_marked(cache: &Rows, id: u64) -> (u64, bool) {
    let entry = cache.get_entry(&id).await.unwrap().unwrap();
    (*entry.value, entry.is_stale)
}

pub fn spawn_get(cache: &Rows, id: u64) -> JoinHandle<Result<Option<u64>, Error>> {
    let cache = cache.clone();
    tokio::spawn(async move { try_get(&cache, id).await })
}

pub async fn answer(read: JoinHandle<Result<Option<u64>, Error>>) -> Option<u64> {
    testkit::in_time("an answer", read).await.unwrap().unwrap()
}

pub async fn until_trusted(wall: &Seawall) {
    eventually("trust", async || {
        wall.snapshot().footing == Footing::Trusted
    })
    .await;
}

/// Reads until the key is answered from memory.
pub async fn hold(cache: &Rows, id: u64) {
    eventually("a local hit", async || {
        let before = cache.stats().local_hits;
        get(cache, id).await;
        cache.stats().local_hits > before
    })
    .await;
}

pub async fn until_misses(cache: &Rows, misses: u64) {
    eventually("callers wait", async || cache.stats().misses >= misses).await;
}
