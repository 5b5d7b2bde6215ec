//! A deterministic simulation of whole fleets, which checks the promises C1 to C8.
//!
//! A seed decides everything: the size of the fleet, its settings, the reads and writes, and the
//! faults. Time is tokio's paused clock, and Redis is the store in memory. A failure names its seed,
//! and `SIMULATION_SEEDS=17 cargo test --lib simulation` replays that one. A range such as
//! `0..100000` runs more.

mod database;
mod history;
mod process;
mod scenario;

use std::ops::Range;

use history::History;

fn run(seed: u64) -> History {
    // Seawall's own jitter and the network's delays come from this generator too.
    fastrand::seed(seed);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(scenario::play(seed))
}

fn seeds() -> Range<u64> {
    let Ok(chosen) = std::env::var("SIMULATION_SEEDS") else {
        return 0..2000;
    };
    let number = |text: &str| {
        text.parse()
            .expect("SIMULATION_SEEDS is a number, or a range such as 0..100")
    };
    match chosen.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&chosen)..number(&chosen) + 1,
    }
}

#[test]
fn every_seed_keeps_the_promises() {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        for thread in 0..threads {
            scope.spawn(move || {
                for seed in seeds().skip(thread).step_by(threads) {
                    if let Err(violation) = run(seed).check() {
                        panic!("seed {seed}: VIOLATION of {violation}");
                    }
                }
            });
        }
    });
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..30 {
        assert!(run(seed) == run(seed), "seed {seed} gave two histories");
    }
}
