use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{LockError, LockMode};
use testkit::{eventually, in_time};
use tokio::task::{JoinSet, yield_now};

use crate::fixture::{Fixture, a_moment, granted};

pub async fn a_holder_excludes_others_until_it_unlocks(fixture: &Fixture) {
    let (a, b) = (fixture.client().await, fixture.client().await);
    let guard = fixture.lock(&a).await;
    assert!(fixture.is_busy(&a).await && fixture.is_busy(&b).await);
    assert_eq!(guard.run(async { 7 }).await.unwrap(), 7);
    guard.unlock().await.unwrap();
    assert!(!fixture.is_busy(&b).await);
}

pub async fn a_dropped_guard_wakes_the_waiter(fixture: &Fixture) {
    let (a, b) = (fixture.client().await, fixture.client().await);
    let guard = fixture.lock(&a).await;
    let waiter = fixture.spawn_waiter(&b);
    a_moment().await;
    assert!(!waiter.is_finished());
    // Away from any runtime, as in a destructor or a blocking thread.
    std::thread::spawn(move || drop(guard));
    assert!(granted(waiter).await.is_valid());
}

pub async fn a_try_succeeds_just_after_the_clients_own_drop(fixture: &Fixture) {
    let mutex = fixture.client().await.mutex(&fixture.name);
    for _ in 0..20 {
        drop(
            mutex
                .try_lock()
                .await
                .unwrap()
                .expect("the last guard was dropped"),
        );
    }
}

pub async fn a_timeout_leaves_nothing_behind(fixture: &Fixture) {
    let (a, b) = (fixture.client().await, fixture.client().await);
    let guard = a
        .mutex(&fixture.name)
        .lock_timeout(Duration::ZERO)
        .await
        .unwrap();
    for limit in [0, 50].map(Duration::from_millis) {
        let outcome = b.mutex(&fixture.name).lock_timeout(limit).await;
        assert!(matches!(outcome, Err(LockError::TimedOut)));
    }
    guard.unlock().await.unwrap();
    fixture.until_free(&a).await;
}

pub async fn tokens_rise_within_and_across_clients(fixture: &Fixture) {
    let clients = [fixture.client().await, fixture.client().await];
    let mut last = 0;
    for client in [0, 0, 1, 0, 1, 1] {
        let guard = fixture.lock(&clients[client]).await;
        assert!(guard.token() > last && i64::try_from(guard.token()).is_ok());
        last = guard.token();
        guard.unlock().await.unwrap();
    }
}

pub async fn an_owner_reenters_and_others_stay_out(fixture: &Fixture) {
    let (a, b) = (fixture.client().await, fixture.client().await);
    let mutex = a.owner().mutex(&fixture.name);
    let both = in_time("re-entry", join_all([mutex.lock(), mutex.lock()])).await;
    let [outer, inner] = both
        .try_into()
        .map(|b: [_; 2]| b.map(Result::unwrap))
        .unwrap();
    assert_eq!(outer.token(), inner.token());
    assert!(
        a.owner()
            .mutex(&fixture.name)
            .try_lock()
            .await
            .unwrap()
            .is_none()
    );

    outer.unlock().await.unwrap();
    assert!(inner.is_valid() && fixture.is_busy(&b).await);
    inner.unlock().await.unwrap();
    assert!(!fixture.is_busy(&b).await);
}

pub async fn any_name_is_a_lock_of_its_own(fixture: &Fixture) {
    let (a, b) = (fixture.client().await, fixture.client().await);
    let longest = "é".repeat(512);
    let names = [
        "a",
        "A",
        "a ",
        "a/b",
        "a%2Fb",
        "/",
        ".",
        "..",
        "{",
        "a{b",
        "a{}b",
        "a}b",
        "{a}",
        "*",
        "'; DROP TABLE x; --",
        "nul\0",
        "line\r\n",
        "锁🔒",
        "zookeeper",
        &longest,
    ];
    let mut guards = Vec::new();
    for name in names {
        guards.push(a.mutex(name).try_lock().await.unwrap().expect(name));
        assert!(b.mutex(name).try_lock().await.unwrap().is_none(), "{name}");
        assert_eq!(b.inspect(name).await.unwrap().holders.len(), 1, "{name}");
    }
    for guard in guards {
        guard.unlock().await.unwrap();
    }
}

pub async fn opposite_orders_of_lock_all_do_not_deadlock(fixture: &Fixture) {
    let [x, y, z] = ["x", "y", "z"].map(|end| format!("{}:{end}", fixture.name));
    let inside = Arc::new(AtomicU32::new(0));
    let mut tasks = JoinSet::new();
    for order in [[&x, &y, &z], [&z, &y, &x], [&y, &x, &y]] {
        let (locks, names, inside) = (
            fixture.client().await,
            order.map(String::clone),
            inside.clone(),
        );
        tasks.spawn(async move {
            let mut last = 0;
            for _ in 0..15 {
                let all = in_time("all names", locks.lock_all(&names)).await.unwrap();
                assert!(names.iter().all(|name| all.token(name).is_some()));
                assert!(std::mem::replace(&mut last, all.token(&names[0]).unwrap()) < last);
                assert_eq!(inside.fetch_add(1, SeqCst), 0);
                all.run(yield_now()).await.unwrap();
                inside.fetch_sub(1, SeqCst);
                all.unlock().await.unwrap();
            }
        });
    }
    tasks.join_all().await;
}

pub async fn try_lock_all_takes_all_or_none(fixture: &Fixture) {
    let (a, b) = (fixture.client().await, fixture.client().await);
    let names = ["x", "y"].map(|end| format!("{}:{end}", fixture.name));
    let _second = a.mutex(&names[1]).lock().await.unwrap();
    assert!(b.try_lock_all(&names).await.unwrap().is_none());
    assert!(a.inspect(&names[0]).await.unwrap().is_free());

    let outcome = b.lock_all_timeout(&names, Duration::from_millis(50)).await;
    assert!(matches!(outcome, Err(LockError::TimedOut)));
    in_time("the first name", a.mutex(&names[0]).lock())
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
}

pub async fn a_busy_client_does_not_starve_another(fixture: &Fixture) {
    let (busy, other) = (fixture.client().await, fixture.client().await);
    let sections = Arc::new(AtomicU32::new(0));
    let mut tasks = JoinSet::new();
    for _ in 0..4 {
        let (mutex, sections) = (busy.mutex(&fixture.name), sections.clone());
        tasks.spawn(async move {
            while let Ok(_guard) = mutex.lock().await {
                sections.fetch_add(1, SeqCst);
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        });
    }
    for _ in 0..3 {
        let before = sections.load(SeqCst);
        eventually("the busy client runs", async || {
            sections.load(SeqCst) > before + 8
        })
        .await;
        fixture.lock(&other).await.unlock().await.unwrap();
    }
}

pub async fn the_holder_can_be_inspected_and_listed(fixture: &Fixture) {
    let (a, b) = (fixture.client().await, fixture.client().await);
    assert!(b.inspect(&fixture.name).await.unwrap().is_free());
    let guard = fixture.lock(&a).await;
    let lock = b.inspect(&fixture.name).await.unwrap();
    assert_eq!(lock.holders.len(), 1);
    assert_eq!(lock.holders[0].mode, LockMode::Mutex);
    assert_eq!(lock.holders[0].pid, Some(std::process::id()));

    let is_listed = async || match b.list().await {
        Ok(locks) => Some(locks.iter().any(|lock| lock.name == fixture.name)),
        Err(LockError::Unsupported(_)) if fixture.url.contains("layout=") => None,
        Err(error) => panic!("{error}"),
    };
    assert_ne!(is_listed().await, Some(false));
    guard.unlock().await.unwrap();
    assert_ne!(is_listed().await, Some(true));
}

pub async fn shutdown_releases_holders_and_fails_waiters(fixture: &Fixture) {
    let (a, b) = (fixture.client().await, fixture.client().await);
    let guard = fixture.lock(&a).await;
    let waiter = fixture.spawn_waiter(&a);
    a_moment().await;
    in_time("the shutdown", a.shutdown()).await;

    assert!(!guard.is_valid());
    let outcome = in_time("the waiter's failure", waiter).await.unwrap();
    assert!(matches!(outcome, Err(LockError::Closed)));
    assert!(b.inspect(&fixture.name).await.unwrap().is_free());
}
