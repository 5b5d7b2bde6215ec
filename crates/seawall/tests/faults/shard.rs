//! The faults in which one shard of a cluster is away, and the one with the log is not.

use std::thread::sleep;
use std::time::Duration;

use testkit::Deployment;

use crate::history::now;
use crate::nemesis::{Fault, FaultPeriod};
use crate::trial::WORKERS;

/// For how long the shard is away. It is long enough for a call to time out and be sent again.
pub const ABSENCE: Duration = Duration::from_secs(4);

/// Gives each worker a user of its own, so that a shard can turn one of them away.
pub fn add_users(cluster: &Deployment) {
    for node in &cluster.nodes {
        for user in (0..WORKERS).map(user_of) {
            (node.redis).run(&["ACL", "SETUSER", &user, "on", ">x", "~*", "&*", "+@all"]);
        }
        node.redis.run(&["CONFIG", "REWRITE"]);
    }
}

pub fn url_for(worker: usize, url: &str) -> String {
    url.replace("://", &format!("://{}:x@", user_of(worker)))
}

fn user_of(worker: usize) -> String {
    format!("worker-{worker}")
}

/// `any` picks the shard. One that crashes loses the writes of the last `lag`.
pub fn inject(
    cluster: &mut Deployment,
    fault: Fault,
    (any, worker): (usize, usize),
    lag: Duration,
) -> FaultPeriod {
    let mut shards = cluster.primaries();
    shards.retain(|&node| !(cluster.nodes[node].redis.keys().concat()).contains("}log:head"));
    let primary = shards[any % shards.len()];
    let replica = cluster.replica_of(primary).unwrap();
    carry_on_without_a_shard(cluster, true);
    match fault {
        Fault::RestartShard => cluster.nodes[primary].redis.run(&["SAVE"]),
        Fault::ReplaceShard => cluster.stall(replica),
        _ => {}
    }
    sleep(lag);

    let (began, node) = (now(), &mut cluster.nodes[primary]);
    match fault {
        Fault::PauseShard => {
            node.redis.freeze();
            sleep(ABSENCE);
            node.redis.thaw();
        }
        Fault::SilenceShard => {
            let proxy = node.proxy.as_ref().unwrap();
            proxy.black_hole();
            sleep(ABSENCE);
            proxy.heal();
        }
        Fault::RestartShard => {
            node.redis.stop();
            sleep(ABSENCE);
            node.redis.restart_from_snapshot();
        }
        Fault::ReplaceShard => {
            node.redis.stop();
            sleep(ABSENCE);
            cluster.promote(replica);
            cluster.nodes[primary].redis.restart();
        }
        _ => {
            let user = user_of(worker);
            node.redis.run(&["ACL", "SETUSER", &user, "off"]);
            node.redis.run(&["CLIENT", "KILL", "USER", &user]);
            sleep(ABSENCE);
            node.redis.run(&["ACL", "SETUSER", &user, "on"]);
        }
    }
    cluster.settle();
    carry_on_without_a_shard(cluster, false);
    FaultPeriod {
        fault,
        began,
        ended: now(),
        victim: (fault == Fault::DenyShard).then_some(worker),
    }
}

/// By default a cluster replaces a missing shard, and refuses every call until it has.
fn carry_on_without_a_shard(cluster: &Deployment, carries_on: bool) {
    let word = |is_set| if is_set { "yes" } else { "no" };
    for node in &cluster.nodes {
        let set = |name, is_set| node.redis.run(&["CONFIG", "SET", name, word(is_set)]);
        set("cluster-replica-no-failover", carries_on);
        set("cluster-require-full-coverage", !carries_on);
    }
}
