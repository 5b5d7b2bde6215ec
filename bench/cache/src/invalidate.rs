//! One of four processes invalidates a key that they all hold.

use std::time::{Duration, Instant};

use harness::{Sheet, Target, Unit, quantile};
use testkit::{Redis, Role};

use crate::contenders::*;
use crate::database::{Database, key_of};
use crate::fleet;
use crate::product::Size;

pub const ROLE: &str = "reader";
const WRITES: u64 = 300;

pub async fn round(sheet: &mut Sheet) {
    for_each!([Seawall, AmalgamWithoutLock], measure(sheet));
}

pub async fn play(role: Role) {
    for_named!(role.arg(0), [Seawall, AmalgamWithoutLock], read(role));
}

async fn measure<C: Invalidating>(sheet: &mut Sheet) {
    let (redis, database) = (Redis::start(), Database::instant(Size::Small));
    let cache = C::connect(&Setup::new(&redis.url(), database)).await;
    let mut readers = fleet::start::<C>(ROLE, &redis.url(), 3).await;
    let key = key_of(0);
    let timed_invalidate = async || {
        let began = Instant::now();
        cache.invalidate(&key).await;
        began.elapsed().as_secs_f64()
    };
    // On a new Redis, Seawall's first write waits for processes that it may not know of.
    timed_invalidate().await;

    let (mut spaced, mut old_reads) = (Vec::new(), 0);
    for version in 1..=WRITES {
        tokio::time::sleep(Duration::from_millis(2)).await;
        database.set_version(version);
        spaced.push(timed_invalidate().await);
        let seen = fleet::ask(&mut readers, &version.to_string()).await;
        old_reads += seen.iter().filter(|seen| **seen < version as f64).count();
        cache.get(&key).await.unwrap();
    }
    let mut back_to_back = Vec::new();
    for _ in 0..WRITES {
        back_to_back.push(timed_invalidate().await);
    }

    let target = Target::Times(1.0 / 3.0);
    let row = sheet.row("Invalidate, 4 processes, median", Unit::Seconds, target);
    row.record(C::NAME, quantile(&spaced, 0.5));
    let row = sheet.row("  one straight after another", Unit::Seconds, target);
    row.record(C::NAME, quantile(&back_to_back, 0.5));
    let label = "  old values that other processes then read";
    let row = sheet.row(label, Unit::Share, Target::AtMost(0.0));
    row.record(C::NAME, old_reads as f64 / (3 * WRITES) as f64);
}

/// Hears the database's new version, and says the one that the cache gives.
async fn read<C: Contender>(mut role: Role) {
    let database = Database::instant(Size::Small);
    let cache = C::connect(&Setup::new(role.arg(1), database)).await;
    role.say("ready");
    loop {
        database.set_version(role.hear().await.parse().unwrap());
        let version = cache.get(&key_of(0)).await.unwrap().unwrap();
        role.say(version.to_string());
    }
}
