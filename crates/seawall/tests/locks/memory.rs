//! The suite on `memory://`, and what the engine does whatever the backend.

use std::time::Duration;

use futures_util::{FutureExt, poll};
use seawall::{ConnectError, Guard, LockError, Locks, MultiGuard, Mutex, Owner};

use crate::fixture::{Fixture, LONG_LEASE, SHORT_LEASE};

crate::suite::conformance! {
    url: "memory://",
    rwlock: yes, semaphore: yes, queue: yes, processes: no, network: no,
}

async fn locks() -> Locks {
    Fixture::new("memory://", "").client().await
}

#[test]
fn handles_and_guards_cross_threads() {
    fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(Locks, Mutex, Owner, Guard, MultiGuard, LockError)>();
}

#[tokio::test]
async fn bad_arguments_are_refused() {
    let locks = locks().await;
    for outcome in [
        locks.mutex("").lock().await,
        locks.mutex("x".repeat(1025)).lock().await,
        locks
            .mutex("m")
            .lease(Duration::from_millis(99))
            .lock()
            .await,
        locks.rwlock("r").max_hold(Duration::ZERO).read().await,
        locks.semaphore("s", 0).acquire().await,
        locks.semaphore("s", 2).acquire_many(0).await,
        locks.semaphore("s", 2).acquire_many(3).await,
    ] {
        assert!(matches!(outcome, Err(LockError::Invalid(_))), "{outcome:?}");
    }
    for period in [Duration::ZERO, Duration::from_micros(1500), Duration::MAX] {
        let outcome = locks.once_per("job", period).await;
        assert!(matches!(outcome, Err(LockError::Invalid(_))), "{outcome:?}");
    }
    assert!(matches!(
        locks.lock_all([""; 0]).await,
        Err(LockError::Invalid(_))
    ));
}

#[tokio::test]
async fn bad_settings_are_refused_by_name() {
    for (settings, expected) in [
        (Locks::builder().lease(Duration::from_millis(99)), "lease"),
        (Locks::builder().lease(Duration::MAX), "lease"),
        (Locks::builder().max_hold(Duration::ZERO), "max_hold"),
        (Locks::builder().namespace("{a}"), "namespace"),
    ] {
        let outcome = settings.connect("memory://").await;
        assert!(matches!(outcome, Err(ConnectError::BadSetting { name, .. }) if name == expected));
    }
    let outcome = Locks::connect("etcd://127.0.0.1").await;
    assert!(matches!(outcome, Err(ConnectError::BadUrl { .. })));
}

#[tokio::test]
async fn tasks_of_one_client_are_served_in_arrival_order() {
    let mutex = locks().await.mutex("m");
    let mut guard = mutex.lock().await.unwrap();
    let mut waiters: Vec<_> = (0..100).map(|_| mutex.lock().boxed()).collect();
    for waiter in &mut waiters {
        assert!(poll!(waiter).is_pending());
    }
    for waiter in waiters {
        let token = guard.token();
        drop(guard);
        guard = testkit::in_time("the next in line", waiter).await.unwrap();
        assert!(guard.token() > token);
    }
}

#[tokio::test]
async fn a_mutex_passed_to_a_task_that_is_cancelled_is_released() {
    let locks = locks().await;
    let mutex = locks.mutex("m");
    let guard = mutex.lock().await.unwrap();
    let mut next = mutex.lock().boxed();
    assert!(poll!(&mut next).is_pending());
    guard.unlock().await.unwrap();
    drop(next);
    testkit::eventually("release", async || locks.list().await.unwrap().is_empty()).await;
}

#[tokio::test]
async fn work_is_not_polled_again_once_its_guard_is_invalid() {
    let mutex = locks()
        .await
        .mutex("m")
        .max_hold(Duration::from_millis(100));
    let guard = mutex.lock().await.unwrap();
    let work = async {
        // This blocks the only thread, so no timer fires before the next poll.
        std::thread::sleep(Duration::from_millis(100));
        tokio::task::yield_now().await;
        panic!("the work went on without the lock");
    };
    assert!(matches!(guard.run(work).await, Err(LockError::Lost)));
}

#[tokio::test]
async fn a_max_hold_that_is_over_at_once_still_gives_a_guard() {
    let mutex = locks().await.mutex("m").max_hold(Duration::from_nanos(1));
    mutex.try_lock().await.unwrap().unwrap().lost().await;
}

#[tokio::test]
async fn the_next_task_does_not_inherit_a_max_hold() {
    let mutex = locks().await.mutex("m");
    let bounded = mutex.clone().max_hold(LONG_LEASE).lock().await.unwrap();
    assert!(bounded.time_left() <= LONG_LEASE);
    let mut next = mutex.lock().boxed();
    assert!(poll!(&mut next).is_pending());
    drop(bounded);
    assert!(next.await.unwrap().time_left() > LONG_LEASE);
}

#[tokio::test(start_paused = true)]
async fn locks_and_periods_follow_paused_time() {
    let (locks, hour) = (
        Locks::connect("memory://").await.unwrap(),
        Duration::from_secs(3600),
    );
    let guard = locks.mutex("m").lock().await.unwrap();
    assert!(locks.once_per("job", hour).await.unwrap().is_some());
    tokio::time::advance(hour).await;
    assert!(locks.once_per("job", hour).await.unwrap().is_some());

    let outcome = locks.mutex("m").lock_timeout(Duration::from_secs(60)).await;
    assert!(matches!(outcome, Err(LockError::TimedOut)));
    guard.unlock().await.unwrap();
}

#[tokio::test]
async fn a_leader_whose_work_returns_gives_its_output_and_the_lock_back() {
    let (locks, mut calls) = (locks().await, 0);
    let output = locks.lead("m", async |token| {
        calls += 1;
        token
    });
    assert!(output.await.unwrap() > 0 && calls == 1);
    assert!(locks.inspect("m").await.unwrap().is_free());

    locks.shutdown().await;
    assert!(matches!(
        locks.lead("m", async |_| ()).await,
        Err(LockError::Closed)
    ));
}

#[tokio::test]
async fn a_full_queue_refuses_the_next_claim() {
    let lock = locks().await.rwlock("r");
    let _writer = lock.write().await.unwrap();
    let mut readers: Vec<_> = (1..10_000).map(|_| lock.read().boxed()).collect();
    for reader in &mut readers {
        assert!(poll!(reader).is_pending());
    }
    assert!(matches!(lock.read().await, Err(LockError::Full(_))));
}

#[tokio::test]
async fn statistics_count_waits_holds_and_losses() {
    let settings = Locks::builder().lease(SHORT_LEASE);
    let locks = settings.connect("memory://").await.unwrap();
    let (mutex, pause) = (locks.mutex("m"), Duration::from_millis(20));
    let guard = mutex.lock().await.unwrap();
    mutex.lock_timeout(pause).await.unwrap_err();
    let stats = locks.stats();
    assert_eq!(
        (stats.waits, stats.grants, stats.held, stats.holds),
        (2, 1, 1, 0)
    );
    assert!(stats.wait_micros >= 19_000 && stats.waiting == 0);

    locks.force_unlock("m").await.unwrap();
    testkit::eventually("the report", async || locks.stats().losses == 1).await;
    drop(guard);
    let at_shutdown = mutex.lock().await.unwrap();
    locks.shutdown().await;
    drop(at_shutdown);
    let stats = locks.stats();
    assert_eq!((stats.losses, stats.held, stats.holds), (1, 0, 2));
    assert!(stats.hold_micros >= 19_000 && stats.last_lost.as_deref() == Some("m"));
}

#[tokio::test]
async fn the_locks_of_a_seawall_that_was_shut_down_are_closed() {
    let wall = seawall::Seawall::connect("memory://").await.unwrap();
    wall.shutdown().await.unwrap();
    assert!(matches!(
        wall.locks().mutex("m").lock().await,
        Err(LockError::Closed)
    ));
}

#[tokio::test]
async fn a_test_fleet_can_move_on_to_the_next_period() {
    let (fleet, period) = (
        seawall::testing::TestFleet::new(),
        crate::suite::jobs::long_period(),
    );
    let (a, b) = (fleet.connect(), fleet.connect());
    assert!(a.locks().once_per("job", period).await.unwrap().is_some());
    assert!(b.locks().once_per("job", period).await.unwrap().is_none());
    fleet.advance(period).await;
    assert!(b.locks().once_per("job", period).await.unwrap().is_some());
}
