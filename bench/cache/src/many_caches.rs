//! A process with hundreds of caches on one connection, each with one entry.

use std::process;
use std::time::{Duration, Instant};

use harness::usage::{cpu_seconds, resident_bytes, share_of_a_core};
use harness::{Sheet, Target, Unit};
use testkit::{Child, Redis, Role};

use crate::contenders::*;
use crate::database::Database;
use crate::fleet;
use crate::keys::key_of;
use crate::memory::warm_up;
use crate::product::Size;
use crate::stopwatch::seconds_a_call;

pub const ROLE: &str = "caches";
const IDLE: Duration = Duration::from_secs(3);

pub async fn round(sheet: &mut Sheet) {
    for count in [200, 2000] {
        for_each!([Seawall, Moka], measure(sheet, count));
    }
}

pub async fn play(role: Role) {
    for_named!(role.arg(0), [Seawall, Moka], build(role));
}

async fn measure<C: Contender>(sheet: &mut Sheet, count: usize) {
    let redis = Redis::start();
    let mut child = Child::spawn_program(ROLE, &[C::NAME, &redis.url(), &count.to_string()]);
    let [hit, built_in, bytes] = fleet::numbers(&mut child).await;
    let (of_redis, of_process) = share_of_a_core(&redis, fleet::number(&mut child)).await;
    for (label, unit, value) in [
        (
            &*format!("Local hit, {count} caches in turn"),
            Unit::Seconds,
            hit,
        ),
        ("… building them all", Unit::Seconds, built_in),
        ("… memory a cache", Unit::Bytes, bytes),
        ("… the process's CPU, idle", Unit::Share, of_process),
        ("… Redis's CPU, idle", Unit::Share, of_redis),
    ] {
        sheet.row(label, unit, Target::None).record(C::NAME, value);
    }
}

async fn build<C: Sibling>(role: Role) {
    let setup = Setup::new(role.arg(1), Database::instant(Size::SMALL));
    let (count, key): (usize, _) = (role.arg(2).parse().unwrap(), key_of(0));
    warm_up::<C>().await;
    let first = C::connect(&setup).await;
    let (before, began) = (resident_bytes(), Instant::now());
    let sibling = |number| first.sibling(&format!("cache-{number}"), &setup);
    let caches = Vec::from_iter((0..count).map(sibling));
    let built_in = began.elapsed().as_secs_f64();
    for cache in &caches {
        cache.get(&key).await.unwrap();
    }
    let hit = seconds_a_call(1, async |number| {
        assert!(matches!(
            caches[number % count].get(&key).await,
            Ok(Some(_))
        ));
    });
    fleet::say(
        &role,
        [hit, built_in, (resident_bytes() - before) / count as f64],
    );

    let before = cpu_seconds(process::id());
    tokio::time::sleep(IDLE).await;
    fleet::say(
        &role,
        [(cpu_seconds(process::id()) - before) / IDLE.as_secs_f64()],
    );
}
