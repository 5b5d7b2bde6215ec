//! Seawall's locks beside their peers. `docs/benchmarks.md` has the method and the figures.
//!
//! Every contender runs in processes of its own, which take the orders described in [`worker`].

mod clients;
mod contender;
mod hoard;
mod scenes;
mod worker;

use std::process::ExitCode;

use harness::{Link, Runner, SEAWALL, Target};
use testkit::{MariaDb, Postgres, Redis, Role, ZooKeeper};

use crate::contender::{Contender, Field, Floor};
use crate::scenes::{RECIPE, contended, distinct, hand_over, overview, shared};

#[tokio::main]
async fn main() -> ExitCode {
    match Role::current() {
        Some(role) if role.name() == hoard::ROLE => hoard::play(role).await,
        Some(role) => worker::play(role).await,
        None => {
            let (runner, redis) = (Runner::from_args("locks"), Redis::start());
            on_redis(&runner, &redis).await;
            over_a_link(&runner, &redis).await;
            in_other_layouts(&runner, &redis).await;
            on_zookeeper(&runner, &redis).await;
            in_databases(&runner, &redis).await;
            return runner.finish();
        }
    }
    ExitCode::SUCCESS
}

async fn on_redis(runner: &Runner, redis: &Redis) {
    let (url, twice) = (&redis.url(), Target::Times(2.0));
    let mut field = Field::new("Redis", url, Floor::RoundTrip(redis.port()), redis);
    field.add(Contender::rust("rslock", "rslock", url));
    field.add(Contender::rust(RECIPE, "recipe", url));
    field.add(Contender::java("Redisson", "redisson", url));
    field.add(Contender::go("rueidislock with no loop", "no-loop", url));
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
    field.add(Contender::rust("eager rslock", "rslock-eager", url));
    field.add(Contender::java("fair Redisson", "redisson-fair", url));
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
        "Redisson with no lease",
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

async fn over_a_link(runner: &Runner, redis: &Redis) {
    let link = Link::new(redis, Some(1));
    let mut field = Field::new(
        "Redis over 1 ms",
        &link.url,
        Floor::RoundTrip(link.port),
        redis,
    );
    field.add(Contender::rust("rslock", "rslock", &link.url));
    field.add(Contender::go("rueidislock", "rueidis", &link.url));
    overview(runner, "redis-link", field, [Target::None; 3]).await;
}

async fn in_other_layouts(runner: &Runner, redis: &Redis) {
    let (url, floor) = (redis.url(), Floor::RoundTrip(redis.port()));
    let mut field = Field::new(
        "Redisson's layout",
        &format!("{url}?layout=redisson"),
        floor,
        redis,
    );
    field.add(Contender::java("Redisson", "redisson", &url));
    overview(runner, "redisson", field, [Target::Times(2.0); 3]).await;

    let field = Field::new("Plain layout", &format!("{url}?layout=plain"), floor, redis);
    overview(runner, "plain", field, [Target::None; 3]).await;
}

async fn on_zookeeper(runner: &Runner, redis: &Redis) {
    if runner.wants("zookeeper") {
        let zookeeper = ZooKeeper::start_durable();
        let mut field = Field::new("ZooKeeper", &zookeeper.url(), Floor::SyncedWrite, redis);
        field.add(Contender::java("Curator", "curator", &zookeeper.url()));
        // Or whoever goes first would warm up the server for the other.
        field.contenders[0].run(1, 16, "distinct", 8.0).await;
        overview(
            runner,
            "zookeeper",
            field,
            [1.0, 1.0, 8.0].map(Target::Times),
        )
        .await;
    }
}

async fn in_databases(runner: &Runner, redis: &Redis) {
    if runner.wants("postgres") {
        let postgres = Postgres::start_durable();
        let mut field = Field::new("PostgreSQL", &postgres.url(), Floor::SyncedWrite, redis);
        field.add(Contender::rust(
            "advisory lock",
            "advisory",
            &postgres.url(),
        ));
        let targets = [Target::None, Target::None, Target::Times(2.0)];
        overview(runner, "postgres", field, targets).await;
    }
    if runner.wants("mariadb") {
        let mariadb = MariaDb::start();
        mariadb.query("SET GLOBAL innodb_flush_log_at_trx_commit = 1");
        let field = Field::new("MariaDB", &mariadb.url(), Floor::SyncedWrite, redis);
        overview(runner, "mariadb", field, [Target::None; 3]).await;
    }
    let directory = tempfile::tempdir().unwrap();
    let file = format!("sqlite://{}/locks.db", directory.path().display());
    let field = Field::new("SQLite", &file, Floor::Unknown, redis);
    overview(runner, "sqlite", field, [Target::None; 3]).await;
}
