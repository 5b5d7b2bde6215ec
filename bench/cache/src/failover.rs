//! How many entries a change of Redis's servers costs. Each case fills Redis, makes the change, and
//! has a new process read every key.

use std::time::Duration;

use harness::{SEAWALL, Sheet, Target, Unit};
use testkit::{Access, Deployment, Topology};
use tokio::task::block_in_place;
use tokio::time::sleep;

use crate::contenders::*;
use crate::crowd::fill;
use crate::database::Database;
use crate::keys::key_of;
use crate::product::Size;

const KEYS: u64 = 10_000;
/// How many keys are invalidated while the replica lags.
const CHANGED: u64 = 50;
/// A replica that has just started is not vouched for.
const WARM_UP: Duration = Duration::from_secs(4);
/// Long enough for every process to have noticed a change of servers.
const SETTLING: Duration = Duration::from_secs(2);

pub async fn round(sheet: &mut Sheet) {
    for_each!([Seawall, Moka], planned(sheet));
    for_each!([Seawall, Moka], crash(sheet));
    shards(sheet).await;
}

async fn planned<C: Contender>(sheet: &mut Sheet) {
    let deployment = Deployment::start(Topology::Sentinel, Access::Direct).steady();
    let database = Database::instant(Size::SMALL);
    let _first: C = filled(&deployment, database).await;
    let replica = block_in_place(|| {
        let replica = deployment.caught_up_replica_of(0);
        deployment.promote(replica);
        deployment.settle();
        replica
    });

    let (_, loads) = read_all::<C>(&url_of::<C>(&deployment, replica), database).await;
    record_loads::<C>(
        sheet,
        "A planned failover: entries that are loaded again",
        loads,
    );
}

async fn crash<C: Invalidating>(sheet: &mut Sheet) {
    let mut deployment = Deployment::start(Topology::Sentinel, Access::Direct);
    let database = Database::instant(Size::SMALL);
    let first: C = filled(&deployment, database).await;
    let replica = block_in_place(|| deployment.caught_up_replica_of(0));
    deployment.stall(replica);
    database.set_version(1);
    for id in 0..CHANGED {
        first.invalidate(&key_of(id)).await;
    }
    block_in_place(|| {
        deployment.nodes[0].redis.stop();
        deployment.await_promotion(replica);
    });
    sleep(SETTLING).await;

    let (second, loads) = read_all::<C>(&url_of::<C>(&deployment, replica), database).await;
    let label =
        "A crash, with a replica that lacks 50 invalidations: entries that are loaded again";
    record_loads::<C>(sheet, label, loads);
    let mut old_values = 0.0;
    for id in 0..CHANGED {
        old_values += f64::from(second.get(&key_of(id)).await != Ok(Some(1)));
    }
    let row = sheet.row("… old values", Unit::Count, Target::AtMost(0.0));
    row.record(C::NAME, old_values);
}

/// The peer cannot use a cluster.
async fn shards(sheet: &mut Sheet) {
    let mut deployment = Deployment::start(Topology::Cluster, Access::Direct).steady();
    let (database, url) = (Database::instant(Size::SMALL), deployment.url());
    let _first: Seawall = filled(&deployment, database).await;
    let keys_of = |deployment: &Deployment, node: usize| deployment.nodes[node].redis.keys();
    let has_log = |node: usize| keys_of(&deployment, node).concat().contains("log:head");
    let shard = usize::from(has_log(0));

    let is_entry = |key: &String| key.contains("}entry:");
    let entry = keys_of(&deployment, shard)
        .into_iter()
        .find(is_entry)
        .unwrap();
    block_in_place(|| {
        let added = deployment.add_shard();
        deployment.move_slot_to(deployment.slot_of(&entry), added, || ());
    });
    sleep(SETTLING).await;
    let (_, loads) = read_all::<Seawall>(&url, database).await;
    record_loads::<Seawall>(
        sheet,
        "A shard is added: entries that are loaded again",
        loads,
    );

    let its_own = keys_of(&deployment, shard)
        .into_iter()
        .filter(is_entry)
        .count() as u64;
    deployment.nodes[shard].redis.stop();
    sleep(SETTLING).await;
    let (_, loads) = read_all::<Seawall>(&url, database).await;
    let label = "A shard is down: entries of the other shards that are loaded again";
    record_loads::<Seawall>(sheet, label, loads - its_own);
}

async fn filled<C: Contender>(deployment: &Deployment, database: &'static Database) -> C {
    let (cache, _) = read_all(&url_of::<C>(deployment, 0), database).await;
    sleep(WARM_UP).await;
    cache
}

/// The peer knows no Sentinels, so it is given the primary's own address.
fn url_of<C: Contender>(deployment: &Deployment, primary: usize) -> String {
    match C::NAME {
        SEAWALL => deployment.url(),
        _ => deployment.nodes[primary].redis.url(),
    }
}

/// Returns a new process that has read every key, and how many it loaded.
async fn read_all<C: Contender>(url: &str, database: &'static Database) -> (C, u64) {
    let cache = C::connect(&Setup::new(url, database)).await;
    database.take_queries();
    fill(&cache, 0..KEYS).await;
    (cache, database.take_queries())
}

fn record_loads<C: Contender>(sheet: &mut Sheet, label: &str, loads: u64) {
    let row = sheet.row(label, Unit::Share, Target::AtMost(0.01));
    row.record(C::NAME, loads as f64 / KEYS as f64);
}
