//! Reads of keys that don't exist, against a million that do.

use std::convert::Infallible;

use harness::programs::java;
use harness::{SEAWALL, Sheet, Target, Unit};
use seawall::{Gate, KeySink};
use testkit::Redis;

use crate::contenders::*;
use crate::crowd::fill;
use crate::database::{Database, ROWS};
use crate::entrant::Entrant;
use crate::fleet;
use crate::keys::key_of;
use crate::product::Size;
use crate::stopwatch::seconds_a_call;

const UNKNOWN: u64 = 1_000_000;
/// The peers have no gate, so a sample tells their share.
const UNKNOWN_FOR_PEERS: u64 = 20_000;
const DENIED_KEYS: usize = 100_000;

pub async fn flood(sheet: &mut Sheet) {
    measure_flood::<SeawallGated>(sheet, UNKNOWN).await;
    for_each!(
        [Moka, AmalgamWithoutLock, MultiTier],
        measure_flood(sheet, UNKNOWN_FOR_PEERS)
    );

    let (redis, database) = (Redis::start(), Database::instant(Size::SMALL));
    let gate = Gate::whitelist(|sink: KeySink<u64>| async move {
        (0..ROWS).for_each(|id| sink.add(&id));
        Ok::<_, Infallible>(())
    });
    let cache = numbered(&Setup::new(&redis.url(), database), gate).await;
    for id in ROWS..ROWS + UNKNOWN {
        assert!(cache.get(&id).await.unwrap().is_none());
    }
    let mut record =
        |label, unit, target, value| sheet.row(label, unit, target).record(SEAWALL, value);
    let passed = UNKNOWN - cache.stats().gate_denials;
    record(
        "… through a whitelist",
        Unit::Count,
        Target::AtMost(0.0),
        passed as f64,
    );
    record(
        "… queries of its self-check",
        Unit::Count,
        Target::None,
        database.take_queries() as f64,
    );
}

async fn measure_flood<C: Contender>(sheet: &mut Sheet, unknown: u64) {
    let (redis, database) = (Redis::start(), Database::instant(Size::SMALL));
    let cache = C::connect(&Setup::new(&redis.url(), database)).await;
    fill(&cache, ROWS..ROWS + unknown).await;
    // The keys are distinct, so each one that reaches Redis goes on to the database.
    let label = "1M unknown keys: reach Redis or the database";
    let row = sheet.row(label, Unit::Share, Target::AtMost(0.002));
    row.record(C::NAME, database.take_queries() as f64 / unknown as f64);
}

pub async fn denial(sheet: &mut Sheet) {
    let redis = Redis::start();
    let setup = Setup::new(&redis.url(), Database::instant(Size::SMALL));
    let mut cache = SeawallGated::connect(&setup).await;
    // Read once, so that the few that the filter lets through are cached absences.
    let unknown = ROWS..ROWS + DENIED_KEYS as u64;
    fill(&cache, unknown.clone()).await;
    fill(&cache, 0..1).await;
    let unknown = Vec::from_iter(unknown.map(key_of));
    let denial = seconds_a_call(1, async |number| {
        assert!(matches!(
            cache.get(&unknown[number % DENIED_KEYS]).await,
            Ok(None)
        ));
    });
    let hit = cache.hit(&[key_of(0)], 1).await;

    let mut redisson = java("BloomDenials", &[&redis.url(), &ROWS.to_string(), "0.001"]);
    let row = sheet.row(
        "Denial by a Bloom filter of 1M keys",
        Unit::Seconds,
        Target::Times(20.0),
    );
    row.record(SEAWALL, denial);
    row.record(
        "Redisson's `RBloomFilter`",
        fleet::number(&mut redisson).await,
    );
    let row = sheet.row(
        "… as a multiple of a local hit",
        Unit::Factor,
        Target::AtMost(2.0),
    );
    row.record(SEAWALL, denial / hit);
}
