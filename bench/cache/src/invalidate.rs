//! One of four processes invalidates a key that they all hold.

use std::time::{Duration, Instant};

use harness::{Link, Sheet, Target, Unit, bare, quantile};
use testkit::{Redis, Role};

use crate::contenders::*;
use crate::database::Database;
use crate::fleet;
use crate::keys::key_of;
use crate::product::Size;

pub const ROLE: &str = "reader";

pub async fn round(sheet: &mut Sheet) {
    for (link_millis, writes) in [(None, 300), (Some(1), 100)] {
        for_each!(
            [Seawall, AmalgamWithoutLock],
            measure(sheet, link_millis, writes)
        );
    }
}

pub async fn play(role: Role) {
    for_named!(role.arg(0), [Seawall, AmalgamWithoutLock], read(role));
}

async fn measure<C: Invalidating>(sheet: &mut Sheet, link_millis: Option<u64>, writes: u64) {
    let (redis, database) = (Redis::start(), Database::instant(Size::SMALL));
    let link = Link::new(&redis, link_millis);
    let cache = C::connect(&Setup::new(&link.url, database)).await;
    let mut readers = fleet::start::<C>(ROLE, &link.url, 3).await;
    let key = key_of(0);
    let timed_invalidate = async || {
        let began = Instant::now();
        cache.invalidate(&key).await;
        began.elapsed().as_secs_f64()
    };
    // On a new Redis, Seawall's first write waits for processes that it may not know of.
    timed_invalidate().await;

    let (mut spaced, mut old_reads) = (Vec::new(), 0);
    for version in 1..=writes {
        tokio::time::sleep(Duration::from_millis(2)).await;
        database.set_version(version);
        spaced.push(timed_invalidate().await);
        let seen = fleet::ask(&mut readers, &version.to_string()).await;
        old_reads += seen.iter().filter(|seen| **seen < version as f64).count();
        cache.get(&key).await.unwrap();
    }
    let mut back_to_back = Vec::new();
    for _ in 0..writes {
        back_to_back.push(timed_invalidate().await);
    }

    let (label, target) = match link_millis {
        None => ("`invalidate`, 4 processes".into(), Target::Times(1.0 / 3.0)),
        Some(millis) => (
            format!("`invalidate`, 4 processes, a link of {millis} ms"),
            Target::None,
        ),
    };
    for (label, seconds) in [
        (&*label, spaced),
        ("… one straight after another", back_to_back),
    ] {
        let row = sheet.row(label, Unit::Seconds, target);
        row.record(C::NAME, quantile(&seconds, 0.5));
        row.record_limit("two round trips", 2.0 * bare::round_trip(link.port));
    }
    let label = "… old values that other processes then read";
    let row = sheet.row(label, Unit::Share, Target::AtMost(0.0));
    row.record(C::NAME, old_reads as f64 / (3 * writes) as f64);
}

/// Hears the database's new version, and says the one that the cache gives.
async fn read<C: Contender>(mut role: Role) {
    let database = Database::instant(Size::SMALL);
    let cache = C::connect(&Setup::new(role.arg(1), database)).await;
    role.say("ready");
    loop {
        database.set_version(role.hear().await.parse().unwrap());
        let version = cache.get(&key_of(0)).await.unwrap().unwrap();
        role.say(version.to_string());
    }
}
