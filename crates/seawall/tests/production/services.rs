//! Managed services, as the proxy imitates them, and failovers behind one address.

use std::time::Duration;

use seawall::{ConnectError, Guard, LockError, Locks, Seawall};
use testkit::{Profile, Service, eventually, in_time};
use tokio::task::block_in_place;

use crate::assert_has;
use crate::carry_over::until_witnesses_are_known;
use crate::shop::Shop;

const ROWS: usize = 100;
/// Longer than any test, so that a lock which is granted has not simply run out.
const LONG_LEASE: Duration = Duration::from_secs(600);

async fn lock_client(service: &Service) -> Locks {
    // ElastiCache Serverless reports no eviction policy.
    let settings = Locks::builder().lease(LONG_LEASE).allow_eviction(true);
    let url = testkit::without_restart_wait(&service.url());
    settings.connect(&url).await.unwrap()
}

async fn hold(locks: &Locks) -> Guard {
    in_time("the lock", locks.mutex("m").lock()).await.unwrap()
}

/// Leaves a replica that knows of locks in this namespace, but not of the one that is returned.
async fn hold_unreplicated(service: &Service, holder: &Locks) -> Guard {
    hold(holder).await.unlock().await.unwrap();
    block_in_place(|| service.stall_replica());
    hold(holder).await
}

async fn assert_not_granted(rival: &Locks) {
    let outcome = rival.mutex("m").try_lock().await;
    assert!(
        matches!(outcome, Ok(None) | Err(LockError::Unavailable(_))),
        "{outcome:?}"
    );
}

async fn a_failover_gives_no_old_value_to_a_new_process(profile: Profile) {
    let (mut service, shop) = (Service::start(profile), Shop::with_rows(ROWS));
    let (writer, reader) = (
        shop.member(&service.url()).await,
        shop.member(&service.url()).await,
    );
    shop.assert_shared(&writer, &reader).await;
    until_witnesses_are_known(&service.primary).await;
    block_in_place(|| service.stall_replica());
    writer.invalidate_many(&shop.update_all()).await.unwrap();
    // No process is left that could send the invalidations again.
    drop((writer, reader));

    block_in_place(|| service.fail_over());
    assert!(service.primary.keys().len() > ROWS);
    shop.assert_current(&shop.member(&service.url()).await)
        .await;
}

async fn a_failover_gives_no_held_lock_to_a_new_process(profile: Profile) {
    let mut service = Service::start(profile);
    let holder = lock_client(&service).await;
    let _guard = hold_unreplicated(&service, &holder).await;

    // The holder's connection goes silent, so the newcomer is the first to reach the new primary.
    service.proxy.black_hole();
    block_in_place(|| service.fail_over());
    service.proxy = service.primary.imitate(profile);
    assert_not_granted(&lock_client(&service).await).await;
}

async fn a_replaced_primary_that_still_answers_confirms_nothing(profile: Profile) {
    let (mut service, shop) = (Service::start(profile), Shop::with_rows(3));
    let (writer, locks) = (
        shop.member(&service.url()).await,
        lock_client(&service).await,
    );
    hold(&locks).await.unlock().await.unwrap();
    block_in_place(|| {
        service.stall_replica();
        service.take_over();
    });

    // Either call may fail, or go through on the new primary. Neither may rest on the old one.
    let log_position = |service: &Service| {
        let head = service
            .primary
            .keys()
            .into_iter()
            .find(|key| key.ends_with("log:head"));
        service
            .primary
            .query::<Vec<String>>(&["HMGET", &head.unwrap(), "epoch", "position"])
    };
    let before = log_position(&service);
    let (written, ()) = tokio::join!(shop.write(&writer, 0), assert_not_granted(&locks));
    assert!(written.is_err() || log_position(&service) != before);
    shop.until_confirmed(&writer).await;
    assert_ne!(log_position(&service), before);
}

macro_rules! for_each_profile {
    ($case:ident: $($name:ident = $profile:ident),+) => {
        mod $case {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs redis-server"]
            async fn $name() {
                super::$case(super::Profile::$profile).await;
            })+
        }
    };
}

for_each_profile!(a_failover_gives_no_old_value_to_a_new_process:
    redis = Redis, serverless = ElastiCacheServerless, enterprise = RedisEnterprise, dragonfly = Dragonfly);
for_each_profile!(a_failover_gives_no_held_lock_to_a_new_process:
    redis = Redis, serverless = ElastiCacheServerless, enterprise = RedisEnterprise,
    dragonfly = Dragonfly, upstash = Upstash, shards = ShardsWithIds);
for_each_profile!(a_replaced_primary_that_still_answers_confirms_nothing:
    redis = Redis, enterprise = RedisEnterprise, dragonfly = Dragonfly);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs redis-server"]
async fn a_replica_that_is_only_away_costs_nothing() {
    let (mut service, shop) = (Service::start(Profile::Redis), Shop::with_rows(3));
    let (writer, locks) = (
        shop.member(&service.url()).await,
        lock_client(&service).await,
    );
    until_witnesses_are_known(&service.primary).await;
    for fault in [
        |redis: &mut testkit::Redis| redis.freeze(),
        testkit::Redis::stop,
    ] {
        fault(&mut service.replica);
        shop.write(&writer, 0).await.unwrap();
        hold(&locks).await.unlock().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs redis-server"]
async fn a_replica_that_attaches_later_is_waited_for() {
    let service = Service::start(Profile::Redis);
    service.replica.run(&["REPLICAOF", "NO", "ONE"]);
    service
        .primary
        .run(&["CONFIG", "SET", "repl-backlog-ttl", "1"]);
    let is_alone = async || service.primary.info("repl_backlog_active").unwrap() == "0";
    eventually("the replica is forgotten", is_alone).await;
    let locks = lock_client(&service).await;
    block_in_place(|| service.attach_replica());

    let waits = service.primary.calls("wait");
    eventually("a grant waits for the replica", async || {
        hold(&locks).await.unlock().await.unwrap();
        service.primary.calls("wait") > waits
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs redis-server"]
async fn a_client_that_connects_during_a_failover_follows_the_address() {
    let mut service = Service::start(Profile::Redis);
    service.replica.run(&["REPLICAOF", "NO", "ONE"]);
    let is_alone = async || service.primary.info("slave0").is_none();
    eventually("the replica has left", is_alone).await;
    let locks = lock_client(&service).await;

    block_in_place(|| service.take_over());
    let outcome = locks.mutex("m").try_lock().await;
    let is_on_new_primary = !service.primary.keys().is_empty();
    assert!(is_on_new_primary || !matches!(outcome, Ok(Some(_))));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs redis-server"]
async fn the_ids_of_one_hidden_shard_do_not_vouch_for_the_others() {
    let service = Service::start(Profile::ShardsWithIds);
    let _locks = lock_client(&service).await;
    assert!(generation(&service).is_some());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn heartbeats_go_on_while_a_lone_lock_client_blocks_its_runtime() {
    let service = Service::start(Profile::Dragonfly);
    let url = testkit::without_restart_wait(&service.url());
    let settings = Locks::builder().lease(Duration::from_secs(4));
    let _locks = settings.connect(&url).await.unwrap();
    let clients = || {
        service
            .primary
            .info("connected_clients")?
            .parse::<u32>()
            .ok()
    };
    // The three are the client, its standby, and the connection that asks.
    eventually("the standby has connected", async || clients() >= Some(3)).await;

    let heartbeat = || {
        service
            .primary
            .query::<String>(&["GET", "seawall:generation:v1"])
    };
    // The standby joins once it has seen a heartbeat of the first connection's.
    for _ in 0..4 {
        let last = heartbeat();
        eventually("a heartbeat", async || heartbeat() != last).await;
    }
    let began = generation(&service);
    for _ in 0..3 {
        let last = heartbeat();
        let give_up = std::time::Instant::now() + testkit::PATIENCE;
        while heartbeat() == last {
            assert!(std::time::Instant::now() < give_up, "no heartbeat came");
            std::thread::sleep(Duration::from_millis(20));
        }
    }
    assert_eq!(generation(&service), began);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs redis-server"]
async fn a_demoted_redis_6_is_left_for_the_new_primary() {
    let (mut service, shop) = (Service::start(Profile::Redis60), Shop::with_rows(3));
    // A server that has never shown a replica is not watched closely, so its error has to tell.
    service.replica.run(&["REPLICAOF", "NO", "ONE"]);
    let locks = lock_client(&service).await;
    let writer = shop.member(&service.url()).await;
    block_in_place(|| service.take_over());
    service.replica.run(&[
        "REPLICAOF",
        "127.0.0.1",
        &service.primary.port().to_string(),
    ]);

    let outcome = locks.mutex("m").try_lock().await;
    assert!(
        !matches!(outcome, Err(LockError::Refused(_))),
        "{outcome:?}"
    );
    shop.until_confirmed(&writer).await;
}

fn generation(service: &Service) -> Option<String> {
    let stored: Option<String> = service.primary.query(&["GET", "seawall:generation:v1"]);
    Some(stored?.split(':').next()?.to_owned())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs redis-server"]
async fn a_connection_that_stayed_open_vouches_for_the_data() {
    let (service, shop) = (Service::start(Profile::Dragonfly), Shop::with_rows(ROWS));
    let first = shop.member(&service.url()).await;
    shop.assert_current(&first).await;
    let began = generation(&service).unwrap();

    let own_link = testkit::Proxy::start(&service.proxy.address().to_string()).unwrap();
    let second = shop
        .member(&format!("redis://{}", own_link.address()))
        .await;
    shop.assert_shared(&first, &second).await;
    own_link.cut();
    shop.until_confirmed(&second).await;
    assert_eq!(generation(&service).unwrap(), began);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs redis-server"]
async fn a_loss_behind_a_connection_that_stayed_open_is_noticed() {
    let service = Service::start(Profile::RedisEnterprise);
    let (holder, rival) = (lock_client(&service).await, lock_client(&service).await);
    hold(&holder).await.unlock().await.unwrap();
    let dump = |key: String| (service.primary.query::<Vec<u8>>(&["DUMP", &key]), key);
    let snapshot: Vec<_> = service.primary.keys().into_iter().map(dump).collect();
    let _guard = hold(&holder).await;
    assert_not_granted(&rival).await;

    let mut restore = redis::pipe();
    for (bytes, key) in snapshot {
        restore.cmd("RESTORE").arg((key, 0, bytes, "REPLACE"));
    }
    restore
        .atomic()
        .exec(&mut service.primary.connection())
        .unwrap();
    assert_not_granted(&rival).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs redis-server"]
async fn an_id_that_only_looks_real_is_found_out_by_the_first_failover() {
    let (mut service, shop) = (Service::start(Profile::ConstantIds), Shop::with_rows(ROWS));
    let (writer, reader) = (
        shop.member(&service.url()).await,
        shop.member(&service.url()).await,
    );
    shop.assert_shared(&writer, &reader).await;
    assert_eq!(generation(&service), None);
    until_witnesses_are_known(&service.primary).await;
    block_in_place(|| service.stall_replica());
    writer.invalidate_many(&shop.update_all()).await.unwrap();
    drop(writer);

    block_in_place(|| service.fail_over());
    eventually("the reader notices", async || {
        generation(&service).is_some()
    })
    .await;
    shop.assert_current(&shop.member(&service.url()).await)
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_service_on_which_a_cache_cannot_work_is_refused_with_the_cause() {
    for (profile, cause) in [
        (Profile::Upstash, "any replica"),
        (Profile::ReplicaReads, "a replica must have answered"),
        (Profile::TairProxy, "unpack is not allowed"),
    ] {
        let service = Service::start(profile);
        let error = Seawall::connect(&service.url()).await.unwrap_err();
        assert!(matches!(error, ConnectError::Unsupported { .. }), "{error}");
        assert_has(&error.to_string(), cause);
    }
}
