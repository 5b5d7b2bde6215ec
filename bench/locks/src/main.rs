//! Seawall's locks beside their peers. `docs/benchmarks.md` has the method and the figures.
//!
//! Every contender runs in processes of its own, which take the commands described in [`worker`].

mod clients;
mod contender;
mod failover;
mod jobs;
mod many_held;
mod scenarios;
mod worker;

use std::process::ExitCode;

use harness::{Link, Runner, SEAWALL, Target};
use testkit::{MariaDb, Postgres, Redis, Role, ZooKeeper};

use crate::contender::{Comparison, Contender, LowerBound};
use crate::scenarios::{RECIPE, contended, distinct, hand_over, overview, shared};

#[tokio::main]
async fn main() -> ExitCode {
    match Role::current() {
        Some(role) if role.name() == many_held::ROLE => many_held::run_child(role).await,
        Some(role) => worker::run_child(role).await,
        None => {
            let (runner, redis) = (Runner::from_args("locks"), Redis::start());
            on_redis(&runner, &redis).await;
            over_a_link(&runner, &redis).await;
            in_other_layouts(&runner, &redis).await;
            on_zookeeper(&runner, &redis).await;
            in_databases(&runner, &redis).await;
            runner.run("jobs", 1, jobs::round).await;
            return runner.finish();
        }
    }
    ExitCode::SUCCESS
}

async fn on_redis(runner: &Runner, redis: &Redis) {
    let (url, twice) = (&redis.url(), Target::Times(2.0));
    let mut comparison = Comparison::new("Redis", url, LowerBound::RoundTrip(redis.port()), redis);
    comparison.add(Contender::rust("rslock", "rslock", url));
    comparison.add(Contender::rust(RECIPE, "recipe", url));
    comparison.add(Contender::java("Redisson", "redisson", url));
    comparison.add(Contender::go("rueidislock with no loop", "no-loop", url));
    let (many, one) = (twice, Target::TimesOf(RECIPE, 1.0));
    runner
        .run("redis-distinct", 3, async |s| {
            distinct(s, &mut comparison, 64, many).await
        })
        .await;
    runner
        .run("redis-alone", 5, async |s| {
            distinct(s, &mut comparison, 1, one).await
        })
        .await;

    // In that mode rueidislock stalls under contention.
    comparison
        .contenders
        .retain(|c| !c.label.ends_with("no loop"));
    comparison.add(Contender::go("rueidislock", "rueidis", url));
    comparison.add(Contender::rust("eager rslock", "rslock-eager", url));
    comparison.add(Contender::java("fair Redisson", "redisson-fair", url));
    let targets = (twice, Target::Times(5.0));
    runner
        .run("redis-contended", 3, async |s| {
            contended(s, &mut comparison, targets).await
        })
        .await;
    runner
        .run("redis-hand-over", 3, async |s| {
            hand_over(s, &mut comparison, twice).await
        })
        .await;

    comparison.keep(&[SEAWALL, "Redisson"]);
    runner
        .run("redis-rwlock", 3, async |s| {
            shared(s, &mut comparison, "rwlock").await
        })
        .await;
    comparison.add(Contender::java(
        "Redisson with no lease",
        "redisson-unleased",
        url,
    ));
    runner
        .run("redis-semaphore", 3, async |s| {
            shared(s, &mut comparison, "semaphore").await
        })
        .await;
    drop(comparison);
    runner.run("redis-failover", 3, failover::round).await;
    runner.run("redis-many-held", 1, many_held::round).await;
}

async fn over_a_link(runner: &Runner, redis: &Redis) {
    let link = Link::new(redis, Some(1));
    let mut comparison = Comparison::new(
        "Redis over 1 ms",
        &link.url,
        LowerBound::RoundTrip(link.port),
        redis,
    );
    comparison.add(Contender::rust("rslock", "rslock", &link.url));
    comparison.add(Contender::go("rueidislock", "rueidis", &link.url));
    overview(runner, "redis-link", comparison, [Target::None; 3]).await;
}

async fn in_other_layouts(runner: &Runner, redis: &Redis) {
    let (url, lower_bound) = (redis.url(), LowerBound::RoundTrip(redis.port()));
    let mut comparison = Comparison::new(
        "Redisson's layout",
        &format!("{url}?layout=redisson"),
        lower_bound,
        redis,
    );
    comparison.add(Contender::java("Redisson", "redisson", &url));
    overview(runner, "redisson", comparison, [Target::Times(2.0); 3]).await;

    let comparison = Comparison::new(
        "Plain layout",
        &format!("{url}?layout=plain"),
        lower_bound,
        redis,
    );
    overview(runner, "plain", comparison, [Target::None; 3]).await;
}

async fn on_zookeeper(runner: &Runner, redis: &Redis) {
    if runner.wants("zookeeper") {
        let zookeeper = ZooKeeper::start_durable();
        let mut comparison = Comparison::new(
            "ZooKeeper",
            &zookeeper.url(),
            LowerBound::SyncedWrite,
            redis,
        );
        comparison.add(Contender::java("Curator", "curator", &zookeeper.url()));
        // Otherwise the first contender would warm up the server for the other.
        comparison.contenders[0].run(1, 16, "distinct", 8.0).await;
        overview(
            runner,
            "zookeeper",
            comparison,
            [1.0, 1.0, 8.0].map(Target::Times),
        )
        .await;
    }
}

async fn in_databases(runner: &Runner, redis: &Redis) {
    if runner.wants("postgres") {
        let postgres = Postgres::start_durable();
        let mut comparison = Comparison::new(
            "PostgreSQL",
            &postgres.url(),
            LowerBound::SyncedWrite,
            redis,
        );
        comparison.add(Contender::rust(
            "advisory lock",
            "advisory",
            &postgres.url(),
        ));
        let targets = [Target::OfLimit(0.5), Target::None, Target::Times(2.0)];
        overview(runner, "postgres", comparison, targets).await;
    }
    if runner.wants("mariadb") {
        let mariadb = MariaDb::start();
        mariadb.query("SET GLOBAL innodb_flush_log_at_trx_commit = 1");
        let comparison = Comparison::new("MariaDB", &mariadb.url(), LowerBound::SyncedWrite, redis);
        let targets = [Target::OfLimit(0.5), Target::None, Target::None];
        overview(runner, "mariadb", comparison, targets).await;
    }
    let directory = tempfile::tempdir().unwrap();
    let file = format!("sqlite://{}/locks.db", directory.path().display());
    let comparison = Comparison::new("SQLite", &file, LowerBound::Unknown, redis);
    overview(runner, "sqlite", comparison, [Target::None; 3]).await;
}
