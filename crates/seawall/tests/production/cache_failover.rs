//! The cache and its gate on several servers, and when they change.

use std::time::Duration;

use testkit::{Access, Deployment, Redis, Topology, eventually};
use tokio::task::block_in_place;
use tokio::time::timeout;

use crate::carry_over::until_witnesses_are_known;
use crate::shop::Shop;

const ROWS: usize = 300;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn on_a_cluster_batches_span_the_shards_and_follow_their_slots() {
    let deployment = Deployment::start(Topology::Cluster, Access::Direct).steady();
    let (shop, url) = (Shop::with_rows(ROWS), deployment.url());
    let (writer, reader) = (shop.member(&url).await, shop.member(&url).await);
    shop.assert_shared(&writer, &reader).await;
    assert_eq!(writer.stats().queries, 1);
    let keys = |node: usize| deployment.nodes[node].redis.keys();
    assert!((0..3).all(|node| keys(node).len() > ROWS / 6));

    writer.invalidate_many(&shop.update_all()).await.unwrap();
    shop.assert_shared(&writer, &reader).await;
    shop.update_all();
    writer.invalidate_tag("all").await.unwrap();
    shop.assert_shared(&writer, &reader).await;
    shop.update_all();
    writer.clear().await.unwrap();
    shop.assert_shared(&writer, &reader).await;

    let write_and_read = async || {
        shop.write(&writer, 7).await.unwrap();
        shop.assert_shared(&writer, &reader).await;
    };
    let slot_of = |end| {
        let key = (0..3).flat_map(keys).find(|key| key.ends_with(end));
        deployment.slot_of(&key.unwrap())
    };
    let runtime = tokio::runtime::Handle::current();
    let slot = slot_of("entry:rows|7");
    let meanwhile = async || {
        shop.write(&writer, 7).await.unwrap();
        // A lease needs two keys, so a miss may have to wait until the slot has moved.
        let _ = timeout(Duration::from_millis(100), shop.assert_current(&reader)).await;
    };
    block_in_place(|| deployment.move_slot(slot, || runtime.block_on(meanwhile())));
    // This ends the fetch of a read that timed out above, which could otherwise make the next load.
    shop.assert_current(&reader).await;
    write_and_read().await;

    // The log has several keys, and is out of reach until the last has moved.
    block_in_place(|| deployment.move_slot(slot_of("log:head"), || ()));
    write_and_read().await;
}

async fn a_lagging_replica_brings_nothing_back(topology: Topology) {
    let mut deployment = Deployment::start(topology, Access::Direct);
    let (shop, url) = (Shop::with_rows(ROWS), deployment.url());
    let (writer, reader) = (shop.member(&url).await, shop.member(&url).await);
    shop.assert_shared(&writer, &reader).await;

    // On a cluster the test picks a shard that doesn't hold the log, whose loss must be noticed too.
    let has_log = |node: usize| {
        deployment.nodes[node]
            .redis
            .keys()
            .concat()
            .contains("log:head")
    };
    let primary = usize::from(topology == Topology::Cluster && has_log(0));
    let replica = deployment.replica_of(primary).unwrap();
    let keys = |node: usize| deployment.nodes[node].redis.keys();
    eventually("the replica has all", async || {
        keys(replica) == keys(primary)
    })
    .await;
    until_witnesses_are_known(&deployment.nodes[primary].redis).await;
    deployment.stall(replica);
    writer.invalidate_many(&shop.update_all()).await.unwrap();
    shop.write(&writer, ROWS).await.unwrap();
    // Without the writer, no process is left that could send the invalidations again.
    drop(writer);
    assert!(deployment.nodes[replica].redis.keys().len() > ROWS / 6);

    block_in_place(|| {
        deployment.nodes[primary].redis.stop();
        deployment.promote(replica);
    });
    shop.until_confirmed(&reader).await;

    block_in_place(|| {
        deployment.nodes[primary].redis.restart();
        deployment.settle();
    });
    let newcomer = shop.member(&url).await;
    shop.assert_current(&newcomer).await;
    shop.assert_current(&reader).await;
    shop.write(&newcomer, 5).await.unwrap();
    shop.assert_current(&reader).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn behind_sentinels_a_lagging_replica_brings_nothing_back() {
    a_lagging_replica_brings_nothing_back(Topology::Sentinel).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn on_a_cluster_a_lagging_replica_brings_nothing_back() {
    a_lagging_replica_brings_nothing_back(Topology::Cluster).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn entries_are_not_read_from_a_server_that_the_log_has_left() {
    let (old, new, shop) = (Redis::start(), Redis::start(), Shop::with_rows(3));
    let name = old.proxy();
    let reader = shop.member(&old.url_via(&name)).await;
    shop.assert_current(&reader).await;

    name.redirect(&format!("127.0.0.1:{}", new.port()));
    old.run(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    eventually("the log has moved", async || !new.keys().is_empty()).await;
    let writer = shop.member(&new.url()).await;
    shop.write(&writer, 1).await.unwrap();
    shop.assert_current(&reader).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_primary_that_was_replaced_behind_its_back_confirms_nothing() {
    let deployment = Deployment::start(Topology::Sentinel, Access::Direct).steady();
    let shop = Shop::with_rows(3);
    let writer = shop.member(&deployment.url()).await;
    shop.until_confirmed(&writer).await;
    let reader = shop.member(&deployment.url()).await;
    shop.assert_current(&reader).await;

    // Both members stay connected to the old primary, which still takes itself for the primary.
    // Neither it nor they can reach the Sentinels.
    deployment
        .sentinels
        .iter()
        .for_each(|node| node.redis.freeze());
    let promoted = &deployment.nodes[1].redis;
    promoted.run(&["REPLICAOF", "NO", "ONE"]);
    assert!(shop.write(&writer, 0).await.is_err());

    let elsewhere = shop.member(&promoted.url()).await;
    shop.write(&elsewhere, 1).await.unwrap();
    eventually("it asks the database", async || {
        shop.is_current(&reader).await
    })
    .await;
}
