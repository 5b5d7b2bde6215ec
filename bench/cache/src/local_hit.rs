//! Reads that the local tier answers, with Redis connected.

use std::hint::black_box;

use harness::{Sheet, Target, Unit};
use testkit::Redis;
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::contenders::*;
use crate::crowd::fill;
use crate::database::{Database, key_of};
use crate::product::Size;
use crate::stopwatch::seconds_a_call;

const ZIPF_KEYS: u64 = 100_000;
const ZIPF_READS: usize = 1 << 20;

pub async fn one_key(sheet: &mut Sheet) {
    for size in [Size::Small, Size::Large] {
        for_each!(
            [Seawall, Moka, Amalgam, MultiTier],
            read_one_key(sheet, size)
        );
    }
}

/// What it costs a hit that reads are sampled for the hot keys.
pub async fn sampling(sheet: &mut Sheet) {
    for (name, samples_keys) in [(Seawall::NAME, true), ("with private_keys", false)] {
        let redis = Redis::start();
        let mut setup = Setup::new(&redis.url(), Database::instant(Size::Small));
        setup.samples_keys = samples_keys;
        let (cache, key) = (Seawall::connect(&setup).await, key_of(0));
        fill(&cache, 0..1).await;
        let hit = async |_| assert!(matches!(cache.get(black_box(&key)).await, Ok(Some(_))));
        for (threads, label) in [(1, "1 thread"), (2, "2 threads")] {
            let label = format!("Local hit with sampling of hot keys, {label}");
            let row = sheet.row(&label, Unit::Seconds, Target::Times(1.0 / 1.1));
            row.record(name, seconds_a_call(threads, hit));
        }
    }
}

pub async fn zipf(sheet: &mut Sheet) {
    let reads = zipf_reads();
    for_each!(
        [Seawall, Moka, AmalgamWithoutLock, MultiTier],
        read_zipf(sheet, &reads)
    );
}

async fn read_one_key<C: Contender>(sheet: &mut Sheet, size: Size) {
    let redis = Redis::start();
    let cache = C::connect(&Setup::new(&redis.url(), Database::instant(size))).await;
    fill(&cache, 0..1).await;
    let key = key_of(0);
    let hit = async |_| assert!(matches!(cache.get(black_box(&key)).await, Ok(Some(_))));
    for (threads, label) in [(1, "1 thread"), (2, "2 threads")] {
        let label = format!("Local hit, one key, {}, {label}", size.label());
        let row = sheet.row(&label, Unit::Seconds, Target::Times(4.0));
        row.record(C::NAME, seconds_a_call(threads, hit));
    }

    let hits = |count: usize| {
        Handle::current().block_on(async {
            for number in 0..count {
                hit(number).await;
            }
        });
    };
    let counted = block_in_place(|| {
        // A thread's first call sets up its thread-locals.
        hits(1000);
        // `block_on` allocates once itself.
        let allocations = |count| allocation_counter::measure(|| hits(count)).count_total;
        allocations(1000) - allocations(0)
    });
    let label = format!("  allocations a hit, {}", size.label());
    let row = sheet.row(&label, Unit::Count, Target::AtMost(0.0));
    row.record(C::NAME, counted as f64 / 1000.0);
}

async fn read_zipf<C: Contender>(sheet: &mut Sheet, reads: &[String]) {
    let (redis, database) = (Redis::start(), Database::instant(Size::Small));
    let cache = C::connect(&Setup::new(&redis.url(), database)).await;
    fill(&cache, 0..ZIPF_KEYS).await;
    let hit = async |number: usize| {
        assert!(matches!(
            cache.get(&reads[number % ZIPF_READS]).await,
            Ok(Some(_))
        ));
    };
    let gets = redis.calls("GET");
    for (threads, label) in [(1, "1 thread"), (2, "2 threads")] {
        let label = format!("Local hit, Zipf over 100,000 keys, {label}");
        let row = sheet.row(&label, Unit::Seconds, Target::Times(3.0));
        row.record(C::NAME, seconds_a_call(threads, hit));
    }
    let strays = redis.calls("GET") - gets;
    assert!(strays < 1000, "{} asked Redis {strays} times", C::NAME);
}

/// Keys drawn with exponent 1, the same in every run.
fn zipf_reads() -> Vec<String> {
    let mut total = 0.0;
    let up_to_rank: Vec<f64> = (1..=ZIPF_KEYS)
        .map(|rank| {
            total += 1.0 / rank as f64;
            total
        })
        .collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut ids: Vec<u64> = (0..ZIPF_KEYS).collect();
    random.shuffle(&mut ids);
    let mut draw = || {
        let point = random.f64() * total;
        key_of(ids[up_to_rank.partition_point(|sum| *sum < point)])
    };
    (0..ZIPF_READS).map(|_| draw()).collect()
}
