//! C9: entries are kept through a change of primary, and C2 holds all the while.

use std::time::Duration;

use seawall::Error;
use testkit::{Access, Deployment, Proxy, Redis, Topology, eventually};
use tokio::task::block_in_place;

use crate::shop::{Rows, Shop, until_invalidating};

const ROWS: usize = 300;

/// Two members that have filled Redis with all rows.
pub struct Fleet {
    pub shop: Shop,
    url: String,
    pub members: [Rows; 2],
}

impl Fleet {
    pub async fn warm(url: String) -> Self {
        let shop = Shop::with_rows(ROWS);
        let members = [shop.member(&url).await, shop.member(&url).await];
        shop.assert_shared(&members[0], &members[1]).await;
        Self { shop, url, members }
    }

    /// Updates some rows from a process that then leaves, and so cannot send anything again.
    pub async fn write_and_leave(&self, ids: impl Iterator<Item = usize>) {
        let writer = self.shop.member(&self.url).await;
        for id in ids {
            self.shop.write(&writer, id).await.unwrap();
        }
    }

    /// Checks every row in every process, and returns how many Redis no longer had.
    pub async fn count_lost_entries(&self) -> usize {
        for member in &self.members {
            until_invalidating(member).await;
        }
        let loaded = self.shop.rows_loaded();
        let newcomer = self.shop.member(&self.url).await;
        self.shop.assert_current(&newcomer).await;
        for member in &self.members {
            self.shop.assert_current(member).await;
        }
        self.shop.rows_loaded() - loaded
    }
}

/// Waits for what a carry-over needs: servers that have not only just started, and a member that has
/// counted the replica and then found that no other witness is left.
async fn until_ready(log_primary: &Redis, replica: &Redis) {
    eventually("the log is ready for a failover", async || {
        let Some(replicas) = log_part(log_primary, "replicas") else {
            return false;
        };
        let count: Option<u32> = log_primary.query(&["HGET", &replicas, "count"]);
        let uptime: u32 = replica.info("uptime_in_seconds").unwrap().parse().unwrap();
        count == Some(1) && uptime >= 3
    })
    .await;
    until_witnesses_are_known(log_primary).await;
    until_replicated(log_primary, replica).await;
}

/// A new log defers writers while a replica is away, until the replica has acknowledged it once.
pub async fn until_witnesses_are_known(primary: &Redis) {
    let Some(witnesses) = log_part(primary, "witnesses") else {
        return;
    };
    let unknown = || primary.query::<Option<f64>>(&["ZSCORE", &witnesses, "unknown"]);
    eventually("all witnesses are known", async || unknown().is_none()).await;
}

pub fn log_part(redis: &Redis, name: &str) -> Option<String> {
    let mut keys = redis.keys().into_iter();
    keys.find(|key| key.ends_with(&format!("}}log:{name}")))
}

async fn until_replicated(primary: &Redis, replica: &Redis) {
    let offset =
        |redis: &Redis| -> u64 { redis.info("master_repl_offset").unwrap().parse().unwrap() };
    let written = offset(primary);
    eventually("the replica has caught up", async || {
        offset(replica) >= written
    })
    .await;
}

pub fn log_shard(deployment: &Deployment) -> usize {
    let has_log = |&node: &usize| log_part(&deployment.nodes[node].redis, "head").is_some();
    deployment.primaries().into_iter().find(has_log).unwrap()
}

/// Returns the replica of `primary`, once a failover to it could keep the entries.
pub async fn ready_replica_of(deployment: &Deployment, primary: usize) -> usize {
    let redis = |node: usize| &deployment.nodes[node].redis;
    let log = log_shard(deployment);
    until_ready(redis(log), redis(deployment.replica_of(log).unwrap())).await;
    let is_marked = async || redis(primary).keys().concat().contains("}marker");
    if primary != log {
        eventually("the shard has a marker", is_marked).await;
    }
    block_in_place(|| deployment.caught_up_replica_of(primary))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_planned_failover_under_steady_writes_keeps_entries_and_gates() {
    let deployment = Deployment::start(Topology::Sentinel, Access::Direct).steady();
    let fleet = Fleet::warm(deployment.url()).await;
    let replica = ready_replica_of(&deployment, 0).await;
    let scans = fleet.shop.scans();

    // The old primary goes on taking writes for a while after its replica has been promoted.
    let (shop, [writer, reader]) = (fleet.shop.clone(), fleet.members.clone());
    let writing = tokio::spawn(async move {
        for id in (0..3).cycle() {
            let is_confirmed = shop.write(&writer, id).await.is_ok();
            let read = reader.get(&id).await.unwrap();
            assert!(!is_confirmed || read.as_deref() == Some(&shop.version_of(id)));
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    });
    block_in_place(|| deployment.promote(replica));
    let new_primary = &deployment.nodes[replica].redis;
    let head = log_part(new_primary, "head").unwrap();
    let is_carried = async || new_primary.query::<bool>(&["HEXISTS", &head, "carried"]);
    eventually("the log has been carried over", is_carried).await;
    writing.abort();
    assert!(writing.await.unwrap_err().is_cancelled());

    assert!(fleet.count_lost_entries().await <= 3);
    assert_eq!(fleet.shop.scans(), scans, "a gate was opened");
}

/// Kills `primary` once its replica has every write, and returns how many entries that cost.
async fn entries_lost_in_a_crash(
    deployment: &mut Deployment,
    fleet: &Fleet,
    primary: usize,
) -> usize {
    fleet.write_and_leave(0..30).await;
    fleet.shop.assert_current(&fleet.members[0]).await;
    let replica = ready_replica_of(deployment, primary).await;
    if primary != log_shard(deployment) {
        // The changes after a shard's marker are deleted again, which would cost these rows.
        until_marked_anew(deployment, primary).await;
    }
    let scans = fleet.shop.scans();
    block_in_place(|| {
        deployment.nodes[primary].redis.stop();
        deployment.await_promotion(replica);
        deployment.nodes[primary].redis.restart();
        deployment.settle();
    });
    let lost = fleet.count_lost_entries().await;
    assert_eq!(fleet.shop.scans(), scans, "a gate was opened");
    lost
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn behind_sentinels_a_crash_costs_nothing_if_the_replica_kept_up() {
    let mut deployment = Deployment::start(Topology::Sentinel, Access::Direct);
    let fleet = Fleet::warm(deployment.url()).await;
    assert_eq!(entries_lost_in_a_crash(&mut deployment, &fleet, 0).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn on_a_cluster_a_crash_costs_nothing_if_the_replica_kept_up() {
    let mut deployment = Deployment::start(Topology::Cluster, Access::Direct);
    let fleet = Fleet::warm(deployment.url()).await;
    let log = log_shard(&deployment);
    for primary in [log, (log + 1) % 3] {
        assert_eq!(
            entries_lost_in_a_crash(&mut deployment, &fleet, primary).await,
            0
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_crash_costs_only_the_entries_that_the_replica_missed_deleting() {
    let mut deployment = Deployment::start(Topology::Sentinel, Access::Direct);
    let fleet = Fleet::warm(deployment.url()).await;
    let replica = ready_replica_of(&deployment, 0).await;

    deployment.stall(replica);
    // The last of these is a new row, which the gate must learn of.
    fleet.write_and_leave((0..9).chain([ROWS])).await;
    block_in_place(|| {
        deployment.nodes[0].redis.stop();
        deployment.await_promotion(replica);
    });
    assert_eq!(fleet.count_lost_entries().await, 10);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_cluster_keeps_its_entries_through_failovers_of_any_shard() {
    let deployment = Deployment::start(Topology::Cluster, Access::Direct).steady();
    let fleet = Fleet::warm(deployment.url()).await;

    let log = log_shard(&deployment);
    let replica = ready_replica_of(&deployment, log).await;
    block_in_place(|| {
        deployment.switch_over(replica);
        deployment.settle();
    });
    assert_eq!(fleet.count_lost_entries().await, 0);

    // The log has these changes, so only the shard's marker shows that its replica lacks them.
    let other = (log + 1) % 3;
    let replica = ready_replica_of(&deployment, other).await;
    until_marked_anew(&deployment, other).await;
    deployment.stall(replica);
    fleet.write_and_leave(0..30).await;
    block_in_place(|| {
        deployment.promote(replica);
        deployment.settle();
    });
    assert_eq!(fleet.count_lost_entries().await, 30);
}

async fn until_marked_anew(deployment: &Deployment, shard: usize) {
    let redis = &deployment.nodes[shard].redis;
    let name = redis
        .keys()
        .into_iter()
        .find(|key| key.ends_with("}marker"))
        .unwrap();
    redis.run(&["DEL", &name]);
    eventually("a new marker", async || {
        redis.query::<bool>(&["EXISTS", &name])
    })
    .await;
    block_in_place(|| deployment.caught_up_replica_of(shard));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_shard_joins_and_leaves_at_no_cost() {
    let mut deployment = Deployment::start(Topology::Cluster, Access::Direct).steady();
    let fleet = Fleet::warm(deployment.url()).await;
    let keys = deployment.nodes[0].redis.keys();
    let slot = deployment.slot_of(keys.iter().find(|key| key.contains("entry:rows|")).unwrap());

    let added = block_in_place(|| deployment.add_shard());
    for owner in [added, 0] {
        block_in_place(|| deployment.move_slot_to(slot, owner, || ()));
        assert_eq!(fleet.count_lost_entries().await, 0);
    }
}

/// A primary and a replica behind one address, with one member that has filled them.
struct OneAddress {
    primary: Redis,
    replica: Redis,
    address: Proxy,
    shop: Shop,
    member: Rows,
}

impl OneAddress {
    async fn start() -> Self {
        let primary = Redis::start_with(&["--repl-diskless-sync-delay", "0"]);
        let replica = Redis::start_with(&["--replicaof", "127.0.0.1", &primary.port().to_string()]);
        let is_attached = async || replica.info("master_link_status").as_deref() == Some("up");
        eventually("the replica is attached", is_attached).await;
        let (address, shop) = (primary.proxy(), Shop::with_rows(ROWS));
        let member = shop.member(&primary.url_via(&address)).await;
        shop.assert_current(&member).await;
        until_ready(&primary, &replica).await;
        Self {
            primary,
            replica,
            address,
            shop,
            member,
        }
    }

    fn cut_member_off(&self) {
        self.address.refuse();
        self.address.cut();
    }

    /// The replica misses all later writes.
    fn promote_replica(&self) {
        self.replica.run(&["REPLICAOF", "NO", "ONE"]);
    }

    /// Lets the member reach `server`, and returns a new process there.
    async fn newcomer_on(&self, server: &Redis) -> Rows {
        self.address
            .redirect(&format!("127.0.0.1:{}", server.port()));
        self.address.cut();
        self.address.heal();
        until_invalidating(&self.member).await;
        self.shop.member(&server.url()).await
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn behind_one_address_a_member_replays_a_tag_that_the_replica_missed() {
    let mut servers = OneAddress::start().await;
    let writer = servers.shop.member(&servers.primary.url()).await;
    servers.promote_replica();
    servers.shop.update_all();
    writer.invalidate_tag("all").await.unwrap();
    drop(writer);
    servers.primary.stop();

    let scans = servers.shop.scans();
    let newcomer = servers.newcomer_on(&servers.replica).await;
    servers.shop.assert_current(&newcomer).await;
    assert_eq!(servers.shop.scans(), scans, "the epoch was not kept");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_change_that_neither_the_replica_nor_a_member_has_is_not_confirmed() {
    let servers = OneAddress::start().await;
    let writer = servers.shop.member(&servers.primary.url()).await;
    servers.promote_replica();
    servers.cut_member_off();
    for id in [1, 2] {
        // By the second write the member is no longer listed, but the replica doesn't know that.
        let outcome = servers.shop.write(&writer, id).await;
        assert!(
            matches!(outcome, Err(Error::Deferred { .. })),
            "{outcome:?}"
        );
    }

    servers.address.heal();
    servers.shop.until_confirmed(&writer).await;
    drop(writer);
    let newcomer = servers.newcomer_on(&servers.replica).await;
    servers.shop.assert_current(&newcomer).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_member_does_not_vouch_for_a_server_that_has_restarted() {
    let mut servers = OneAddress::start().await;
    let writer = servers.shop.member(&servers.primary.url()).await;
    servers.primary.run(&["SAVE"]);
    servers.cut_member_off();
    servers.shop.until_confirmed(&writer).await;
    drop(writer);

    block_in_place(|| servers.primary.restart_from_snapshot());
    let newcomer = servers.newcomer_on(&servers.primary).await;
    servers.shop.assert_current(&newcomer).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_log_that_an_older_release_has_written_to_is_not_carried_over() {
    let servers = OneAddress::start().await;
    // This is all that an append by Seawall 0.1 leaves in the head.
    let head = log_part(&servers.primary, "head");
    servers.member.invalidate(&usize::MAX).await.unwrap();
    servers
        .primary
        .run(&["HINCRBY", &head.unwrap(), "appended", "-1"]);
    servers.member.invalidate(&usize::MAX).await.unwrap();
    until_replicated(&servers.primary, &servers.replica).await;
    servers.promote_replica();

    let loaded = servers.shop.rows_loaded();
    let newcomer = servers.newcomer_on(&servers.replica).await;
    servers.shop.assert_current(&newcomer).await;
    assert_eq!(servers.shop.rows_loaded() - loaded, ROWS);
}
