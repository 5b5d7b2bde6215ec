//! L1 and L2 when the primary changes.

use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Guard, Locks};
use testkit::{Access, Deployment, Redis, Topology, eventually, in_time, without_restart_wait};
use tokio::task::block_in_place;

/// The default. A shorter one leaves a busy machine little time beside a silent node.
const LEASE: Duration = Duration::from_secs(10);

async fn client(url: &str, lease: Duration) -> Locks {
    Locks::builder()
        .lease(lease)
        .connect(&without_restart_wait(url))
        .await
        .unwrap()
}

/// Enough names to reach every shard.
fn names() -> impl Iterator<Item = String> {
    (0..40).map(|number| format!("{{lock}} {number}"))
}

async fn lock(locks: &Locks, name: String) -> Guard {
    let granted = async {
        loop {
            match locks.mutex(&name).lock().await {
                Ok(guard) => return guard,
                Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    };
    in_time("the lock", granted).await
}

/// Each layout has a namespace of its own, so that one failover serves them all.
async fn client_of_each_layout(url: &str) -> Vec<Locks> {
    let layouts = ["", "?layout=redisson", "?layout=plain"]
        .into_iter()
        .enumerate();
    let connect = async |(index, layout): (usize, &str)| {
        let settings = Locks::builder().lease(LEASE).namespace(index.to_string());
        settings
            .connect(&without_restart_wait(&format!("{url}{layout}")))
            .await
            .unwrap()
    };
    join_all(layouts.map(connect)).await
}

async fn a_lagging_replica_gives_no_lock_twice(topology: Topology) {
    let mut deployment = Deployment::start(topology, Access::Direct);
    let holders = client_of_each_layout(&deployment.url()).await;
    let rivals = client_of_each_layout(&deployment.url()).await;
    // A replica with nothing at all could not know that it lacks locks.
    let replica = deployment.caught_up_replica_of(0);
    deployment.stall(replica);
    let take_all = |holder| join_all(names().map(move |name| lock(holder, name)));
    let guards = join_all(holders.iter().map(take_all)).await;
    block_in_place(|| {
        deployment.nodes[0].redis.stop();
        deployment.promote(replica);
    });
    join_all(rivals.iter().zip(guards).map(take_over)).await;
}

async fn take_over((rival, guards): (&Locks, Vec<Guard>)) {
    let next = async |(name, old): (String, &Guard)| {
        let new = lock(rival, name).await;
        assert!(!old.is_valid() && new.token() > old.token());
    };
    tokio::select! {
        _ = join_all(names().zip(&guards).map(next)) => {}
        // Granted once the pause is over. By then the holder has its locks back, or has lost them.
        _ = async {
            join_all(names().map(|name| lock(rival, name + " too"))).await;
            tokio::time::sleep(Duration::from_millis(300)).await;
        } => {}
    }
    let tokens: Vec<u64> = guards.into_iter().map(|guard| guard.token()).collect();
    let guards = join_all(names().map(|name| lock(rival, name))).await;
    assert!(
        guards
            .iter()
            .zip(tokens)
            .all(|(new, old)| new.token() > old)
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn behind_sentinels_a_lagging_replica_gives_no_lock_twice() {
    a_lagging_replica_gives_no_lock_twice(Topology::Sentinel).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn on_a_cluster_a_lagging_replica_gives_no_lock_twice() {
    a_lagging_replica_gives_no_lock_twice(Topology::Cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_primary_that_was_replaced_behind_its_back_renews_nothing() {
    let deployment = Deployment::start(Topology::Sentinel, Access::Proxied).steady();
    let holders = client_of_each_layout(&deployment.url()).await;
    let guards = join_all(holders.iter().map(|holder| lock(holder, "m".into()))).await;
    let promoted = &deployment.nodes[deployment.caught_up_replica_of(0)].redis;

    // The holders keep the old primary, which keeps its role; neither reaches the rest.
    deployment
        .sentinels
        .iter()
        .for_each(|sentinel| sentinel.redis.freeze());
    promoted.run(&["REPLICAOF", "NO", "ONE"]);

    let rivals = client_of_each_layout(&promoted.url()).await;
    join_all(rivals.iter().zip(&guards).map(async |(rival, guard)| {
        let _second = lock(rival, "m".into()).await;
        assert!(!guard.is_valid());
    }))
    .await;
}

async fn the_other_shards_go_on(fault: fn(&mut Redis)) {
    // As by default, no replica takes over before the leases have run out.
    let mut deployment = Deployment::start(Topology::Cluster, Access::Direct).steady();
    let victim = deployment.owner_of(0);
    let holders = client_of_each_layout(&deployment.url()).await;
    let rivals = client_of_each_layout(&deployment.url()).await;
    let names = || (0..40).map(|number| format!("lock {number}"));
    let take_all = |holder| join_all(names().map(move |name| lock(holder, name)));
    let guards = join_all(holders.iter().map(take_all)).await;

    block_in_place(|| fault(&mut deployment.nodes[victim].redis));
    tokio::time::sleep(LEASE).await;

    let go_on = async |rival: &Locks, name: String, guard: Guard| {
        if rival.mutex(&name).try_lock().await.is_err() {
            return false;
        }
        assert!(guard.is_valid());
        guard.unlock().await.unwrap();
        lock(rival, name).await.is_valid()
    };
    join_all(rivals.iter().zip(guards).map(async |(rival, guards)| {
        let each = names().zip(guards).map(|(name, g)| go_on(rival, name, g));
        let kept = join_all(each).await.into_iter().filter(|&kept| kept);
        let kept = kept.count();
        assert!((20..35).contains(&kept), "{kept} of 40 were kept");
    }))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_dead_primary_costs_no_lock_on_the_other_shards() {
    the_other_shards_go_on(Redis::stop).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_silent_primary_costs_no_lock_on_the_other_shards() {
    the_other_shards_go_on(|redis| redis.freeze()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn locks_spread_over_the_shards_and_move_with_their_slots() {
    let deployment = Deployment::start(Topology::Cluster, Access::Direct).steady();
    let (holder, rival) = (
        client(&deployment.url(), LEASE).await,
        client(&deployment.url(), LEASE).await,
    );
    let guards = join_all(names().map(|name| lock(&holder, name))).await;
    let hashes = |node: usize| deployment.nodes[node].redis.keys();
    assert!((0..3).all(|node| hashes(node).len() >= 3));

    let all_are_busy = async || {
        for name in names() {
            assert!(rival.mutex(name).try_lock().await.unwrap().is_none());
        }
    };
    let runtime = tokio::runtime::Handle::current();
    for hash in &hashes(0)[..3] {
        let slot = deployment.slot_of(hash);
        block_in_place(|| deployment.move_slot(slot, || runtime.block_on(all_are_busy())));
    }
    all_are_busy().await;
    for guard in guards {
        guard.unlock().await.unwrap();
    }
    eventually("all are free", async || {
        rival.list().await.unwrap().is_empty()
    })
    .await;
}
