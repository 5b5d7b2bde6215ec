//! A client in a process of its own, which a test can pause and kill.

use std::process::Command;

use seawall::Guard;
use testkit::{Child, Role};

use crate::site::Site;

pub fn spawn(site: &Site) -> Child {
    Child::spawn("actor", &[&site.url, &site.name])
}

/// An actor whose wall clock is off by `offset`, such as `+3m`.
pub fn spawn_with_wrong_clock(site: &Site, offset: &str) -> Child {
    let mut command = Command::new("faketime");
    command
        .args(["-m", "--exclude-monotonic", "-f", offset])
        .arg(std::env::current_exe().unwrap())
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
    let mut held: Option<Guard> = None;
    loop {
        let taken = match role.hear().await.as_str() {
            "lock" => locks.mutex(&site.name).lock().await.map(Some),
            "try" => loop {
                // With the short lease, a server that is slow for a second counts as away.
                match locks.mutex(&site.name).try_lock().await {
                    Err(seawall::LockError::Unavailable(_)) => {}
                    answer => break answer,
                }
            },
            "read" => locks.rwlock(&site.name).read().await.map(Some),
            "permits" => locks
                .semaphore(&site.name, 3)
                .acquire_many(2)
                .await
                .map(Some),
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
