//! How long writers wait: for a member that is killed or blocked, and in a calm fleet.

use std::time::{Duration, Instant};

use harness::{SEAWALL, Sheet, Target, Unit, quantile};
use testkit::Redis;
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::contenders::*;
use crate::database::Database;
use crate::keys::key_of;
use crate::product::Size;
use crate::{fleet, invalidate};

/// A new member has the longest trust.
const WARM_UP: Duration = Duration::from_secs(6);

pub async fn round(sheet: &mut Sheet) {
    killed_member(sheet).await;
    blocked_member(sheet).await;
    calm_fleet(sheet).await;
}

async fn killed_member(sheet: &mut Sheet) {
    let redis = Redis::start();
    let writer = Seawall::connect(&Setup::new(&redis.url(), Database::instant(Size::SMALL))).await;
    let mut members = fleet::start::<Seawall>(invalidate::ROLE, &redis.url(), 10).await;
    sleep(WARM_UP).await;
    let mut waits = Vec::new();
    for member in &mut members {
        member.kill();
        waits.push(time_invalidation(&writer).await);
    }
    let label = "`invalidate` just after a member is killed, longest of 10";
    let row = sheet.row(label, Unit::Seconds, Target::AtMost(0.3));
    row.record(SEAWALL, quantile(&waits, 1.0));
}

async fn blocked_member(sheet: &mut Sheet) {
    let redis = Redis::start();
    let setup = Setup::new(&redis.url(), Database::instant(Size::SMALL));
    let writer = Seawall::connect(&setup).await;
    // Writers wait a second in a new epoch.
    time_invalidation(&writer).await;
    let (tell_blocked, blocked) = oneshot::channel();
    let member = std::thread::spawn(move || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build().unwrap().block_on(async {
            let member = Seawall::connect(&setup).await;
            member.get(&key_of(0)).await.unwrap();
            tell_blocked.send(()).unwrap();
            std::thread::sleep(Duration::from_secs(2));
        });
    });
    blocked.await.unwrap();
    let mut longest = 0_f64;
    while !member.is_finished() {
        longest = longest.max(time_invalidation(&writer).await);
    }
    let label = "The longest `invalidate` while a member's runtime is blocked for 2 s";
    let row = sheet.row(label, Unit::Seconds, Target::AtMost(0.05));
    row.record(SEAWALL, longest);
}

async fn calm_fleet(sheet: &mut Sheet) {
    let redis = Redis::start();
    let writer = Seawall::connect(&Setup::new(&redis.url(), Database::instant(Size::SMALL))).await;
    let _members = fleet::start::<Seawall>(invalidate::ROLE, &redis.url(), 10).await;
    time_invalidation(&writer).await;
    let mut waits = Vec::new();
    for _ in 0..300 {
        waits.push(time_invalidation(&writer).await);
    }
    let label = "`invalidate`, 11 processes, one straight after another";
    let row = sheet.row(label, Unit::Seconds, Target::AtMost(0.002));
    row.record(SEAWALL, quantile(&waits, 0.5));
}

async fn time_invalidation(writer: &Seawall) -> f64 {
    let began = Instant::now();
    writer.invalidate(&key_of(0)).await;
    began.elapsed().as_secs_f64()
}
