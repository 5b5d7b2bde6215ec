//! Many callers read 100,000 keys that are in neither tier, one key a call.

use harness::{Row, Sheet, Target, Unit};
use testkit::Redis;

use crate::contenders::*;
use crate::crowd::read_each;
use crate::database::Database;

const KEYS: u64 = 100_000;

pub async fn round(sheet: &mut Sheet) {
    for callers in [1000, 10_000] {
        for_each!(
            [SeawallBatched, Moka, AmalgamWithoutLock, MultiTier],
            measure(sheet, callers)
        );
        let seconds = Database::slow().time_a_query().await * KEYS as f64 / callers as f64;
        time(sheet).record_limit("the database's latency", seconds);
    }
}

async fn measure<C: Contender>(sheet: &mut Sheet, callers: usize) {
    let (redis, database) = (Redis::start(), Database::slow());
    let cache = C::connect(&Setup::new(&redis.url(), database)).await;
    let (seconds, _) = read_each(&cache, 0..KEYS, callers).await;

    let label = format!(
        "Cold start, 100,000 keys, {}k callers: queries",
        callers / 1000
    );
    let row = sheet.row(&label, Unit::Count, Target::Times(20.0));
    row.record(C::NAME, database.take_queries() as f64);
    let row = sheet.row(
        "… queries at once",
        Unit::Count,
        Target::AtMost(BUDGET as f64),
    );
    row.record(C::NAME, database.take_peak() as f64);
    time(sheet).record(C::NAME, seconds);
}

fn time(sheet: &mut Sheet) -> &mut Row {
    sheet.row("… time", Unit::Seconds, Target::None)
}
