//! What a large Bloom filter costs, and how a new process comes by it.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use harness::usage::{of_redis, resident_bytes};
use harness::{SEAWALL, Sheet, Target, Unit};
use seawall::{Gate, KeySink};
use testkit::{Child, Redis, Role};

use crate::contenders::{Seawall, Setup, numbered};
use crate::database::Database;
use crate::fleet;
use crate::memory::warm_up;
use crate::product::Size;

pub const ROLE: &str = "gate";
const PROBES: u64 = 10_000_000;

pub async fn ten_million(sheet: &mut Sheet) {
    measure(sheet, 10_000_000).await;
}

pub async fn hundred_million(sheet: &mut Sheet) {
    measure(sheet, 100_000_000).await;
}

async fn measure(sheet: &mut Sheet, keys: u64) {
    let redis = Redis::start();
    let used = || of_redis(&redis, "used_memory");
    let (empty, start) = (used(), || {
        Child::spawn_program(ROLE, &[&redis.url(), &keys.to_string()])
    });
    let mut first = start();
    let [_, _, built_in] = fleet::numbers(&mut first).await;
    let mut second = start();
    let [bytes, scans, fetched_in] = fleet::numbers(&mut second).await;
    let in_redis = (used() - empty) / keys as f64;
    second.say("probe");
    let [passed, growth] = fleet::numbers(&mut second).await;

    let title = format!(
        "Gate of {}M keys: bytes a key in a process",
        keys / 1_000_000
    );
    for (label, unit, target, value) in [
        (
            &*title,
            Unit::Bytes,
            Target::AtMost(2.5),
            bytes / keys as f64,
        ),
        ("… in Redis", Unit::Bytes, Target::AtMost(2.5), in_redis),
        (
            "… unknown keys let through",
            Unit::Share,
            Target::AtMost(0.002),
            passed,
        ),
        (
            "… built by the first process in",
            Unit::Seconds,
            Target::None,
            built_in,
        ),
        (
            "… fetched by the next in",
            Unit::Seconds,
            Target::None,
            fetched_in,
        ),
        (
            "… scans by the next",
            Unit::Count,
            Target::AtMost(0.0),
            scans,
        ),
        (
            "… memory that 10M unknown keys add",
            Unit::Bytes,
            Target::None,
            growth,
        ),
    ] {
        sheet.row(label, unit, target).record(SEAWALL, value);
    }
}

pub async fn play(mut role: Role) {
    static SCANS: AtomicU64 = AtomicU64::new(0);

    let keys: u64 = role.arg(1).parse().unwrap();
    let gate = Gate::bloom(keys, move |sink: KeySink<u64>| async move {
        SCANS.fetch_add(1, Relaxed);
        let ids = futures_util::stream::iter((0..keys).map(Ok::<_, Infallible>));
        sink.add_all(ids).await
    });
    warm_up::<Seawall>().await;
    let (before, began) = (resident_bytes(), Instant::now());
    let cache = numbered(
        &Setup::new(role.arg(0), Database::instant(Size::SMALL)),
        gate,
    )
    .await;
    let seconds = began.elapsed().as_secs_f64();
    fleet::say(
        &role,
        [
            resident_bytes() - before,
            SCANS.load(Relaxed) as f64,
            seconds,
        ],
    );

    role.hear().await;
    let before = resident_bytes();
    for id in keys..keys + PROBES {
        cache.get(&id).await.unwrap();
    }
    let passed = 1.0 - cache.stats().gate_denials as f64 / PROBES as f64;
    fleet::say(&role, [passed, resident_bytes() - before]);
}
