//! The same claims on each backend, and their samples from Redis and ZooKeeper.

use std::any::Any;
use std::time::Duration;

use seawall::{ClaimInfo, LockMode, Locks};
use testkit::{Redis, ZooKeeper, eventually, sample};
use zookeeper_client::{Acls, Client, CreateMode};

use crate::server;

/// 2100-01-01 in microseconds. A saved lease is made to last until then.
pub const FAR_OFF: u64 = 4_102_444_800_000_000;

/// Takes a mutex, two of three permits, and a read lock for which a writer then waits. They are
/// held while the result lives.
pub async fn fill(url: &str) -> impl Any + use<> {
    let builder = Locks::builder().lease(Duration::from_secs(3600));
    let locks = builder
        .connect(&testkit::without_restart_wait(url))
        .await
        .unwrap();
    let guards = [
        locks.mutex("door").lock().await.unwrap(),
        locks.rwlock("menu").read().await.unwrap(),
        locks.semaphore("seats", 3).acquire_many(2).await.unwrap(),
    ];
    let menu = locks.rwlock("menu");
    let writer = tokio::spawn(async move { menu.write().await });
    eventually("the writer waits", async || {
        locks.inspect("menu").await.unwrap().waiters.len() == 1
    })
    .await;
    (guards, writer)
}

/// A new client sees what [`fill`] left, and respects it.
pub async fn check(url: &str) {
    let locks = Locks::builder().lease(Duration::from_secs(60));
    let locks = locks.connect(url).await.unwrap();
    let listed = locks.list().await.unwrap();
    let modes = |claims: &[ClaimInfo]| claims.iter().map(|c| c.mode).collect::<Vec<_>>();
    let queues: Vec<_> = (listed.iter())
        .map(|lock| (&*lock.name, modes(&lock.holders), modes(&lock.waiters)))
        .collect();
    let seats = LockMode::Permits { count: 2, limit: 3 };
    let expected = [
        ("door", vec![LockMode::Mutex], vec![]),
        ("menu", vec![LockMode::Read], vec![LockMode::Write]),
        ("seats", vec![seats], vec![]),
    ];
    assert_eq!(queues, expected);
    let holder = &listed[2].holders[0];
    assert!(holder.host.is_some() && holder.pid.is_some() && !holder.is_revoked);

    assert!(locks.mutex("door").try_lock().await.unwrap().is_none());
    assert!(locks.rwlock("menu").try_read().await.unwrap().is_none());
    let seats = locks.semaphore("seats", 3);
    assert!(seats.try_acquire_many(2).await.unwrap().is_none());
    let last_seat = seats.try_acquire().await.unwrap().unwrap();
    assert!(last_seat.token() > holder.token.unwrap());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn version_1_opens_on_redis() {
    const PROLONG: &str = "for _, name in ipairs({'door', 'menu', 'seats'}) do
        local queue = cmsgpack.unpack(redis.call('HGET', KEYS[1], name))
        for at, claim in ipairs(queue) do
            queue[at] = claim:sub(1, 41) .. struct.pack('<d', ARGV[1]) .. claim:sub(50)
        end
        redis.call('HSET', KEYS[1], name, cmsgpack.pack(queue))
    end";
    let make = async || {
        let redis = Redis::start();
        let _held = fill(&redis.url()).await;
        redis.run(&[
            "EVAL",
            PROLONG,
            "1",
            "seawall:locks:v1",
            &FAR_OFF.to_string(),
        ]);
        server::dump(&redis).await
    };
    let dump = sample::saved("tests/formats/v1/locks.redis", make).await;
    let redis = server::start_with(&dump).await;
    check(&redis.url()).await;
}

/// The sample has a line for each claim: its node's path, a space, and its data.
#[tokio::test]
#[ignore = "needs zookeeper"]
async fn version_1_opens_on_zookeeper() {
    let server = ZooKeeper::start();
    let (url, zk) = (
        server.url(),
        Client::connect(&server.host(0)).await.unwrap(),
    );
    let make = async || {
        let _held = fill(&url).await;
        let (mut dump, mut unvisited) = (String::new(), vec![String::new()]);
        while let Some(parent) = unvisited.pop() {
            for child in zk
                .list_children(&format!("/{}", parent.trim_start_matches('/')))
                .await
                .unwrap()
            {
                let path = format!("{parent}/{child}");
                match zk.get_data(&path).await.unwrap() {
                    (_, stat) if stat.ephemeral_owner == 0 => unvisited.push(path),
                    (data, _) => dump += &format!("{path} {}\n", str::from_utf8(&data).unwrap()),
                }
            }
        }
        dump
    };
    let dump = sample::saved("tests/formats/v1/locks.zookeeper", make).await;
    let mut nodes: Vec<_> = dump.lines().filter_map(|l| l.split_once(' ')).collect();
    // The server appends the sequence numbers, so it gets the nodes in their order.
    let split = |path: &'_ str| path.len() - 10;
    nodes.sort_by_key(|(path, _)| &path[split(path)..]);
    let mode = |mode: CreateMode| mode.with_acls(Acls::anyone_all());
    for (path, data) in nodes {
        let lock = path.rsplit_once('/').unwrap().0;
        zk.mkdir(lock, &mode(CreateMode::Persistent)).await.unwrap();
        let (name, claim) = (&path[..split(path)], mode(CreateMode::PersistentSequential));
        zk.create(name, data.as_bytes(), &claim).await.unwrap();
    }
    check(&url).await;
}
