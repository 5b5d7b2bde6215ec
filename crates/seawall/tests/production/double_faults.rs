//! C9 and C2 when the log's primary crashes, its replica lagged, and something else went wrong too.

use seawall::Error;
use testkit::{Access, Deployment, Topology};
use tokio::task::block_in_place;

use crate::carry_over::{Fleet, log_shard, ready_replica_of};
use crate::shop::until_invalidating;

/// Turns the user `far` away from every running server, or lets it back in.
fn cut_off(deployment: &Deployment, is_cut_off: bool) {
    let state = if is_cut_off { "off" } else { "on" };
    let servers = deployment.nodes.iter().map(|node| &node.redis);
    for redis in servers.filter(|redis| redis.is_running()) {
        redis.run(&["ACL", "SETUSER", "far", state, ">x", "~*", "&*", "+@all"]);
        redis.run(&["CLIENT", "KILL", "USER", "far"]);
    }
}

/// Kills `primary`, and returns once the other servers agree that `replica` has replaced it.
fn crash(deployment: &mut Deployment, primary: usize, replica: usize) {
    block_in_place(|| {
        deployment.nodes[primary].redis.stop();
        deployment.await_promotion(replica);
        deployment.nodes[primary].redis.restart();
        deployment.settle();
    });
}

async fn a_replica_lags_while_a_member_is_cut_off(topology: Topology) {
    let mut deployment = Deployment::start(topology, Access::Direct);
    cut_off(&deployment, false);
    let fleet = Fleet::warm(deployment.url()).await;
    let far_url = deployment.url().replace("://", "://far:x@");
    let far = fleet.shop.member(&far_url).await;
    fleet.shop.assert_current(&far).await;
    let primary = log_shard(&deployment);
    let replica = ready_replica_of(&deployment, primary).await;

    deployment.stall(replica);
    cut_off(&deployment, true);
    // The writer leaves, so only the other members can make these changes again.
    let writer = fleet.shop.member(&deployment.url()).await;
    for id in [1, 2] {
        let outcome = fleet.shop.write(&writer, id).await;
        assert!(
            matches!(outcome, Err(Error::Deferred { .. })),
            "{outcome:?}"
        );
    }
    drop(writer);
    crash(&mut deployment, primary, replica);
    cut_off(&deployment, false);

    assert_eq!(fleet.count_lost_entries().await, 2);
    until_invalidating(&far).await;
    fleet.shop.assert_current(&far).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn behind_sentinels_a_member_that_was_cut_off_costs_no_entries_and_keeps_no_old_value() {
    a_replica_lags_while_a_member_is_cut_off(Topology::Sentinel).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn on_a_cluster_a_member_that_was_cut_off_costs_no_entries_and_keeps_no_old_value() {
    a_replica_lags_while_a_member_is_cut_off(Topology::Cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn on_a_cluster_the_changes_of_a_writer_that_is_gone_outlive_the_logs_shard() {
    let mut deployment = Deployment::start(Topology::Cluster, Access::Direct);
    let fleet = Fleet::warm(deployment.url()).await;
    let primary = log_shard(&deployment);
    let replica = ready_replica_of(&deployment, primary).await;

    deployment.stall(replica);
    fleet.write_and_leave(0..30).await;
    crash(&mut deployment, primary, replica);
    assert_eq!(fleet.count_lost_entries().await, 30);
}
