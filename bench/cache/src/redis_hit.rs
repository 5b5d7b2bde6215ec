//! Reads that a process with an empty local tier finds in Redis.

use std::time::Instant;

use harness::{Sheet, Target, Unit};
use testkit::Redis;

use crate::contenders::*;
use crate::crowd::fill;
use crate::database::Database;
use crate::product::Size;

pub async fn round(sheet: &mut Sheet) {
    for (size, keys) in [(Size::Small, 40_000), (Size::Large, 3_000)] {
        for_each!(
            [Seawall, Moka, AmalgamWithoutLock, MultiTier],
            measure(sheet, size, keys)
        );
    }
}

async fn measure<C: Contender>(sheet: &mut Sheet, size: Size, keys: u64) {
    let redis = Redis::start();
    let setup = Setup::new(&redis.url(), Database::instant(size));
    let rate = hits_a_second::<C>(&setup, keys).await;
    let label = format!("Redis hits, cold local tier, 64 tasks, {}", size.label());
    sheet
        .row(&label, Unit::PerSecond, Target::Times(2.0))
        .record(C::NAME, rate);
}

pub async fn hits_a_second<C: Contender>(setup: &Setup, keys: u64) -> f64 {
    let first = C::connect(setup).await;
    fill(&first, 0..keys).await;
    setup.database.take_queries();

    let second = C::connect(setup).await;
    let began = Instant::now();
    fill(&second, 0..keys).await;
    let rate = keys as f64 / began.elapsed().as_secs_f64();
    assert_eq!(setup.database.take_queries(), 0, "{} missed Redis", C::NAME);
    rate
}
