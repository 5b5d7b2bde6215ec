//! What routine operations cost: a planned failover, a member that is killed, and a calm fleet.

use std::time::{Duration, Instant};

use harness::{SEAWALL, Sheet, Target, Unit, quantile};
use testkit::{Access, Deployment, Redis, Topology};
use tokio::task::block_in_place;
use tokio::time::sleep;

use crate::contenders::*;
use crate::crowd::fill;
use crate::database::Database;
use crate::keys::key_of;
use crate::product::Size;
use crate::{fleet, invalidate};

const KEYS: u64 = 10_000;
/// A new member has the longest trust, and a replica that has just started is not vouched for.
const WARM_UP: Duration = Duration::from_secs(6);

pub async fn round(sheet: &mut Sheet) {
    for_each!([Seawall, Moka], planned_failover(sheet));
    killed_member(sheet).await;
    calm_fleet(sheet).await;
}

/// The peer knows no Sentinels, so its second process is given the new primary's address.
async fn planned_failover<C: Contender>(sheet: &mut Sheet) {
    let deployment = Deployment::start(Topology::Sentinel, Access::Direct).steady();
    let database = Database::instant(Size::SMALL);
    let url_of = |node: usize| match C::NAME {
        SEAWALL => deployment.url(),
        _ => deployment.nodes[node].redis.url(),
    };
    let first = C::connect(&Setup::new(&url_of(0), database)).await;
    fill(&first, 0..KEYS).await;
    sleep(WARM_UP).await;
    let replica = block_in_place(|| {
        let replica = deployment.caught_up_replica_of(0);
        deployment.promote(replica);
        deployment.settle();
        replica
    });

    database.take_queries();
    let second = C::connect(&Setup::new(&url_of(replica), database)).await;
    fill(&second, 0..KEYS).await;
    let lost = database.take_queries() as f64 / KEYS as f64;
    let label = "A planned failover: entries that are loaded again";
    let row = sheet.row(label, Unit::Share, Target::AtMost(0.01));
    row.record(C::NAME, lost);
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
