//! A client in a process of its own, which a test can pause and kill.

use std::process::Command;
use std::time::UNIX_EPOCH;

use seawall::Guard;
use testkit::{Child, Clock, Role};

use crate::site::{Site, answered};

pub fn spawn(site: &Site) -> Child {
    Child::spawn("actor", &[&site.url, &site.name])
}

/// An actor that takes the time of day from `clock`.
pub fn spawn_on(clock: &Clock, site: &Site) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .envs(clock.environment())
        .arg(std::thread::current().name().unwrap())
        .args(["--exact", "--include-ignored", "--nocapture"]);
    Child::spawn_command(command, "actor", &[&site.url, &site.name])
}

/// Has the actor take the lock, and returns its token.
pub async fn take(actor: &mut Child, how: &str) -> u64 {
    actor.say(how);
    actor.hear().await.parse().expect("a token")
}

pub async fn play(mut role: Role) {
    let site = Site::new(role.arg(0), role.arg(1));
    let locks = site.short_lease_client().await;
    let (mutex, rwlock) = (locks.mutex(&site.name), locks.rwlock(&site.name));
    let semaphore = locks.semaphore(&site.name, 3);
    let mut held: Option<Guard> = None;
    loop {
        let taken = match role.hear().await.as_str() {
            "lock" => answered(|| mutex.lock()).await.map(Some),
            "try" => answered(|| mutex.try_lock()).await,
            "read" => answered(|| rwlock.read()).await.map(Some),
            "permits" => answered(|| semaphore.acquire_many(2)).await.map(Some),
            "time?" => {
                role.say(UNIX_EPOCH.elapsed().unwrap().as_secs().to_string());
                continue;
            }
            "valid?" => {
                role.say(held.as_ref().unwrap().is_valid().to_string());
                continue;
            }
            "unlock" => {
                role.say(format!("{:?}", held.take().unwrap().unlock().await));
                continue;
            }
            other => panic!("unknown order {other}"),
        };
        held = taken.unwrap();
        role.say(
            held.as_ref()
                .map_or("busy".into(), |g| g.token().to_string()),
        );
    }
}
