//! What the invalidation log costs Redis as the fleet grows. The members share this process.

use std::time::Duration;

use harness::usage::share_of_a_core;
use harness::{SEAWALL, Sheet, Target, Unit, quantile};
use testkit::Redis;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::contenders::*;
use crate::database::Database;
use crate::keys::key_of;
use crate::product::Size;

const SPAN: Duration = Duration::from_secs(3);
const STEADY_RATE: u32 = 1000;
const FLOOD_TASKS: usize = 512;

pub async fn round(sheet: &mut Sheet) {
    for members in [4, 8, 50, 500] {
        measure(sheet, members).await;
    }
}

async fn measure(sheet: &mut Sheet, members: usize) {
    let redis = Redis::start();
    let mut setup = Setup::new(&redis.url(), Database::instant(Size::SMALL));
    setup.capacity = 1_000_000;
    let mut fleet = Vec::new();
    for _ in 0..members {
        let member = Seawall::connect(&setup).await;
        member.get(&key_of(0)).await.unwrap();
        fleet.push(member);
    }
    fleet[0].invalidate(&key_of(0)).await;

    let (idle, ()) = share_of_a_core(&redis, sleep(SPAN)).await;
    let (busy, calls) = share_of_a_core(&redis, write_steadily(&fleet)).await;
    let deferred = calls.iter().filter(|(_, is_ok)| !is_ok).count() as f64 / calls.len() as f64;
    let waits = Vec::from_iter(calls.iter().map(|(wait, _)| *wait));
    let label = format!("{members} members: Redis's CPU, idle");
    let mut record =
        |label, unit, target, value| sheet.row(label, unit, target).record(SEAWALL, value);
    record(&label, Unit::Share, Target::AtMost(0.2), idle);
    record(
        "… at 1,000 invalidations a second",
        Unit::Share,
        Target::AtMost(if members <= 8 { 0.2 } else { 0.3 }),
        busy,
    );
    let median = Target::AtMost(if members <= 50 { 0.008 } else { 0.08 });
    let label = "… `invalidate` then, median";
    record(label, Unit::Seconds, median, quantile(&waits, 0.5));
    record("… p99", Unit::Seconds, Target::None, quantile(&waits, 0.99));
    if members == 500 {
        record(
            "… calls that gave `Deferred`",
            Unit::Share,
            Target::AtMost(0.0),
            deferred,
        );
    } else {
        assert_eq!(deferred, 0.0);
    }
    if members == 4 {
        let rate = flood(&fleet).await;
        record(
            "… invalidations, 512 at once",
            Unit::PerSecond,
            Target::AtLeast(50_000.0),
            rate,
        );
    }
}

/// The members take turns, so few calls can share a batch. Gives each call's seconds, and whether it
/// returned `Ok`.
async fn write_steadily(fleet: &[Seawall]) -> Vec<(f64, bool)> {
    let (began, mut writes) = (Instant::now(), JoinSet::new());
    for (number, writer) in (0..SPAN.as_secs() * u64::from(STEADY_RATE)).zip(fleet.iter().cycle()) {
        sleep_until(began + Duration::from_secs(number) / STEADY_RATE).await;
        let writer = writer.clone();
        writes.spawn(async move {
            let began = Instant::now();
            let is_ok = writer.try_invalidate(&key_of(number)).await;
            (began.elapsed().as_secs_f64(), is_ok)
        });
    }
    writes.join_all().await
}

/// Invalidations a second, each of one key and waited for.
async fn flood(fleet: &[Seawall]) -> f64 {
    let (began, mut tasks) = (Instant::now(), JoinSet::new());
    for writer in fleet.iter().cycle().take(FLOOD_TASKS) {
        let writer = writer.clone();
        tasks.spawn(async move {
            let mut count = 0;
            while began.elapsed() < SPAN {
                writer.invalidate(&key_of(fastrand::u64(..1_000_000))).await;
                count += 1;
            }
            count
        });
    }
    tasks.join_all().await.into_iter().sum::<u64>() as f64 / began.elapsed().as_secs_f64()
}
