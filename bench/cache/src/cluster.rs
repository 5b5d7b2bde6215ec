//! Seawall on a cluster of three primaries, beside Seawall on one server.

use harness::{SEAWALL, Sheet, Target, Unit};
use testkit::{Access, Deployment, Topology};

use crate::contenders::*;
use crate::crowd::fill;
use crate::database::Database;
use crate::entrant::Entrant;
use crate::keys::{Keys, key_of};
use crate::product::Size;
use crate::redis_hit::rate;

pub async fn round(sheet: &mut Sheet) {
    let (cluster, single) = (
        measure(Topology::Cluster).await,
        measure(Topology::Single).await,
    );
    let rows = [
        (
            "On a cluster: Redis hits, 64 at once",
            Unit::PerSecond,
            1.0 / 1.5,
        ),
        ("… local hit", Unit::Seconds, 0.9),
    ];
    for (index, (label, unit, share)) in rows.into_iter().enumerate() {
        let row = sheet.row(label, unit, Target::OfLimit(share));
        row.record(SEAWALL, cluster[index]);
        row.record_limit("on one server", single[index]);
    }
}

/// Redis hits a second, and the seconds of a local hit.
async fn measure(topology: Topology) -> [f64; 2] {
    let deployment = Deployment::start(topology, Access::Direct);
    let setup = Setup::new(&deployment.url(), Database::instant(Size::SMALL));
    let (mut first, keys) = (Seawall::connect(&setup).await, Keys::from(0..40_000));
    fill(&first, keys.clone()).await;
    setup.database.take_queries();
    let (hits, loads) = rate::<Seawall>(&setup, &keys, 64).await;
    assert_eq!(loads, 0, "Seawall missed Redis");
    [hits, first.hit(&[key_of(0)], 1).await]
}
