//! What the local tier adds to a process's resident memory. Each figure has a new process.

use std::collections::HashMap;
use std::convert::Infallible;
use std::hint::black_box;

use harness::usage::resident_bytes;
use harness::{SEAWALL, Sheet, Target, Unit};
use serde_json::json;
use testkit::{Child, Redis, Role};

use crate::contenders::*;
use crate::crowd::fill;
use crate::database::{Database, ROWS};
use crate::fleet;
use crate::keys::key_of;
use crate::product::{Product, Size};

pub const ROLE: &str = "memory";
const SHAPE: &str = "shape";
const ENTRIES: u64 = 500_000;

pub async fn overhead(sheet: &mut Sheet) {
    for_each!([Seawall, Moka], measure_overhead(sheet));
}

pub async fn bound(sheet: &mut Sheet) {
    for (size, capacity) in [(Size::SMALL, 20_000_000), (Size::LARGE, 64_000_000)] {
        for_each!([Seawall, Moka], measure_bound(sheet, size, capacity));
    }
}

/// Values of many small allocations, which their encoded size says little about.
pub async fn shapes(sheet: &mut Sheet) {
    for shape in [
        "small JSON",
        "nested JSON",
        "maps",
        "vectors of small objects",
        "short strings",
    ] {
        let mut child = Child::spawn_program(ROLE, &[SHAPE, shape]);
        let row = sheet.row(
            &format!("Memory over the capacity, in {shape}"),
            Unit::Factor,
            Target::AtMost(2.0),
        );
        row.record(SEAWALL, fleet::number(&mut child).await);
    }
}

async fn overfill<V: seawall::Value>(role: &Role, make: fn(u64) -> V) {
    const CAPACITY: usize = 32_000_000;
    let wall = seawall::Seawall::connect(NO_REDIS).await.unwrap();
    let load = move |id| async move { Ok::<_, Infallible>(Some(make(id))) };
    let before = resident_bytes();
    let cache = wall
        .cache("values")
        .local_capacity(CAPACITY)
        .build(load)
        .unwrap();
    for id in 0.. {
        cache.get(&id).await.unwrap();
        if id % 1000 == 0 && id > 3 * cache.stats().local_entries {
            break;
        }
    }
    role.say(((resident_bytes() - before) / CAPACITY as f64).to_string());
}

pub async fn play(role: Role) {
    if role.arg(0) == SHAPE {
        return match role.arg(1) {
            "small JSON" => overfill(&role, |id| json!({ "id": id, "ok": true })).await,
            "nested JSON" => {
                overfill(
                    &role,
                    |id| json!({ "a": { "b": [{ "c": id }, { "d": "e" }] } }),
                )
                .await
            }
            "maps" => {
                overfill(&role, |id| {
                    HashMap::<_, _>::from_iter((id..id + 20).map(|n| (n.to_string(), n)))
                })
                .await
            }
            "short strings" => overfill(&role, |id| id.to_string()).await,
            _ => {
                overfill(&role, |id| {
                    Vec::from_iter((id..id + 33).map(|n| (n.to_string(), n)))
                })
                .await
            }
        };
    }
    for_named!(role.arg(0), [Seawall, Moka], grow(role));
}

async fn measure_overhead<C: Contender>(sheet: &mut Sheet) {
    let (cached, plain) = growth::<C>(Size::SMALL, 512_000_000, ENTRIES).await;
    let label = "Memory an entry, beyond its key and value";
    let row = sheet.row(label, Unit::Bytes, Target::AtMost(150.0));
    row.record(C::NAME, cached / ENTRIES as f64 - plain);
}

async fn measure_bound<C: Contender>(sheet: &mut Sheet, size: Size, capacity: u64) {
    let keys = (10 * capacity / size.sample_json().len() as u64).min(ROWS);
    let (cached, _) = growth::<C>(size, capacity, keys).await;
    let label = format!("Memory over the capacity, in values of {}", size.label());
    let row = sheet.row(&label, Unit::Factor, Target::AtMost(1.5));
    row.record(C::NAME, cached / capacity as f64);
}

/// The bytes that reading `keys` keys adds, and those of one key and value in a plain vector.
async fn growth<C: Contender>(size: Size, capacity: u64, keys: u64) -> (f64, f64) {
    let redis = Redis::start();
    let (url, capacity, keys) = (redis.url(), capacity.to_string(), keys.to_string());
    let mut child = Child::spawn_program(
        ROLE,
        &[C::NAME, &url, &size.0.to_string(), &capacity, &keys],
    );
    let plain = fleet::number(&mut child).await;
    (fleet::number(&mut child).await, plain)
}

async fn grow<C: Contender>(role: Role) {
    let before = resident_bytes();
    let pair = |id| (key_of(id), Product::new(id, 0, Size::SMALL));
    let plain: Vec<_> = black_box((0..ENTRIES).map(pair).collect());
    role.say(((resident_bytes() - before) / plain.len() as f64).to_string());

    let size = Size(role.arg(2).parse().unwrap());
    let mut setup = Setup::new(role.arg(1), Database::instant(size));
    setup.capacity = role.arg(3).parse().unwrap();
    let keys: u64 = role.arg(4).parse().unwrap();
    warm_up::<C>().await;
    // Before connecting, since a tier may set its table aside at once.
    let before = resident_bytes();
    let cache = C::connect(&setup).await;
    fill(&cache, 0..keys).await;
    role.say((resident_bytes() - before).to_string());
}

/// Brings in the program's code and threads, which are not the tier's.
pub async fn warm_up<C: Contender>() {
    let redis = Redis::start();
    let mut setup = Setup::new(&redis.url(), Database::instant(Size::SMALL));
    setup.capacity = 10_000;
    fill(&C::connect(&setup).await, 0..500).await;
}
