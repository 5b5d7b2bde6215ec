//! The scenarios that are run with every peer. Its lease is 8 s; ours is longer than a test's patience.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use seawall::{Guard, Locks};
use tempfile::NamedTempFile;
use testkit::{eventually, in_time};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::Peer;
use crate::child_client;
use crate::fixture::{Fixture, Waiter, a_moment, granted};

fn spawn(fixture: &Fixture, locks: &Locks, mode: &str) -> Waiter {
    let (mutex, rwlock, mode) = (
        locks.mutex(&fixture.name),
        locks.rwlock(&fixture.name),
        mode.to_owned(),
    );
    tokio::spawn(async move {
        match &*mode {
            "mutex" => mutex.lock().await,
            "write" => rwlock.write().await.map(Guard::from),
            _ => rwlock.read().await,
        }
    })
}

/// Runs `scenario` until its waiter is served within a second, which neither side's timer explains.
/// A slower round proves nothing: the machine may be busy.
async fn until_woken(mut scenario: impl AsyncFnMut() -> Duration) {
    for _ in 0..20 {
        if scenario().await < Duration::from_secs(1) {
            return;
        }
    }
    panic!("only a timer woke the waiter");
}

pub async fn hand_over(fixture: &Fixture, peer: &mut Peer, mode: &str) {
    let locks = fixture.client().await;
    let mut there_and_back = async || {
        let guard = granted(spawn(fixture, &locks, mode)).await;
        assert_eq!(peer.ask(&format!("probe {mode}")).await, "busy");
        let began = Instant::now();
        peer.0.say(format!("take {mode}"));
        a_moment().await;
        guard.unlock().await.unwrap();
        peer.0.expect("done").await;
        let theirs = began.elapsed();
        assert_eq!(locks.inspect(&fixture.name).await.unwrap().holders.len(), 1);

        let (began, waiter) = (Instant::now(), spawn(fixture, &locks, mode));
        a_moment().await;
        assert!(!waiter.is_finished());
        peer.ask("give").await;
        let guard = granted(waiter).await;
        let ours = began.elapsed();
        guard.unlock().await.unwrap();
        theirs.max(ours)
    };
    // A cold peer may only begin to wait when the lock is free already.
    there_and_back().await;
    until_woken(there_and_back).await;
}

/// Both sides go on until each has had its share while the other never stopped asking.
pub async fn count(fixture: &Fixture, peer: &mut Peer, mode: &str) {
    const SHARE: u32 = 40;
    let file = Arc::new(NamedTempFile::new().unwrap());
    fs::write(&*file, "0").unwrap();
    let read = |file: &NamedTempFile| fs::read_to_string(file).unwrap().parse::<u32>();
    let (ours, is_over) = (
        Arc::new(AtomicU32::new(0)),
        Arc::new(AtomicBool::new(false)),
    );
    let (clients, mut tasks) = (
        [fixture.client().await, fixture.client().await],
        JoinSet::new(),
    );
    for locks in [clients.clone(), clients].concat() {
        let (fixture, mode) = (Fixture::new("", &fixture.name), mode.to_owned());
        let (file, ours, is_over) = (file.clone(), ours.clone(), is_over.clone());
        tasks.spawn(async move {
            while !is_over.load(SeqCst) {
                let writing = spawn(&fixture, &locks, &mode).await.unwrap().unwrap();
                let count = read(&file).unwrap();
                sleep(Duration::from_millis(1)).await;
                ours.fetch_add(1, SeqCst);
                fs::write(&*file, (count + 1).to_string()).unwrap();
                writing.unlock().await.unwrap();
                if mode == "write" {
                    let _reading = spawn(&fixture, &locks, "read").await.unwrap().unwrap();
                    let first = read(&file).unwrap();
                    sleep(Duration::from_millis(1)).await;
                    assert_eq!(first, read(&file).unwrap());
                }
            }
        });
    }
    peer.ask(&format!("count {mode} {}", file.path().display()))
        .await;
    let theirs = || read(&file).map_or(0, |all| all.saturating_sub(ours.load(SeqCst)));
    for turn in 1..=SHARE {
        eventually("the peer's next turn", async || theirs() >= turn).await;
    }
    let before = ours.load(SeqCst);
    for turn in before + 1..=before + SHARE {
        eventually("our next turn", async || ours.load(SeqCst) >= turn).await;
    }

    is_over.store(true, SeqCst);
    let theirs: u32 = peer.ask("stop").await.parse().unwrap();
    in_time("our last sections", tasks.join_all()).await;
    assert_eq!(read(&file).unwrap(), theirs + ours.load(SeqCst));
}

/// A reader of either side that leaves must not take the other's hold along.
pub async fn read_together(fixture: &Fixture, peer: &mut Peer) {
    let lock = fixture.client().await.rwlock(&fixture.name);
    let reading = lock.read().await.unwrap();
    assert_eq!(peer.ask("probe read").await, "free");
    assert_eq!(peer.ask("probe write").await, "busy");
    peer.ask("take read").await;
    reading.unlock().await.unwrap();
    lock.try_read()
        .await
        .unwrap()
        .unwrap()
        .unlock()
        .await
        .unwrap();
    assert!(lock.try_write().await.unwrap().is_none());
    peer.ask("give").await;

    let writing = lock.try_write().await.unwrap().unwrap();
    assert_eq!(peer.ask("probe read").await, "busy");
    writing.unlock().await.unwrap();
    assert_eq!(peer.ask("probe write").await, "free");
}

pub async fn downgrade(fixture: &Fixture, peer: &mut Peer) {
    let locks = fixture.client().await;
    until_woken(async || {
        let writing = locks.rwlock(&fixture.name).write().await.unwrap();
        let began = Instant::now();
        peer.0.say("take read");
        a_moment().await;
        let reading = writing.downgrade().await.unwrap();
        peer.0.expect("done").await;
        let waited = began.elapsed();
        peer.ask("give").await;
        assert_eq!(peer.ask("probe write").await, "busy");
        reading.unlock().await.unwrap();
        waited
    })
    .await;

    peer.ask("take write").await;
    let reader = spawn(fixture, &locks, "read");
    a_moment().await;
    peer.ask("take read").await;
    assert!(!reader.is_finished());
    peer.ask("give").await;
    granted(reader).await.unlock().await.unwrap();
    assert!(
        locks
            .rwlock(&fixture.name)
            .try_write()
            .await
            .unwrap()
            .is_none()
    );
    peer.ask("give").await;
}

pub async fn kill_ours(fixture: &Fixture, peer: &mut Peer) {
    let mut holder = child_client::spawn(fixture);
    child_client::take(&mut holder, "lock").await;
    assert_eq!(peer.ask("probe mutex").await, "busy");
    peer.0.say("take mutex");
    holder.kill();
    peer.0.expect("done").await;
    peer.ask("give").await;
}

pub async fn kill_theirs(fixture: &Fixture, peer: &mut Peer) {
    let locks = fixture.client().await;
    peer.ask("take mutex").await;
    assert!(fixture.is_busy(&locks).await);
    peer.0.kill();
    fixture.lock(&locks).await.unlock().await.unwrap();
}
