//! A client in a process of its own, which a test can pause and kill.

use std::process::Command;
use std::time::UNIX_EPOCH;

use seawall::Guard;
use testkit::{Child, Clock, Role};

use crate::fixture::{Fixture, retry_while_unavailable};
use crate::suite::jobs::long_period;

pub fn spawn(fixture: &Fixture) -> Child {
    Child::spawn("child", &[&fixture.url, &fixture.name])
}

/// A child that takes the time of day from `clock`.
pub fn spawn_on(clock: &Clock, fixture: &Fixture) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .envs(clock.environment())
        .arg(std::thread::current().name().unwrap())
        .args(["--exact", "--include-ignored", "--nocapture"]);
    Child::spawn_command(command, "child", &[&fixture.url, &fixture.name])
}

/// Has the child take the lock, and returns its token.
pub async fn take(child: &mut Child, how: &str) -> u64 {
    child.say(how);
    child.hear().await.parse().expect("a token")
}

pub async fn run(mut role: Role) {
    let fixture = Fixture::new(role.arg(0), role.arg(1));
    let locks = fixture.short_lease_client().await;
    let (mutex, rwlock) = (locks.mutex(&fixture.name), locks.rwlock(&fixture.name));
    let semaphore = locks.semaphore(&fixture.name, 3);
    let mut held: Option<Guard> = None;
    loop {
        let taken = match role.hear().await.as_str() {
            "lock" => retry_while_unavailable(|| mutex.lock()).await.map(Some),
            "try" => retry_while_unavailable(|| mutex.try_lock()).await,
            "once" => retry_while_unavailable(|| mutex.once_per(long_period())).await,
            "read" => retry_while_unavailable(|| rwlock.read()).await.map(Some),
            "permits" => retry_while_unavailable(|| semaphore.acquire_many(2))
                .await
                .map(Some),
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
            other => panic!("unknown command {other}"),
        };
        held = taken.unwrap();
        role.say(
            held.as_ref()
                .map_or("busy".into(), |g| g.token().to_string()),
        );
    }
}
