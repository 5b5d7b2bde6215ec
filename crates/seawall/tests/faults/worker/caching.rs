//! Reads, updates and inserts.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Cache, Error, Gate, KeySink, Origin, Seawall};

use super::recipes::CacheAside;
use super::{BUDGET, Worker, up_to};
use crate::backend::Backend;
use crate::database::{Database, ROWS};
use crate::history::{Key, Operation, Recorder, now};

const TAGS: u64 = 4;
const COLD_KEY_EVERY: Duration = Duration::from_millis(100);

pub async fn work(worker: &Worker) {
    if !worker.config.backend.has_cache() {
        return;
    }
    let loader = Loader {
        database: Arc::new(Database::open(&worker.config.directory)),
        recorder: worker.recorder.clone(),
    };
    let caches = match worker.config.backend {
        Backend::UsualRecipes => Caches::Usual(
            CacheAside::connect(&worker.config.url).await,
            loader.clone(),
        ),
        _ => Caches::seawall(worker, &loader).await,
    };
    let Loader { database, recorder } = &loader;

    let read = async |key| {
        let began = now();
        let operation = caches.read(key).await;
        recorder.record(began, operation.unwrap_or(Operation::FailedRead));
    };
    let write = async |key, version| {
        let began = now();
        let is_confirmed = caches.invalidate(key).await;
        recorder.record(
            began,
            Operation::Write {
                key,
                version,
                is_confirmed,
            },
        );
    };
    let read_rows = async || {
        for _ in 0..24 {
            read(Key::Row(fastrand::u64(..ROWS))).await;
        }
    };
    let read_new_ids = async || {
        let newest = database.inserts.get();
        join_all((newest.saturating_sub(4)..newest + 4).map(|id| read(Key::Id(id)))).await;
        read(Key::Id(fastrand::u64(..=newest))).await;
    };
    let read_cold = async || read(Key::Cold(now().div_duration_f64(COLD_KEY_EVERY) as u64)).await;
    let update = async || {
        // Some rows change seldom, so that a wrong value has time to be seen.
        let row = fastrand::u64(..ROWS).min(fastrand::u64(..ROWS));
        write(Key::Row(row), database.versions[row as usize].raise()).await;
    };
    let insert = async || write(Key::Id(database.inserts.raise() - 1), 1).await;
    tokio::join!(
        join_all((0..4).map(|_| worker.repeat(12, read_rows))),
        worker.repeat(20, read_new_ids),
        worker.repeat(20, read_cold),
        join_all((0..2).map(|_| worker.repeat(120, update))),
        worker.repeat(120, insert),
    );
}

#[derive(Clone)]
struct Loader {
    database: Arc<Database>,
    recorder: Recorder,
}

impl Loader {
    /// Reads first and sleeps afterwards, which is how an old value gets back into a cache.
    async fn load(self, key: Key) -> Result<Option<u64>, Infallible> {
        let began = now();
        let version = match key {
            Key::Row(row) => self.database.versions[row as usize].get(),
            Key::Id(id) => u64::from(id < self.database.inserts.get()),
            Key::Cold(_) => 1,
        };
        up_to(if fastrand::u8(..10) == 0 { 60 } else { 4 }).await;
        self.recorder.record(began, Operation::Load(key));
        Ok((version > 0).then_some(version))
    }
}

enum Caches {
    /// For rows, ids and cold keys.
    Seawall([Cache<u64, u64>; 3]),
    Usual(CacheAside, Loader),
}

impl Caches {
    async fn seawall(worker: &Worker, loader: &Loader) -> Self {
        // Long enough that only a fault, not a busy machine, cuts a worker off.
        let settings = || Seawall::builder().timeout(Duration::from_secs(1));
        // A read that gave up on a slow first connection would load for itself, with no fault to blame.
        let wall = loop {
            match settings().connect(&worker.config.url).await {
                Ok(wall) => break wall,
                Err(_) => up_to(200).await,
            }
        };
        let builder = |name| {
            let origin = Origin::new("files").max_concurrent(BUDGET);
            wall.cache(name)
                .ttl(Duration::from_secs(3600))
                .origin(origin)
        };
        let load = |key: fn(u64) -> Key| {
            let loader = loader.clone();
            move |number| loader.clone().load(key(number))
        };
        let database = loader.database.clone();
        let gate = Gate::bloom(200, move |sink: KeySink<u64>| {
            let count = database.inserts.get();
            async move {
                up_to(100).await;
                (0..count).for_each(|id| sink.add(&id));
                Ok::<_, Infallible>(())
            }
        });
        // One worker has no local tier for rows, and so sees all that Redis holds.
        let capacity = if worker.config.worker == 0 {
            0
        } else {
            1 << 20
        };
        let rows = builder("rows")
            .local_capacity(capacity)
            .tags(|&row, _| vec![tag_of(row)]);
        let caches = [
            rows.build(load(Key::Row)),
            builder("ids").gate(gate).build(load(Key::Id)),
            builder("cold").build(load(Key::Cold)),
        ];
        Self::Seawall(caches.map(Result::unwrap))
    }

    async fn read(&self, key: Key) -> Option<Operation> {
        let (version, is_stale) = match self {
            Self::Usual(cache, loader) => (cache.get(key, loader.clone().load(key)).await?, false),
            Self::Seawall(caches) => {
                let (cache, number) = cache_of(caches, key);
                let entry = cache.get_entry(&number).await.ok()?;
                entry.map_or((0, false), |entry| (*entry.value, entry.is_stale))
            }
        };
        Some(Operation::Read {
            key,
            version,
            is_stale,
        })
    }

    /// Returns whether the invalidation was confirmed.
    async fn invalidate(&self, key: Key) -> bool {
        let (cache, number) = match self {
            Self::Usual(cache, _) => return cache.delete(key).await,
            Self::Seawall(caches) => cache_of(caches, key),
        };
        let outcome = match (key, fastrand::u8(..100)) {
            (_, 0) => cache.clear().await,
            (Key::Row(row), 1..10) => cache.invalidate_tag(&tag_of(row)).await,
            _ => cache.invalidate(&number).await,
        };
        assert!(
            matches!(outcome, Ok(()) | Err(Error::Deferred { .. })),
            "{outcome:?}"
        );
        outcome.is_ok()
    }
}

fn cache_of([rows, ids, cold]: &[Cache<u64, u64>; 3], key: Key) -> (&Cache<u64, u64>, u64) {
    match key {
        Key::Row(number) => (rows, number),
        Key::Id(number) => (ids, number),
        Key::Cold(number) => (cold, number),
    }
}

fn tag_of(row: u64) -> String {
    (row % TAGS).to_string()
}
