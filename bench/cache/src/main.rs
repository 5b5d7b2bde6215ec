//! Seawall's cache beside its peers. `docs/benchmarks.md` has the method and the figures.

mod cluster;
mod cold_start;
mod contenders;
mod crowd;
mod database;
mod fleet;
mod gate;
mod gate_size;
mod invalidate;
mod local_hit;
mod memory;
mod outage;
mod product;
mod redis_hit;
mod scale;
mod stampede;
mod stopwatch;

use harness::Runner;
use testkit::Role;

#[tokio::main]
async fn main() {
    if let Some(role) = Role::current() {
        return match role.name() {
            stampede::ROLE => stampede::play(role).await,
            invalidate::ROLE => invalidate::play(role).await,
            memory::ROLE => memory::play(role).await,
            gate_size::ROLE => gate_size::play(role).await,
            other => panic!("no role is called {other}"),
        };
    }
    let runner = Runner::from_args("cache");
    runner.run("local-hit", 5, local_hit::one_key).await;
    runner.run("sampling", 5, local_hit::sampling).await;
    runner.run("zipf", 3, local_hit::zipf).await;
    runner.run("redis-hit", 5, redis_hit::round).await;
    runner.run("stampede", 3, stampede::round).await;
    runner.run("invalidate", 3, invalidate::round).await;
    runner.run("memory-overhead", 1, memory::overhead).await;
    runner.run("memory-bound", 1, memory::bound).await;
    runner.run("cold-start", 1, cold_start::round).await;
    runner.run("outage", 1, outage::round).await;
    runner.run("gate-flood", 1, gate::flood).await;
    runner.run("gate-denial", 3, gate::denial).await;
    runner.run("gate-10m", 1, gate_size::ten_million).await;
    runner.run("gate-100m", 1, gate_size::hundred_million).await;
    runner.run("scale", 1, scale::round).await;
    runner.run("cluster", 3, cluster::round).await;
}
