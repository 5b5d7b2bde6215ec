//! One process holds very many locks for longer than their lease.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use harness::usage::{of_redis, resident_bytes, share_of_a_core};
use harness::{SEAWALL, Sheet, Target, Unit};
use seawall::Locks;
use testkit::{Child, Redis, Role};

pub const ROLE: &str = "holder";
const LOCKS: usize = 100_000;
/// One and a half default leases.
const HOLD: Duration = Duration::from_secs(15);

pub async fn round(sheet: &mut Sheet) {
    let redis = Redis::start();
    let figure = |field| of_redis(&redis, field);
    let empty = figure("used_memory");

    let mut holder = Child::spawn_program(ROLE, &[&redis.url()]);
    holder.expect("held").await;
    let (cpu_share, ()) = share_of_a_core(&redis, tokio::time::sleep(HOLD)).await;
    let in_redis = (figure("used_memory") - empty) / LOCKS as f64;
    // Less the connection that asks.
    let connections = figure("connected_clients") - 1.0;
    holder.say("report");
    let lost = holder.hear().await.parse().unwrap();
    let in_process = holder.hear().await.parse().unwrap();

    for (label, unit, target, value) in [
        (
            "Redis: 100,000 locks held 15 s, lost",
            Unit::Count,
            Target::AtMost(0.0),
            lost,
        ),
        (
            "… connections",
            Unit::Count,
            Target::AtMost(1.0),
            connections,
        ),
        (
            "… process memory for each",
            Unit::Bytes,
            Target::AtMost(1000.0),
            in_process,
        ),
        (
            "… Redis memory for each",
            Unit::Bytes,
            Target::AtMost(1000.0),
            in_redis,
        ),
        (
            "… of Redis's core for renewals",
            Unit::Share,
            Target::None,
            cpu_share,
        ),
    ] {
        sheet.row(label, unit, target).record(SEAWALL, value);
    }
}

pub async fn run_child(mut role: Role) {
    let locks = Locks::connect(&testkit::without_restart_wait(role.arg(0)))
        .await
        .unwrap();
    let before = resident_bytes();
    let take = async |id| locks.mutex(format!("command:{id}")).lock().await.unwrap();
    let guards: Vec<_> = stream::iter(0..LOCKS)
        .map(take)
        .buffer_unordered(256)
        .collect()
        .await;
    role.say("held");

    role.hear().await;
    let each = (resident_bytes() - before) / LOCKS as f64;
    let valid = guards.iter().filter(|guard| guard.is_valid()).count();
    let stored = locks.list().await.unwrap().len();
    role.say((LOCKS - valid.min(stored)).to_string());
    role.say(each.to_string());
    role.hear().await;
}
