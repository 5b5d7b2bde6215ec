//! Separate processes read, write and lock while a seeded schedule breaks things; a checker then
//! reads their history for promises C1 to C5, C9 and L1 to L4. See `docs/faults.md`.
//!
//! A `trial` starts a `backend` and some `worker`s, and has the `nemesis` bring on one fault
//! after another. The workers share a `database` of files, and each writes a `history` to `check`.

mod backend;
mod check;
mod database;
mod history;
mod nemesis;
mod shard;
mod stall;
mod trial;
mod worker;

use std::env;
use std::time::{Duration, Instant};

use backend::Backend;
use check::Promise;
use nemesis::Fault::{self, *};
use testkit::Role;
use trial::Trial;

/// Runs the trial; or, in a process that the trial has started, a worker.
fn run(trial: Trial) -> check::Report {
    if let Some(role) = Role::current() {
        worker::run(role);
    }
    let report = trial.run();
    println!("{report}");
    report
}

fn keeps_its_promises(backend: Backend, faults: &[Fault]) {
    assert!(run(Trial::new(backend, faults, 1)).is_clean());
}

#[test]
#[ignore = "needs redis-server"]
fn one_server_keeps_its_promises() {
    keeps_its_promises(Backend::Redis, &[KillClient, PauseClient, Silence, Restart]);
}

#[test]
#[ignore = "needs redis-server"]
fn sentinels_keep_their_promises() {
    keeps_its_promises(Backend::Sentinel, &[Switchover, DoubleFailover]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_cluster_keeps_its_promises() {
    keeps_its_promises(Backend::Cluster, &[MoveSlots, Failover]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_cluster_keeps_its_promises_while_a_shard_is_away() {
    keeps_its_promises(Backend::Cluster, &[DenyShard, PauseShard]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_primary_behind_one_address_keeps_its_promises() {
    keeps_its_promises(Backend::OneAddress, &[Takeover]);
}

#[test]
#[ignore = "needs redis-server"]
fn redis_enterprise_keeps_its_promises() {
    keeps_its_promises(Backend::Enterprise, &[Failover]);
}

#[test]
#[ignore = "needs redis-server"]
fn elasticache_serverless_keeps_its_promises() {
    keeps_its_promises(Backend::Serverless, &[Failover]);
}

#[test]
#[ignore = "needs redis-server"]
fn dragonfly_keeps_its_promises() {
    keeps_its_promises(Backend::Dragonfly, &[Failover]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_stall_of_the_machine_is_no_violation() {
    let report = run(Trial::new(Backend::Redis, &[Stall], 1));
    assert!(report.has_seen(Stall) && report.is_clean());
}

#[test]
#[ignore = "needs redis-server"]
fn the_usual_recipes_are_caught() {
    let report = run(Trial::new(Backend::UsualRecipes, &[PauseClient], 1));
    for promise in [Promise::C1, Promise::C2, Promise::C3, Promise::L1] {
        assert!(report.finds(promise), "{promise:?} was never seen broken");
    }
}

/// `scripts/faults` sets the variables. Without them it is a short trial of the locks on SQLite.
#[test]
#[cfg_attr(
    not(feature = "sqlite"),
    ignore = "needs the feature sqlite, or the variables"
)]
fn by_the_environment() {
    let list = |name| {
        let words = env::var(name).unwrap_or_default();
        words
            .split(',')
            .filter(|word| !word.is_empty())
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (backends, faults) = (list("FAULTS_BACKENDS"), list("FAULTS_ONLY"));
    if backends.is_empty() {
        return keeps_its_promises(Backend::Sqlite, &[KillClient]);
    }
    let is_in = |names: &[String], name: String| {
        names
            .iter()
            .any(|wanted| wanted == "all" || wanted.eq_ignore_ascii_case(&name))
    };
    let chosen = Backend::ALL
        .iter()
        .filter(|backend| is_in(&backends, format!("{backend:?}")));
    let chosen: Vec<Backend> = chosen.copied().collect();
    assert!(!chosen.is_empty(), "the backends are {:?}", Backend::ALL);

    let (began, least) = (
        Instant::now(),
        Duration::from_secs(number("FAULTS_SECONDS", 0)),
    );
    let mut total = check::Report::default();
    for seed in number("FAULTS_SEED", fastrand::u64(..1 << 32)).. {
        for &backend in &chosen {
            let mut schedule = backend.faults();
            schedule.retain(|fault| faults.is_empty() || is_in(&faults, format!("{fault:?}")));
            fastrand::Rng::with_seed(seed).shuffle(&mut schedule);
            total.merge(run(Trial::new(backend, &schedule, seed)));
        }
        if began.elapsed() >= least {
            break;
        }
    }
    println!("{}", total.table());
    assert!(total.is_clean());
}
