//! The audit finds values that were never invalidated, and nothing else.

use std::collections::{HashMap, HashSet};

use futures_util::TryFutureExt;
use seawall::AlarmKind;
use testkit::{eventually, in_time};
use tokio::time::sleep;

use crate::database::Database;
use crate::fleet::*;

on_every_store![a_forgotten_invalidation_is_found_named_and_made_up_for];

on_shared_stores![it_works_without_a_local_tier];

async fn is_found(fleet: &Fleet, local_capacity: usize) {
    let wall = fleet.wall().await;
    let mut alarms = wall.alarms();
    let cache = fleet.build(wall.cache("rows").audit(10).local_capacity(local_capacity));
    fleet.db.set(7, 1);
    get(&cache, 7).await;
    sleep(ms(200)).await;
    fleet.db.set(7, 2);

    eventually("the new value", async || get(&cache, 7).await == Some(2)).await;
    let alarm = in_time("the alarm", alarms.recv()).await.unwrap();
    assert_eq!(
        (alarm.kind, alarm.sample_keys),
        (AlarmKind::MissedInvalidation, vec!["7".into()])
    );
    let stats = cache.stats();
    assert!(
        (1..=stats.audits).contains(&stats.audit_mismatches),
        "{stats:?}"
    );
}

async fn a_forgotten_invalidation_is_found_named_and_made_up_for(fleet: Fleet) {
    is_found(&fleet, 1 << 20).await;
}

async fn it_works_without_a_local_tier(fleet: Fleet) {
    is_found(&fleet, 0).await;
}

#[tokio::test(start_paused = true)]
async fn late_invalidations_the_order_of_maps_and_other_versions_raise_no_alarm() {
    let fleet = Fleet::simulated();
    let build = async |version: u32| {
        let settings = fleet.wall().await.cache("maps").audit(20).version(version);
        let map = move |row: u64| {
            HashMap::<_, _>::from_iter(
                (0..20).map(|n| (n, HashSet::from([row, n, version.into()]))),
            )
        };
        let load = move |db: Database, id| db.find(id).map_ok(move |row| row.map(map));
        settings.build_with(fleet.db.clone(), load).unwrap()
    };
    let caches = [build(1).await, build(2).await];
    for step in 0..1000 {
        // Each invalidation comes two seconds after its write.
        match step % 300 {
            0 => fleet.db.set(1, 100 + step),
            200 => caches[0].invalidate(&1).await.unwrap(),
            _ => sleep(ms(10)).await,
        }
        for cache in &caches {
            cache.get(&1).await.unwrap();
        }
    }
    for stats in caches.map(|cache| cache.stats()) {
        assert!(
            (100..=201).contains(&stats.audits) && stats.audit_mismatches == 0,
            "{stats:?}"
        );
    }
}
