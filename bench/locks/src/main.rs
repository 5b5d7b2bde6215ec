//! Seawall's locks beside their peers. `docs/benchmarks.md` has the method and the figures.
//!
//! Every contender runs in processes of its own, which take the orders described in [`worker`].
//! `ONLY=Seawall,rslock` leaves out the contenders whose names begin otherwise.

mod clients;
mod contender;
mod hoard;
mod scenes;
mod worker;

use harness::{Runner, SEAWALL, Target};
use testkit::{MariaDb, Postgres, Redis, Role, ZooKeeper};

use crate::contender::{Contender, Field};
use crate::scenes::{RECIPE, contended, distinct, hand_over, overview, shared};

#[tokio::main]
async fn main() {
    match Role::current() {
        Some(role) if role.name() == hoard::ROLE => hoard::play(role).await,
        Some(role) => worker::play(role).await,
        None => {
            let (runner, redis) = (Runner::from_args("locks"), Redis::start());
            on_redis(&runner, &redis).await;
            in_other_layouts(&runner, &redis).await;
            on_zookeeper(&runner, &redis).await;
            in_databases(&runner, &redis).await;
        }
    }
}

async fn on_redis(runner: &Runner, redis: &Redis) {
    let (url, twice) = (&redis.url(), Target::Times(2.0));
    let mut field = Field::new("Redis", redis);
    field.add(Contender::rust(SEAWALL, "seawall", url));
    field.add(Contender::rust("rslock", "rslock", url));
    field.add(Contender::rust(RECIPE, "recipe", url));
    field.add(Contender::java("Redisson", "redisson", url));
    field.add(Contender::go("rueidislock, no loop", "no-loop", url));
    let (many, one) = (twice, Target::TimesOf(RECIPE, 0.9));
    runner
        .run("redis-distinct", 3, async |s| {
            distinct(s, &mut field, 64, many).await
        })
        .await;
    runner
        .run("redis-alone", 5, async |s| {
            distinct(s, &mut field, 1, one).await
        })
        .await;

    // In that mode it stalls under contention.
    field.contenders.retain(|c| !c.label.ends_with("no loop"));
    field.add(Contender::go("rueidislock", "rueidis", url));
    field.add(Contender::rust("rslock, 2 ms retry", "rslock-eager", url));
    field.add(Contender::java("Redisson fair", "redisson-fair", url));
    let targets = (twice, Target::Times(5.0));
    runner
        .run("redis-contended", 3, async |s| {
            contended(s, &mut field, targets).await
        })
        .await;
    runner
        .run("redis-hand-over", 3, async |s| {
            hand_over(s, &mut field, twice).await
        })
        .await;

    field.keep(&[SEAWALL, "Redisson"]);
    runner
        .run("redis-rwlock", 3, async |s| {
            shared(s, &mut field, "rwlock").await
        })
        .await;
    field.add(Contender::java(
        "Redisson, no lease",
        "redisson-unleased",
        url,
    ));
    runner
        .run("redis-semaphore", 3, async |s| {
            shared(s, &mut field, "semaphore").await
        })
        .await;
    drop(field);
    runner.run("redis-hoard", 1, hoard::round).await;
}

async fn in_other_layouts(runner: &Runner, redis: &Redis) {
    let (url, twice) = (redis.url(), Target::Times(2.0));
    let mut field = Field::new("Redisson's layout", redis);
    field.add(Contender::rust(
        SEAWALL,
        "seawall",
        &format!("{url}?layout=redisson"),
    ));
    field.add(Contender::java("Redisson", "redisson", &url));
    runner
        .run("redisson", 3, async |s| {
            overview(s, &mut field, [twice; 3]).await
        })
        .await;

    let mut field = Field::new("plain layout", redis);
    field.add(Contender::rust(
        SEAWALL,
        "seawall",
        &format!("{url}?layout=plain"),
    ));
    runner
        .run("plain", 3, async |s| {
            overview(s, &mut field, [Target::None; 3]).await
        })
        .await;
}

async fn on_zookeeper(runner: &Runner, redis: &Redis) {
    if runner.wants("zookeeper") {
        let zookeeper = ZooKeeper::start_durable();
        let mut field = Field::new("ZooKeeper", redis);
        field.add(Contender::rust(SEAWALL, "seawall", &zookeeper.url()));
        field.add(Contender::java("Curator", "curator", &zookeeper.url()));
        // Or whoever goes first would warm up the server for the other.
        field.contenders[0].run(1, 16, "distinct", 8.0).await;
        let targets = [1.0, 1.0, 8.0].map(Target::Times);
        runner
            .run("zookeeper", 3, async |s| {
                overview(s, &mut field, targets).await
            })
            .await;
    }
}

async fn in_databases(runner: &Runner, redis: &Redis) {
    if runner.wants("postgres") {
        let postgres = Postgres::start_durable();
        let mut field = Field::new("PostgreSQL", redis);
        field.add(Contender::rust(SEAWALL, "seawall", &postgres.url()));
        field.add(Contender::rust(
            "advisory lock",
            "advisory",
            &postgres.url(),
        ));
        let targets = [Target::None, Target::None, Target::Times(2.0)];
        runner
            .run("postgres", 3, async |s| {
                overview(s, &mut field, targets).await
            })
            .await;
    }
    let alone = async |name, backend, url: &str| {
        let mut field = Field::new(backend, redis);
        field.add(Contender::rust(SEAWALL, "seawall", url));
        runner
            .run(name, 3, async |s| {
                overview(s, &mut field, [Target::None; 3]).await
            })
            .await;
    };
    if runner.wants("mariadb") {
        let mariadb = MariaDb::start();
        mariadb.query("SET GLOBAL innodb_flush_log_at_trx_commit = 1");
        alone("mariadb", "MariaDB", &mariadb.url()).await;
    }
    let directory = tempfile::tempdir().unwrap();
    let file = format!("sqlite://{}/locks.db", directory.path().display());
    alone("sqlite", "SQLite", &file).await;
}
