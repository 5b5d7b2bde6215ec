//! Loaders that read other caches neither deadlock nor escape the budget.

use std::sync::{Arc, OnceLock};

use seawall::{BoxError, Origin, Seawall, as_part_of_this_load};
use testkit::in_time;

use crate::fleet::*;

on_every_store![
    loaders_that_wait_their_turn_keep_to_the_budget,
    a_batch_that_loaders_wait_for_gets_through,
    a_query_beside_an_inner_read_keeps_to_it_too,
    a_cache_may_read_itself,
    a_spawned_read_can_count_as_the_loaders,
];

fn settings(wall: &Seawall, name: &str) -> Settings {
    let origin = Origin::new("db").max_concurrent(4).queue_timeout(HOUR);
    wall.cache(name).origin(origin).load_timeout(HOUR)
}

/// A cache of each row's value plus that of `inner`.
fn above(fleet: &Fleet, settings: Settings, inner: Rows, is_beside: bool) -> Rows {
    let db = fleet.db.clone();
    let loader = move |id| {
        let (inner, own) = (inner.clone(), db.clone().find(id));
        async move {
            let (part, own) = match is_beside {
                true => tokio::join!(inner.get(&id), own),
                false => (inner.get(&id).await, own.await),
            };
            Ok::<_, BoxError>(own?.zip(part?).map(|(own, part)| own + *part))
        }
    };
    settings.build(loader).unwrap()
}

async fn expect_multiples(fleet: &Fleet, cache: &Rows, factor: u64) {
    fleet.db.fill(0..60);
    fleet.db.state().latency = ms(2);
    let answers = in_time("all answers", cache.get_many(0..60)).await;
    for (id, answer) in (0..).zip(answers) {
        assert_eq!(answer.unwrap().as_deref(), Some(&(factor * id)));
    }
}

async fn three_levels(fleet: &Fleet, is_beside: bool) -> usize {
    let wall = fleet.wall().await;
    let leaf = fleet.build(settings(&wall, "leaf"));
    let middle = above(fleet, settings(&wall, "middle"), leaf, is_beside);
    let top = above(fleet, settings(&wall, "top"), middle.clone(), is_beside);
    tokio::join!(
        expect_multiples(fleet, &top, 3),
        expect_multiples(fleet, &middle, 2)
    );
    fleet.db.state().peak
}

async fn loaders_that_wait_their_turn_keep_to_the_budget(fleet: Fleet) {
    assert!(three_levels(&fleet, false).await <= 4);
}

async fn a_query_beside_an_inner_read_keeps_to_it_too(fleet: Fleet) {
    assert!(three_levels(&fleet, true).await <= 4);
}

async fn a_batch_that_loaders_wait_for_gets_through(fleet: Fleet) {
    let wall = fleet.wall().await;
    let inner = fleet.build_batched(settings(&wall, "inner"));
    let outer = above(&fleet, settings(&wall, "outer"), inner.clone(), false);
    tokio::join!(
        expect_multiples(&fleet, &outer, 2),
        expect_multiples(&fleet, &inner, 1)
    );
    assert!(fleet.db.state().peak <= 4);
}

async fn a_cache_may_read_itself(fleet: Fleet) {
    let (db, own) = (fleet.db.clone(), Arc::new(OnceLock::<Rows>::new()));
    let handle = own.clone();
    let level = move |id: u64| {
        let (db, own) = (db.clone(), handle.get().unwrap().clone());
        async move {
            db.find(id).await?;
            let above = if id == 0 {
                None
            } else {
                own.get(&(id / 2)).await?
            };
            Ok::<_, BoxError>(Some(above.map_or(0, |level| *level + 1)))
        }
    };
    let tree = settings(&fleet.wall().await, "tree").build(level).unwrap();
    own.set(tree.clone()).unwrap();
    fleet.db.state().latency = ms(1);

    let mut ids: Vec<u64> = (1..200).collect();
    fastrand::Rng::with_seed(5).shuffle(&mut ids);
    for (id, level) in ids
        .iter()
        .zip(in_time("the tree", tree.get_many(&ids)).await)
    {
        assert_eq!(*level.unwrap().unwrap(), u64::from(id.ilog2() + 1));
    }
    assert!(fleet.db.state().peak <= 4);
}

async fn a_spawned_read_can_count_as_the_loaders(fleet: Fleet) {
    let wall = fleet.wall().await;
    let inner = fleet.build(settings(&wall, "inner"));
    let loader = move |id| {
        let inner = inner.clone();
        let read = tokio::spawn(as_part_of_this_load(
            async move { try_get(&inner, id).await },
        ));
        async { read.await.unwrap() }
    };
    let outer = settings(&wall, "outer").build(loader).unwrap();
    expect_multiples(&fleet, &outer, 1).await;
}
