//! 1,000 callers read 100,000 keys that are in neither tier, one key a call.

use std::time::Instant;

use harness::{Sheet, Target, Unit};
use testkit::Redis;

use crate::contenders::*;
use crate::crowd::read_each;
use crate::database::Database;

pub async fn round(sheet: &mut Sheet) {
    for_each!(
        [SeawallBatched, Moka, AmalgamWithoutLock, MultiTier],
        measure(sheet)
    );
}

async fn measure<C: Contender>(sheet: &mut Sheet) {
    let (redis, database) = (Redis::start(), Database::slow());
    let cache = C::connect(&Setup::new(&redis.url(), database)).await;
    let began = Instant::now();
    let errors = read_each(&cache, 0..100_000, 1000).await;
    let seconds = began.elapsed().as_secs_f64();

    let mut record =
        |label, unit, target, value| sheet.row(label, unit, target).record(C::NAME, value);
    let label = "Cold start, 100,000 keys, 1,000 callers: queries";
    record(
        label,
        Unit::Count,
        Target::Times(20.0),
        database.take_queries() as f64,
    );
    record(
        "  queries at once",
        Unit::Count,
        Target::AtMost(BUDGET as f64),
        database.take_peak() as f64,
    );
    record("  errors", Unit::Count, Target::AtMost(0.0), errors as f64);
    record("  time", Unit::Seconds, Target::None, seconds);
}
