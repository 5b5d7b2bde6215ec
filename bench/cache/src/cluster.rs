//! Seawall on a cluster of three primaries, beside Seawall on one server.

use std::hint::black_box;

use harness::{SEAWALL, Sheet, Target, Unit};
use testkit::{Access, Deployment, Topology};

use crate::contenders::*;
use crate::database::{Database, key_of};
use crate::product::Size;
use crate::redis_hit::hits_a_second;
use crate::stopwatch::seconds_a_call;

pub async fn round(sheet: &mut Sheet) {
    for (topology, name) in [
        (Topology::Cluster, SEAWALL),
        (Topology::Single, "on one server"),
    ] {
        let deployment = Deployment::start(topology, Access::Direct);
        let setup = Setup::new(&deployment.url(), Database::instant(Size::Small));
        let rate = hits_a_second::<Seawall>(&setup, 40_000).await;
        let row = sheet.row(
            "On a cluster: Redis hits, 64 tasks",
            Unit::PerSecond,
            Target::Times(1.0 / 1.5),
        );
        row.record(name, rate);

        let (cache, key) = (Seawall::connect(&setup).await, key_of(0));
        cache.get(&key).await.unwrap();
        let hit = async |_| assert!(matches!(cache.get(black_box(&key)).await, Ok(Some(_))));
        let row = sheet.row("  local hit", Unit::Seconds, Target::Times(0.9));
        row.record(name, seconds_a_call(1, hit));
    }
}
