//! C9: a shard of a cluster that is away costs only its own keys, and C2 holds for those too.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use seawall::{Error, Seawall};
use testkit::{Access, Deployment, Redis, Topology, eventually};
use tokio::sync::Semaphore;
use tokio::task::block_in_place;

use crate::carry_over::{log_part, log_shard, ready_replica_of};
use crate::shop::{Rows, Shop, until_invalidating};

const ROWS: usize = 300;

/// A cluster that two members have filled with all rows.
struct Cluster {
    deployment: Deployment,
    shop: Shop,
    members: [Rows; 2],
    log: usize,
    /// A shard without the log.
    shard: usize,
    /// The rows whose entries lie on that shard.
    its_rows: Vec<usize>,
    other_rows: Vec<usize>,
}

impl Cluster {
    async fn warm() -> Self {
        let deployment = Deployment::start(Topology::Cluster, Access::Direct).steady();
        for node in &deployment.nodes {
            (node.redis).run(&["ACL", "SETUSER", "far", "on", ">x", "~*", "&*", "+@all"]);
        }
        let (shop, url) = (Shop::with_rows(ROWS), deployment.url());
        let members = [shop.member(&url).await, shop.member(&url).await];
        shop.assert_shared(&members[0], &members[1]).await;

        let log = log_shard(&deployment);
        let shard = (log + 1) % 3;
        ready_replica_of(&deployment, shard).await;
        let keys = deployment.nodes[shard].redis.keys();
        let is_there = |id: &usize| {
            keys.iter()
                .any(|key| key.ends_with(&format!("entry:rows|{id}")))
        };
        let (its_rows, other_rows) = (0..ROWS).partition(is_there);
        Self {
            deployment,
            shop,
            members,
            log,
            shard,
            its_rows,
            other_rows,
        }
    }

    fn redis(&self, node: usize) -> &Redis {
        &self.deployment.nodes[node].redis
    }

    fn log_field(&self, name: &str) -> String {
        let head = log_part(self.redis(self.log), "head").unwrap();
        let value: Option<String> = self.redis(self.log).query(&["HGET", &head, name]);
        value.unwrap_or_default()
    }

    /// A new process. Its gate stays open if the gate's shard is away.
    async fn connect(&self, url: &str) -> Rows {
        let wall = Seawall::builder().timeout(Duration::from_secs(3));
        self.shop.cache(&wall.connect(url).await.unwrap())
    }

    /// A process that cannot reach the shard, although all others can.
    async fn cut_off_writer(&self) -> Rows {
        self.redis(self.shard)
            .run(&["ACL", "SETUSER", "far", "off"]);
        self.connect(&self.deployment.url().replace("://", "://far:x@"))
            .await
    }

    /// Makes sure that no member repairs the shard, or lets them again.
    fn hold_repairs(&self, is_held: bool) {
        let right = if is_held { "-del" } else { "+del" };
        self.redis(self.shard)
            .run(&["ACL", "SETUSER", "default", right]);
    }

    /// Checks every row in a new process, and returns how many Redis did not have.
    async fn count_misses(&self) -> usize {
        let loaded = self.shop.rows_loaded();
        let newcomer = self.connect(&self.deployment.url()).await;
        self.shop.assert_current(&newcomer).await;
        self.shop.rows_loaded() - loaded
    }

    async fn until_repaired(&self) {
        // What is left cannot be repaired, and has nothing between its two colons.
        let is_done = || {
            self.log_field("missed")
                .split_whitespace()
                .all(|record| record.contains("::"))
        };
        eventually("the shard is repaired", async || is_done()).await;
    }

    async fn until_carried_over(&self) {
        eventually("a carry-over", async || {
            !self.log_field("carried").is_empty()
        })
        .await;
    }

    /// Once this resolves, both members use the present primaries.
    async fn until_confirmed(&self) {
        for member in &self.members {
            until_invalidating(member).await;
        }
        // That key may lie on the shard that has just failed over, or on one that is still away.
        if self.redis(self.shard).is_running() {
            self.until_repaired().await;
        }
    }

    /// Resolves once a member has written the shard's marker from a sync that began after this call.
    async fn until_marked(&self, shard: usize) {
        let redis = self.redis(shard);
        let marker = redis
            .keys()
            .into_iter()
            .find(|key| key.ends_with("}marker"))
            .unwrap();
        // The first marker may come from an earlier sync.
        for _ in 0..2 {
            redis.run(&["UNLINK", &marker]);
            eventually("a new marker", async || {
                redis.query::<bool>(&["EXISTS", &marker])
            })
            .await;
        }
    }

    /// Does what many later changes would do to the log, once every member has applied the earlier ones.
    fn forget_changes(&self) {
        let changes = log_part(self.redis(self.log), "changes").unwrap();
        self.redis(self.log).run(&["LTRIM", &changes, "-1", "-1"]);
    }

    /// Writes two rows on the shard, and two elsewhere.
    async fn write_four(&self, writer: &Rows) {
        for &id in self.its_rows[..2].iter().chain(&self.other_rows[..2]) {
            self.shop.write(writer, id).await.unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn while_a_shard_is_down_the_other_keys_are_shared_and_all_are_invalidated() {
    let mut cluster = Cluster::warm().await;
    let epoch = cluster.log_field("epoch");
    cluster.deployment.nodes[cluster.shard].redis.stop();
    let (shop, [first, second]) = (&cluster.shop, &cluster.members);
    assert_eq!(cluster.count_misses().await, cluster.its_rows.len());

    first.invalidate_many(&shop.update_all()).await.unwrap();
    let loaded = shop.rows_loaded();
    tokio::join!(shop.assert_current(first), shop.assert_current(second));
    // Only the keys of the missing shard have no lease, so that each process loads them.
    assert_eq!(shop.rows_loaded() - loaded, ROWS + cluster.its_rows.len());

    // It comes back empty.
    block_in_place(|| {
        cluster.deployment.nodes[cluster.shard].redis.restart();
        cluster.deployment.settle();
    });
    cluster.until_carried_over().await;
    cluster.until_repaired().await;
    assert_eq!(cluster.count_misses().await, cluster.its_rows.len());
    assert_eq!(cluster.count_misses().await, 0);
    assert_eq!(cluster.log_field("epoch"), epoch);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_frozen_shard_keeps_its_entries_except_those_that_were_invalidated_meanwhile() {
    let cluster = Cluster::warm().await;
    cluster.redis(cluster.shard).freeze();
    let writer = cluster.connect(&cluster.deployment.url()).await;
    cluster.write_four(&writer).await;
    drop(writer);

    cluster.redis(cluster.shard).thaw();
    cluster.until_repaired().await;
    assert_eq!(cluster.count_misses().await, 4);
    for member in &cluster.members {
        cluster.shop.assert_current(member).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn those_who_still_reach_a_shard_get_nothing_that_a_writer_could_not_delete_there() {
    let cluster = Cluster::warm().await;
    let wall = Seawall::builder().timeout(Duration::from_secs(3));
    let wall = wall.connect(&cluster.deployment.url()).await.unwrap();
    let shop = cluster.shop.clone();
    let load = move |id: usize| std::future::ready(Ok::<_, Infallible>(Some(shop.version_of(id))));
    let non_member = wall.cache("rows").local_capacity(0).build(load).unwrap();

    let writer = cluster.cut_off_writer().await;
    for (reader, &id) in cluster
        .members
        .iter()
        .chain([&non_member])
        .zip(&cluster.its_rows)
    {
        // Each read stores an entry again, which the next write must outdate before the next sync.
        for version in 2..20 {
            cluster.shop.write(&writer, id).await.unwrap();
            assert_eq!(reader.get(&id).await.unwrap().as_deref(), Some(&version));
        }
    }
    // A process of Seawall 0.1 would miss the record, so this makes it begin a new epoch.
    assert!(cluster.log_field("run").starts_with("0.2:"));

    // A repair deletes the three rows' entries, unless it came before their last read.
    cluster.until_repaired().await;
    assert!(cluster.count_misses().await <= 3);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_waiter_rejects_the_load_whose_lease_a_writer_could_not_revoke() {
    let cluster = Cluster::warm().await;
    let (shop, id) = (&cluster.shop, cluster.its_rows[0]);
    cluster.members[0].invalidate(&id).await.unwrap();

    let (slow_shop, may_end) = (shop.clone(), Arc::new(Semaphore::new(0)));
    let (has_read, mut read) = tokio::sync::mpsc::unbounded_channel();
    let load = {
        let may_end = Arc::clone(&may_end);
        move |id: usize| {
            let (version, may_end) = (slow_shop.version_of(id), Arc::clone(&may_end));
            has_read.send(()).unwrap();
            async move { may_end.acquire().await.map(|_| Some(version)) }
        }
    };
    let wall = Seawall::builder().timeout(Duration::from_secs(3));
    let wall = wall.connect(&cluster.deployment.url()).await.unwrap();
    let slow = wall
        .cache("rows")
        .load_timeout(Duration::from_secs(60))
        .build(load)
        .unwrap();
    let slow = tokio::spawn(async move { slow.get(&id).await });
    read.recv().await;

    let writer = cluster.cut_off_writer().await;
    let redis = cluster.redis(cluster.shard);
    // A repair may revoke the lease before the reader has queued for it, and then nothing is tested.
    // Starting just after the members' last round of repairs makes that unlikely.
    let marked = cluster.log_field("marked");
    eventually("a round of repairs", async || {
        cluster.log_field("marked") != marked
    })
    .await;
    shop.write(&writer, id).await.unwrap();
    let waiter = cluster.members[1].clone();
    let waiter = tokio::spawn(async move { waiter.get(&id).await });
    let is_lease = |key: &String| key.ends_with(&format!("lease:rows|{id}"));
    let has_waiter = || {
        redis.keys().into_iter().filter(is_lease).any(|lease| {
            redis
                .query::<Vec<String>>(&["HKEYS", &lease])
                .concat()
                .contains("inbox")
        })
    };
    eventually("a waiter", async || has_waiter() || waiter.is_finished()).await;

    cluster.until_repaired().await;
    may_end.add_permits(1);
    assert_eq!(slow.await.unwrap().unwrap().as_deref(), Some(&1));
    assert_eq!(waiter.await.unwrap().unwrap().as_deref(), Some(&2));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_repair_that_the_shards_replica_missed_is_made_again() {
    let cluster = Cluster::warm().await;
    let writer = cluster.cut_off_writer().await;
    cluster.hold_repairs(true);
    cluster.write_four(&writer).await;
    drop(writer);

    // The replica gets a marker from after the writes, but not the repair.
    cluster.until_marked(cluster.shard).await;
    let replica = block_in_place(|| cluster.deployment.caught_up_replica_of(cluster.shard));
    cluster.deployment.stall(replica);
    cluster.hold_repairs(false);
    cluster.until_repaired().await;

    block_in_place(|| {
        cluster.deployment.promote(replica);
        cluster.deployment.settle();
    });
    cluster.until_carried_over().await;
    cluster.until_repaired().await;
    assert_eq!(cluster.count_misses().await, 4);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_shard_that_missed_more_than_the_log_holds_loses_only_its_own_entries() {
    let cluster = Cluster::warm().await;
    cluster.redis(cluster.shard).freeze();
    let writer = cluster.connect(&cluster.deployment.url()).await;
    cluster.write_four(&writer).await;
    cluster.forget_changes();

    cluster.redis(cluster.shard).thaw();
    cluster.until_repaired().await;
    assert_eq!(cluster.count_misses().await, cluster.its_rows.len() + 2);
    assert_eq!(cluster.count_misses().await, 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_shard_whose_replica_has_no_marker_loses_only_its_own_entries() {
    let cluster = Cluster::warm().await;
    let replica = cluster.deployment.replica_of(cluster.shard).unwrap();
    let redis = cluster.redis(cluster.shard);
    let marker = redis
        .keys()
        .into_iter()
        .find(|key| key.ends_with("}marker"))
        .unwrap();
    redis.run(&["ACL", "SETUSER", "default", "-set"]);
    redis.run(&["DEL", &marker]);
    block_in_place(|| cluster.deployment.caught_up_replica_of(cluster.shard));
    cluster.deployment.stall(replica);
    cluster.write_four(&cluster.members[0]).await;
    cluster.forget_changes();

    block_in_place(|| {
        cluster.deployment.promote(replica);
        cluster.deployment.settle();
    });
    cluster.until_carried_over().await;
    cluster.until_repaired().await;
    assert_eq!(cluster.count_misses().await, cluster.its_rows.len() + 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn without_the_logs_shard_a_new_process_connects_to_an_outage() {
    let cluster = Cluster::warm().await;
    cluster.redis(cluster.log).freeze();
    let newcomer = cluster.connect(&cluster.deployment.url()).await;
    let outcome = cluster.shop.write(&newcomer, 0).await;
    assert!(
        matches!(outcome, Err(Error::Deferred { .. })),
        "{outcome:?}"
    );
    cluster.shop.assert_current(&newcomer).await;

    cluster.redis(cluster.log).thaw();
    cluster.shop.until_confirmed(&newcomer).await;
    cluster.until_repaired().await;
    assert_eq!(cluster.count_misses().await, 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn the_other_shards_go_on_after_the_cluster_has_declared_one_failed() {
    let mut cluster = Cluster::warm().await;
    let replica = cluster.deployment.replica_of(cluster.shard).unwrap();
    for node in [replica, cluster.shard] {
        cluster.deployment.nodes[node].redis.stop();
    }
    for node in cluster
        .deployment
        .nodes
        .iter()
        .filter(|node| node.redis.is_running())
    {
        node.redis
            .run(&["CONFIG", "SET", "cluster-require-full-coverage", "no"]);
        node.redis
            .run(&["CONFIG", "SET", "cluster-node-timeout", "3000"]);
    }
    let nodes = || {
        cluster
            .redis(cluster.log)
            .query::<String>(&["CLUSTER", "NODES"])
    };
    eventually("the shard has failed", async || {
        nodes().contains("master,fail ")
    })
    .await;

    cluster.write_four(&cluster.members[0]).await;
    assert_eq!(cluster.count_misses().await, cluster.its_rows.len() + 2);
    cluster.shop.assert_current(&cluster.members[1]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_failover_of_one_shard_keeps_its_entries_while_another_has_long_been_away() {
    let mut cluster = Cluster::warm().await;
    let (other, epoch) = ((cluster.shard + 1) % 3, cluster.log_field("epoch"));
    let replica = ready_replica_of(&cluster.deployment, other).await;
    cluster.deployment.nodes[cluster.shard].redis.stop();
    cluster.write_four(&cluster.members[0]).await;
    cluster.forget_changes();
    cluster.until_marked(other).await;
    block_in_place(|| {
        cluster.deployment.caught_up_replica_of(other);
        cluster.deployment.promote(replica);
    });

    cluster.until_carried_over().await;
    cluster.until_confirmed().await;
    assert_eq!(cluster.count_misses().await, cluster.its_rows.len() + 2);
    assert_eq!(cluster.log_field("epoch"), epoch);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn an_entry_that_had_left_a_shard_when_that_failed_over_does_not_come_back() {
    let cluster = Cluster::warm().await;
    let (deployment, id) = (&cluster.deployment, cluster.its_rows[0]);
    let (source, target) = (cluster.redis(cluster.shard), cluster.redis(cluster.log));
    let is_entry = |key: &String| key.ends_with(&format!("entry:rows|{id}"));
    let entry = source.keys().into_iter().find(is_entry).unwrap();
    let slot = deployment.slot_of(&entry).to_string();
    let [source_id, target_id] =
        [source, target].map(|redis| redis.query::<String>(&["CLUSTER", "MYID"]));
    // After the failover the target knows no owner of the slot, and would refuse all keys for that.
    target.run(&["CONFIG", "SET", "cluster-require-full-coverage", "no"]);
    target.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &source_id]);
    source.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &target_id]);
    source.run(&[
        "MIGRATE",
        "127.0.0.1",
        &target.port().to_string(),
        &entry,
        "0",
        "5000",
    ]);

    let replica = block_in_place(|| deployment.caught_up_replica_of(cluster.shard));
    let replica_id: String = cluster.redis(replica).query(&["CLUSTER", "MYID"]);
    block_in_place(|| deployment.promote(replica));
    cluster.until_carried_over().await;
    // While it imports a slot, a node doesn't learn who has that slot now.
    target.run(&["CLUSTER", "SETSLOT", &slot, "STABLE"]);
    block_in_place(|| deployment.settle());
    cluster.until_confirmed().await;
    cluster.shop.write(&cluster.members[0], id).await.unwrap();

    // The operator finishes the move.
    target.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &replica_id]);
    target.run(&["CLUSTER", "SETSLOT", &slot, "NODE", &target_id]);
    for node in deployment.primaries() {
        cluster
            .redis(node)
            .run(&["CLUSTER", "SETSLOT", &slot, "NODE", &target_id]);
    }
    let newcomer = cluster.connect(&deployment.url()).await;
    assert_eq!(newcomer.get(&id).await.unwrap().as_deref(), Some(&2));
}
