//! Moves a sample from one Redis to another. Data of another server's run counts as lost, so the
//! sample has a placeholder where it names its run.

use seawall::Seawall;
use testkit::{PATIENCE, Redis, sample};

/// The log has the whole name of the run, and the locks its first half.
const RUN: &str = "<run>";
const HALF_RUN: &str = "<half run>";

pub async fn dump(redis: &Redis) -> String {
    let dump = sample::dump_redis(redis);
    let run = empty_and_name_the_run(redis).await;
    dump.replace(&run, RUN).replace(&run[..16], HALF_RUN)
}

pub async fn start_with(dump: &str) -> Redis {
    let redis = Redis::start();
    let run = empty_and_name_the_run(&redis).await;
    sample::load_redis(
        &redis,
        &dump.replace(RUN, &run).replace(HALF_RUN, &run[..16]),
    );
    redis
}

async fn empty_and_name_the_run(redis: &Redis) -> String {
    let builder = Seawall::builder().namespace("probe").timeout(PATIENCE);
    let wall = builder.connect(&redis.url()).await.unwrap();
    let any_cache = wall.invalidator("any").unwrap().eventual();
    any_cache.clear().await.unwrap();
    wall.shutdown().await.unwrap();
    let heads: Vec<String> = redis.query(&["KEYS", "probe:*log:head"]);
    let run = redis.query(&["HGET", &heads[0], "run"]);
    redis.run(&["FLUSHALL"]);
    run
}
