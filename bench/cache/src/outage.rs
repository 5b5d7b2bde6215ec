//! Redis is frozen for 3 s under 4,000 reads a second. Nine in ten are of keys that are held.

use std::time::Duration;

use harness::{Sheet, Target, Unit};
use testkit::Redis;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::contenders::*;
use crate::crowd::fill;
use crate::database::Database;
use crate::keys::key_of;

const HELD_KEYS: u64 = 1000;
const READS_A_SECOND: u64 = 4000;
/// Reads go on for a second after the thaw, since recovery must not flood the database either.
const READS: u64 = 4 * READS_A_SECOND;
const THAW_AT: u64 = 3 * READS_A_SECOND;

pub async fn round(sheet: &mut Sheet) {
    for_each!(
        [Seawall, Moka, Amalgam, AmalgamWithoutLock, MultiTier],
        measure(sheet)
    );
}

async fn measure<C: Contender>(sheet: &mut Sheet) {
    let (redis, database) = (Redis::start(), Database::slow());
    let mut setup = Setup::new(&redis.url(), database);
    setup.expects_outage = true;
    let cache = C::connect(&setup).await;
    fill(&cache, 0..HELD_KEYS).await;
    database.take_peak();

    redis.freeze();
    let began = Instant::now();
    let mut reads = JoinSet::new();
    for number in 0..READS {
        let due = began + Duration::from_secs(number) / READS_A_SECOND as u32;
        sleep_until(due).await;
        if number == THAW_AT {
            redis.thaw();
        }
        let held = number % 10 != 0;
        let key = key_of(if held {
            fastrand::u64(..HELD_KEYS)
        } else {
            HELD_KEYS + number
        });
        let cache = cache.clone();
        reads.spawn(async move { (held, cache.get(&key).await.is_err(), due.elapsed()) });
    }
    let reads = reads.join_all().await;
    let errors = |of_held| {
        reads
            .iter()
            .filter(|(held, failed, _)| *held == of_held && *failed)
            .count() as f64
    };
    let slowest = reads.iter().map(|(.., took)| *took).max().unwrap();

    let mut record =
        |label, unit, target, value| sheet.row(label, unit, target).record(C::NAME, value);
    let label = "Redis frozen 3 s, 4,000 reads/s: slowest read";
    record(
        label,
        Unit::Seconds,
        Target::AtMost(0.25),
        slowest.as_secs_f64(),
    );
    record(
        "… queries at once",
        Unit::Count,
        Target::AtMost(BUDGET as f64),
        database.take_peak() as f64,
    );
    record(
        "… errors, keys that are held",
        Unit::Count,
        Target::AtMost(0.0),
        errors(true),
    );
    record(
        "… errors, other keys",
        Unit::Count,
        Target::None,
        errors(false),
    );
}
