//! L1 and L2 when the primary changes.

use std::sync::mpsc;
use std::time::Duration;

use futures_util::future::{join_all, select_all};
use seawall::{Guard, LockError, Locks};
use testkit::{
    Access, Clock, Deployment, Proxy, Redis, Topology, eventually, in_time, without_restart_wait,
};
use tokio::sync::oneshot;
use tokio::task::block_in_place;
use tokio::time::timeout;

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
    let names = spread_names;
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

/// So long that a pause which is not ended early outlasts the test.
const LONG_LEASE: Duration = Duration::from_secs(600);

/// Holds all the names and then blocks its runtime, so that it cannot put back a lost lock itself.
/// It lets go when the result is dropped.
async fn silent_holder(url: String) -> mpsc::Sender<()> {
    let ((held, is_held), (stop, stopped)) = (oneshot::channel(), mpsc::channel());
    let hold = async move {
        let locks = client(&url, LONG_LEASE).await;
        let _guards = join_all(spread_names().map(|name| lock(&locks, name))).await;
        held.send(()).unwrap();
        _ = stopped.recv();
    };
    std::thread::spawn(|| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        runtime.unwrap().block_on(hold);
    });
    is_held.await.unwrap();
    stop
}

fn spread_names() -> impl Iterator<Item = String> {
    (0..40).map(|number| format!("lock {number}"))
}

/// A client that was there before the failover ends the pause, for a new client too.
async fn assert_grants_resume(url: &str, rival: &Locks, last_token: u64) {
    for locks in [rival, &client(url, LONG_LEASE).await] {
        for name in spread_names() {
            let free = lock(locks, format!("{name} too")).await;
            assert!(free.token() > last_token);
            free.unlock().await.unwrap();
            assert!(!matches!(locks.mutex(name).try_lock().await, Ok(Some(_))));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn grants_resume_after_a_planned_failover_of_a_cluster_and_after_the_next() {
    let deployment = Deployment::start(Topology::Cluster, Access::Direct).steady();
    let _holder = silent_holder(deployment.url()).await;
    let rival = client(&deployment.url(), LONG_LEASE).await;
    for primary in 0..2 {
        let last_token = lock(&rival, "before".into()).await.token();
        block_in_place(|| {
            let replica = deployment.caught_up_replica_of(primary);
            deployment.nodes[replica]
                .redis
                .run(&["CLUSTER", "FAILOVER"]);
            deployment.await_promotion(replica);
            deployment.settle();
        });
        assert_grants_resume(&deployment.url(), &rival, last_token).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn grants_resume_after_sentinels_promote_a_replica_that_lacks_the_locks() {
    let deployment = Deployment::start(Topology::Sentinel, Access::Direct).steady();
    let rival = client(&deployment.url(), LONG_LEASE).await;
    let replica = deployment.caught_up_replica_of(0);
    deployment.stall(replica);
    let _holder = silent_holder(deployment.url()).await;
    let last_token = lock(&rival, "before".into()).await.token();
    block_in_place(|| deployment.promote(replica));

    let promoted = &deployment.nodes[replica].redis;
    let holds_all = async || promoted.query::<usize>(&["HLEN", "seawall:locks:v1"]) > 40;
    eventually("the locks are copied", holds_all).await;
    assert_grants_resume(&deployment.url(), &rival, last_token).await;
}

/// The old primary never sees the releases that go to the new one, and its holders are copied.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_lock_that_is_released_during_a_sentinel_failover_stays_free() {
    let deployment = Deployment::start(Topology::Sentinel, Access::Direct).steady();
    let holder = client(&deployment.url(), LONG_LEASE).await;
    let guards = join_all((0..1000).map(|name| lock(&holder, name.to_string()))).await;
    block_in_place(|| deployment.promote(deployment.caught_up_replica_of(0)));

    // The releases are spread out, so that some are under way at each step of the failover.
    let release = async |(place, guard): (u64, Guard)| {
        tokio::time::sleep(Duration::from_millis(3 * place)).await;
        let outcome = guard.unlock().await;
        assert!(!matches!(outcome, Err(LockError::Lost)));
    };
    join_all((0..).zip(guards).map(release)).await;
    eventually("all are free", async || {
        holder.list().await.is_ok_and(|locks| locks.is_empty())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_release_and_a_downgrade_that_the_promoted_replica_lacks_still_count() {
    let deployment = Deployment::start(Topology::Sentinel, Access::Direct).steady();
    let holder = client(&deployment.url(), LONG_LEASE).await;
    let rival = client(&deployment.url(), LONG_LEASE).await;
    let mutex = lock(&holder, "mutex".into()).await;
    let writer = holder.rwlock("rwlock").write().await.unwrap();
    let replica = deployment.caught_up_replica_of(0);
    deployment.stall(replica);
    mutex.unlock().await.unwrap();
    let reader = writer.downgrade().await.unwrap();
    block_in_place(|| deployment.promote(replica));

    let promoted = &deployment.nodes[replica].redis;
    let is_free = async || !promoted.query::<bool>(&["HEXISTS", "seawall:locks:v1", "mutex"]);
    eventually("the mutex is free", is_free).await;
    let can_read = async || matches!(rival.rwlock("rwlock").try_read().await, Ok(Some(_)));
    eventually("a second reader", can_read).await;
    assert!(reader.is_valid());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_copied_grant_that_its_client_never_heard_of_makes_no_second_holder() {
    let (redis, lease) = (Redis::start(), Duration::from_secs(3));
    let guard = lock(&client(&redis.url(), LONG_LEASE).await, "m".into()).await;
    let rival = client(&redis.url(), lease).await;
    let last = client(&redis.url(), LONG_LEASE).await;
    let mut second = Box::pin(lock(&rival, "m".into()));
    let mut third = Box::pin(lock(&last, "m".into()));
    for (waiter, waiters) in [(&mut second, 1), (&mut third, 2)] {
        let is_queued = async || rival.list().await.unwrap()[0].waiters.len() == waiters;
        tokio::select! {
            _ = waiter => panic!("the lock is held"),
            () = eventually("a place in the queue", is_queued) => {}
        }
    }

    // This leaves the queue as a copy does, if the old primary had granted the lock to the waiter.
    let grant_the_waiter = "
        local holder, waiter, last = unpack(cmsgpack.unpack(redis.call('HGET', KEYS[1], 'm')))
        local granted = waiter:sub(1, 33) .. holder:sub(34, 41) .. waiter:sub(42)
        redis.call('HSET', KEYS[1], 'm', cmsgpack.pack({ granted, holder, last }))";
    redis.run(&["EVAL", grant_the_waiter, "1", "seawall:locks:v1"]);
    assert!(timeout(lease, &mut second).await.is_err());

    let token = guard.token();
    guard.unlock().await.unwrap();
    assert!(second.await.token() > token);
}

/// Swaps the roles of two servers behind one address with `FAILOVER`, and returns a client from before.
async fn swap_roles(primary: &Redis, replica: &Redis) -> (Proxy, Locks, mpsc::Sender<()>) {
    primary.run(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
    replica.run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
    let is_online = async || primary.query::<u32>(&["WAIT", "1", "10"]) == 1;
    eventually("the replica is online", is_online).await;
    let proxy = primary.proxy();
    let holder = silent_holder(primary.url_via(&proxy)).await;
    let rival = client(&primary.url_via(&proxy), LONG_LEASE).await;

    primary.run(&["FAILOVER"]);
    eventually("the promotion", async || {
        replica.info("role").unwrap() == "master"
    })
    .await;
    proxy.redirect(&format!("127.0.0.1:{}", replica.port()));
    (proxy, rival, holder)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn grants_resume_after_a_planned_failover_behind_one_address() {
    let (primary, replica) = (Redis::start(), Redis::start());
    let (proxy, rival, _holder) = swap_roles(&primary, &replica).await;
    assert_grants_resume(&primary.url_via(&proxy), &rival, 0).await;
}

/// Fails if any lock is granted within a few seconds, which is long enough for a pause to be ended early.
async fn assert_stays_paused(rival: &Locks) {
    let attempts = spread_names().map(|name| Box::pin(lock(rival, name + " too")));
    let outcome = timeout(Duration::from_secs(3), select_all(attempts)).await;
    assert!(outcome.is_err());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and faketime"]
async fn grants_stay_paused_after_a_planned_failover_to_a_server_whose_clock_is_ahead() {
    let clock = Clock::off_by(60);
    let (primary, replica) = (Redis::start(), Redis::start_on(&clock));
    let (_proxy, rival, _holder) = swap_roles(&primary, &replica).await;
    assert_stays_paused(&rival).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn grants_stay_paused_after_a_takeover_although_the_old_primary_answers() {
    let deployment = Deployment::start(Topology::Cluster, Access::Direct).steady();
    let rival = client(&deployment.url(), LONG_LEASE).await;
    let replica = deployment.caught_up_replica_of(0);
    deployment.stall(replica);
    let _holder = silent_holder(deployment.url()).await;
    block_in_place(|| {
        deployment.promote(replica);
        deployment.settle();
    });
    let is_paused = async || {
        let attempts = spread_names().map(async |name| rival.mutex(name + " too").try_lock().await);
        join_all(attempts).await.iter().all(Result::is_err)
    };
    eventually("the client has moved to the new primary", is_paused).await;
    assert_stays_paused(&rival).await;
}
