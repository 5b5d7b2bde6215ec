//! Holders and waiters that are killed or paused. They have the short lease and the survivor the
//! long one, so it is the dead lease that lets the survivor in, and not its own timer.

use std::time::Instant;

use testkit::{eventually, in_time};

use crate::child_client;
use crate::fixture::{Fixture, SHORT_LEASE, a_moment, granted};

pub async fn a_killed_holder_frees_the_lock(fixture: &Fixture) {
    let (locks, mut holder) = (fixture.client().await, child_client::spawn(fixture));
    let token = child_client::take(&mut holder, "lock").await;
    let waiter = fixture.spawn_waiter(&locks);
    a_moment().await;
    assert!(!waiter.is_finished());
    holder.kill();
    assert!(granted(waiter).await.token() > token);
}

pub async fn a_paused_holder_wakes_up_invalid_and_fenced(fixture: &Fixture) {
    let (locks, mut holder) = (fixture.client().await, child_client::spawn(fixture));
    let token = child_client::take(&mut holder, "lock").await;
    holder.freeze();
    let guard = fixture.lock(&locks).await;
    assert!(guard.token() > token);

    holder.say("valid?");
    holder.say("unlock");
    holder.thaw();
    holder.expect("false").await;
    holder.expect("Err(Lost)").await;
    holder.say("try");
    holder.expect("busy").await;
    guard.unlock().await.unwrap();
}

pub async fn a_killed_reader_lets_the_writer_in(fixture: &Fixture) {
    let (mut reader, lock) = (
        child_client::spawn(fixture),
        fixture.client().await.rwlock(&fixture.name),
    );
    let token = child_client::take(&mut reader, "read").await;
    assert!(lock.try_write().await.unwrap().is_none());
    reader.kill();
    // Readers who come and go must not keep the dead one's hold alive.
    eventually("the dead reader is gone", async || {
        lock.read().await.unwrap().unlock().await.unwrap();
        lock.try_write().await.unwrap().is_some()
    })
    .await;
    assert!(
        in_time("the write lock", lock.write())
            .await
            .unwrap()
            .token()
            > token
    );
}

pub async fn a_killed_process_gives_its_permits_back(fixture: &Fixture) {
    let semaphore = fixture.client().await.semaphore(&fixture.name, 3);
    let mut holder = child_client::spawn(fixture);
    child_client::take(&mut holder, "permits").await;
    assert!(semaphore.try_acquire_many(2).await.unwrap().is_none());
    holder.kill();
    assert!(
        in_time("the permits", semaphore.acquire_many(3))
            .await
            .is_ok()
    );
}

pub async fn killed_waiters_drop_out_together(fixture: &Fixture) {
    let (a, b) = (fixture.client().await, fixture.short_lease_client().await);
    let guard = fixture.lock(&a).await;
    let mut killed: Vec<_> = (0..5).map(|_| child_client::spawn(fixture)).collect();
    killed.iter_mut().for_each(|child| child.say("lock"));
    fixture.until_waiting(&a, 5).await;
    let sixth = fixture.spawn_waiter(&b);
    fixture.until_waiting(&a, 6).await;

    drop(killed);
    let killed = Instant::now();
    guard.unlock().await.unwrap();
    granted(sixth).await.unlock().await.unwrap();
    assert!(
        killed.elapsed() < SHORT_LEASE * 3,
        "one lease each would be five"
    );
}
