//! C2 on a recorded history of readers and writers whose links are delayed and cut at random.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use parking_lot::Mutex;
use testkit::Proxy;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::database::Database;
use crate::fleet::*;

const KEYS: u64 = 4;

/// A read that returned `version` after `announced` had been invalidated with `Ok`.
#[derive(Debug)]
struct Read {
    announced: u64,
    version: u64,
}

#[derive(Default)]
struct History {
    announced: [AtomicU64; KEYS as usize],
    reads: Mutex<Vec<Read>>,
    writes: AtomicU64,
}

async fn read(cache: Rows, history: Arc<History>, mut random: fastrand::Rng, end: Instant) {
    while Instant::now() < end {
        let id = random.u64(..KEYS);
        let announced = history.announced[id as usize].load(SeqCst);
        let entry = cache.get_entry(&id).await.unwrap().unwrap();
        // Only a process that is cut off answers stale here, and C2 doesn't cover that.
        if !entry.is_stale {
            let version = *entry.value;
            history.reads.lock().push(Read { announced, version });
        }
        sleep(ms(random.u64(..2))).await;
    }
}

async fn write(
    (cache, db): (Rows, Database),
    history: Arc<History>,
    mut random: fastrand::Rng,
    end: Instant,
) {
    while Instant::now() < end {
        let id = random.u64(..KEYS);
        let version = {
            let mut state = db.state();
            state.latency = ms(random.u64(..8));
            let row = state.rows.get_mut(&id).unwrap();
            *row += 1;
            *row
        };
        let outcome = match random.u8(..10) {
            0 => cache.clear().await,
            1 | 2 => cache.invalidate_tag(&id.to_string()).await,
            _ => cache.invalidate(&id).await,
        };
        if outcome.is_ok() {
            history.announced[id as usize].fetch_max(version, SeqCst);
            history.writes.fetch_add(1, SeqCst);
        }
        sleep(ms(random.u64(..10))).await;
    }
}

async fn disturb(proxies: &[Proxy], mut random: fastrand::Rng, end: Instant) {
    while Instant::now() < end {
        let proxy = &proxies[random.usize(..proxies.len())];
        match random.u8(..12) {
            0 => proxy.cut(),
            1..4 => proxy.delay_requests(ms(random.u64(..20))),
            4..7 => proxy.delay_replies(ms(random.u64(..20))),
            _ => proxy.heal(),
        }
        sleep(ms(random.u64(..40))).await;
    }
}

/// Gives the reads that broke C2.
async fn run(set: fn(Settings) -> Settings) -> Vec<Read> {
    let fleet = Fleet::start();
    fleet.db.fill(0..KEYS);
    let proxies: Vec<_> = (0..4).map(|_| fleet.redis().proxy()).collect();
    let mut caches = Vec::new();
    for (proxy, capacity) in proxies.iter().zip([0, 1 << 20, 1 << 20, 1 << 20]) {
        let wall = patient_wall(&fleet.redis().url_via(proxy)).await;
        let settings = wall.cache("rows").local_capacity(capacity);
        let settings = settings.tags(|id: &u64, _: &u64| [id.to_string()]);
        // So that what is held during a cut counts as stale at once.
        caches.push(fleet.build(set(settings.outage_ttl(ms(0)))));
    }
    caches[0].clear().await.unwrap();

    let (history, mut random) = (Arc::new(History::default()), fastrand::Rng::with_seed(7));
    while history.writes.load(SeqCst) < 300 {
        let (mut tasks, end) = (JoinSet::new(), Instant::now() + ms(2000));
        for cache in &caches {
            for _ in 0..4 {
                tasks.spawn(read(cache.clone(), history.clone(), random.fork(), end));
            }
            let member = (cache.clone(), fleet.db.clone());
            tasks.spawn(write(member, history.clone(), random.fork(), end));
        }
        disturb(&proxies, random.fork(), end).await;
        tasks.join_all().await;
    }
    let mut reads = std::mem::take(&mut *history.reads.lock());
    assert!(reads.len() > 300, "only {} reads", reads.len());
    reads.retain(|read| read.version < read.announced);
    reads
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs redis-server"]
async fn no_read_is_older_than_an_invalidation_before_it() {
    let old = run(|settings| settings).await;
    assert!(old.is_empty(), "{old:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs redis-server"]
async fn the_check_fails_writers_that_do_not_wait() {
    assert!(!run(Settings::eventual).await.is_empty());
}
