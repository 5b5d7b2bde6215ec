//! L4, for backends that keep a queue.

use std::time::{Duration, SystemTime};

use seawall::{Guard, LockMode, Locks};

use crate::fixture::{Fixture, SHORT_LEASE, Waiter, a_moment, granted};

fn spawn_reader(fixture: &Fixture, locks: &Locks) -> Waiter {
    let lock = locks.rwlock(&fixture.name);
    tokio::spawn(async move { lock.read().await })
}

fn spawn_writer(fixture: &Fixture, locks: &Locks) -> Waiter {
    let lock = locks.rwlock(&fixture.name);
    tokio::spawn(async move { lock.write().await.map(Guard::from) })
}

pub async fn waiters_are_served_in_order_after_a_long_hold(fixture: &Fixture) {
    keep_order_through(fixture, SHORT_LEASE * 3 / 2).await;
}

pub async fn keep_order_through(fixture: &Fixture, hold: Duration) {
    let locks = fixture.short_lease_client().await;
    let mut guard = granted(spawn_writer(fixture, &locks)).await;
    let (observer, mut waiters) = (fixture.client().await, Vec::new());
    for count in 1..=4 {
        waiters.push(spawn_writer(fixture, &fixture.short_lease_client().await));
        fixture.until_waiting(&observer, count).await;
    }
    let queue = observer.inspect(&fixture.name).await.unwrap().waiters;
    tokio::time::sleep(hold).await;
    assert_eq!(
        observer.inspect(&fixture.name).await.unwrap().waiters,
        queue
    );
    for waiter in waiters {
        guard.unlock().await.unwrap();
        guard = granted(waiter).await;
    }
}

pub async fn a_reader_between_two_writers_goes_second(fixture: &Fixture) {
    let (a, b) = (fixture.client().await, fixture.client().await);
    let first = granted(spawn_writer(fixture, &a)).await;
    let reader = spawn_reader(fixture, &b);
    fixture.until_waiting(&a, 1).await;
    let last = spawn_writer(fixture, &a);
    fixture.until_waiting(&a, 2).await;

    drop(first);
    let reading = granted(reader).await;
    a_moment().await;
    assert!(!last.is_finished());
    drop(reading);
    granted(last).await.unlock().await.unwrap();
}

pub async fn readers_cannot_starve_a_writer(fixture: &Fixture) {
    let (a, b) = (fixture.client().await, fixture.client().await);
    let early = granted(spawn_reader(fixture, &a)).await;
    let writer = spawn_writer(fixture, &b);
    fixture.until_waiting(&a, 1).await;
    assert!(a.rwlock(&fixture.name).try_read().await.unwrap().is_none());
    let late = spawn_reader(fixture, &a);
    fixture.until_waiting(&a, 2).await;

    drop(early);
    granted(writer).await.unlock().await.unwrap();
    granted(late).await.unlock().await.unwrap();
}

pub async fn a_cancelled_writer_lets_the_readers_behind_it_in(fixture: &Fixture) {
    let (a, b) = (fixture.client().await, fixture.client().await);
    let _early = granted(spawn_reader(fixture, &a)).await;
    let writer = spawn_writer(fixture, &b);
    fixture.until_waiting(&a, 1).await;
    let late = spawn_reader(fixture, &a);
    fixture.until_waiting(&a, 2).await;
    writer.abort();
    granted(late).await.unlock().await.unwrap();
}

pub async fn inspection_names_holders_and_waiters(fixture: &Fixture) {
    let (a, b) = (fixture.client().await, fixture.client().await);
    let began = SystemTime::now() - Duration::from_secs(1);
    let reading = granted(spawn_reader(fixture, &a)).await;
    let _writer = spawn_writer(fixture, &b);
    fixture.until_waiting(&a, 1).await;

    let lock = b.inspect(&fixture.name).await.unwrap();
    let ([holder], [waiter]) = (&lock.holders[..], &lock.waiters[..]) else {
        panic!("{lock:?}");
    };
    assert_eq!(
        (holder.mode, holder.token),
        (LockMode::Read, Some(reading.token()))
    );
    assert_eq!((waiter.mode, waiter.token), (LockMode::Write, None));
    let host = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    for claim in [holder, waiter] {
        assert_eq!(
            (&claim.host, claim.pid),
            (&Some(host.clone()), Some(std::process::id()))
        );
        assert!((began..=SystemTime::now()).contains(&claim.since.unwrap()));
    }
}
