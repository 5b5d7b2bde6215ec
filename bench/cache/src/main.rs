//! Seawall's cache beside its peers. `docs/benchmarks.md` has the method and the figures.

mod calls;
mod cluster;
mod cold_start;
mod composed;
mod compression;
mod contenders;
mod crowd;
mod database;
mod entrant;
mod entries;
mod failover;
mod fleet;
mod foreign;
mod gate;
mod gate_size;
mod hit_ratio;
mod invalidate;
mod keys;
mod local_hit;
mod maintenance;
mod many_caches;
mod memory;
mod outage;
mod product;
mod redis_hit;
mod scale;
mod stampede;
mod stopwatch;
mod structured;
mod writes;

use std::process::ExitCode;

use harness::Runner;
use testkit::Role;

#[tokio::main]
async fn main() -> ExitCode {
    if let Some(role) = Role::current() {
        play(role).await;
        return ExitCode::SUCCESS;
    }
    let runner = Runner::from_args("cache");
    runner.run("local-hit", 5, local_hit::one_key).await;
    runner.run("local-zipf", 3, local_hit::zipf).await;
    runner.run("local-values", 3, local_hit::values).await;
    runner.run("local-keys", 3, local_hit::long_keys).await;
    runner.run("local-structs", 3, structured::round).await;
    runner.run("sampling", 5, local_hit::sampling).await;
    runner.run("entries", 1, entries::round).await;
    runner.run("many-caches", 1, many_caches::round).await;
    runner.run("hit-ratio", 1, hit_ratio::round).await;
    runner.run("redis-hit", 3, redis_hit::usual).await;
    runner.run("redis-values", 1, redis_hit::values).await;
    runner.run("redis-keys", 1, redis_hit::long_keys).await;
    runner.run("redis-callers", 1, redis_hit::callers).await;
    runner.run("redis-link", 1, redis_hit::over_a_link).await;
    runner.run("compression", 1, compression::round).await;
    runner.run("calls", 3, calls::round).await;
    runner.run("composed-hit", 3, composed::hits).await;
    runner
        .run("composed-writes", 1, composed::unrelated_writes)
        .await;
    runner.run("composed-start", 1, composed::cold_start).await;
    runner.run("cluster", 3, cluster::round).await;
    runner.run("invalidate", 3, invalidate::round).await;
    runner.run("writes", 1, writes::round).await;
    runner.run("scale", 1, scale::round).await;
    runner.run("failover", 1, failover::round).await;
    runner.run("maintenance", 1, maintenance::round).await;
    runner.run("stampede", 1, stampede::round).await;
    runner.run("cold-start", 1, cold_start::round).await;
    runner.run("outage", 1, outage::round).await;
    runner.run("gate-flood", 1, gate::flood).await;
    runner.run("gate-denial", 3, gate::denial).await;
    runner.run("gate-10m", 1, gate_size::ten_million).await;
    runner.run("gate-100m", 1, gate_size::hundred_million).await;
    runner.run("memory-overhead", 1, memory::overhead).await;
    runner.run("memory-bound", 1, memory::bound).await;
    runner.run("memory-shapes", 1, memory::shapes).await;
    runner.finish()
}

async fn play(role: Role) {
    match role.name() {
        entries::ROLE => entries::play(role).await,
        gate_size::ROLE => gate_size::play(role).await,
        invalidate::ROLE => invalidate::play(role).await,
        many_caches::ROLE => many_caches::play(role).await,
        memory::ROLE => memory::play(role).await,
        stampede::ROLE => stampede::play(role).await,
        other => panic!("no role is called {other}"),
    }
}
