use std::future::pending;
use std::sync::mpsc;
use std::time::Duration;

use seawall::{LockError, Locks};
use testkit::in_time;
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::fixture::{Fixture, SHORT_LEASE, granted, retry_while_unavailable};

pub async fn a_live_holder_outlasts_its_lease(fixture: &Fixture) {
    let (a, b) = (fixture.short_lease_client().await, fixture.client().await);
    let guard = fixture.lock(&a).await;
    let outcome = b
        .mutex(&fixture.name)
        .lock_timeout(SHORT_LEASE * 3 / 2)
        .await;
    assert!(matches!(outcome, Err(LockError::TimedOut)));
    guard.unlock().await.unwrap();
}

pub async fn force_unlock_tells_the_holder_before_the_next_grant(fixture: &Fixture) {
    let (a, b) = (
        fixture.short_lease_client().await,
        fixture.short_lease_client().await,
    );
    assert_eq!(b.force_unlock(&fixture.name).await.unwrap(), 0);
    let old = fixture.lock(&a).await;
    let waiter = fixture.spawn_waiter(&b);

    let (revoked, new) = tokio::join!(b.force_unlock(&fixture.name), async {
        let new = granted(waiter).await;
        assert!(!old.is_valid());
        new
    });
    assert_eq!(revoked.unwrap(), 1);
    assert!(new.token() > old.token());
    assert!(matches!(old.unlock().await, Err(LockError::Lost)));
    assert!(fixture.is_busy(&a).await);
    new.unlock().await.unwrap();
}

pub async fn the_longest_hold_ends_a_guard_that_is_kept(fixture: &Fixture) {
    let settings = Locks::builder().lease(SHORT_LEASE);
    let locks = fixture
        .client_with(settings.max_hold(Duration::from_millis(300)))
        .await;
    let kept = fixture.lock(&locks).await;
    // In the same client, so it waits behind the guard and not in the backend.
    let waiter = fixture.spawn_waiter(&locks);

    let outcome = in_time("the end of the hold", kept.run(pending::<()>())).await;
    assert!(matches!(outcome, Err(LockError::Lost)));
    assert!(granted(waiter).await.token() > kept.token());
}

pub async fn a_holder_that_blocks_its_runtime_keeps_its_lock_up_to_max_hold(fixture: &Fixture) {
    let (held, is_held) = oneshot::channel();
    let (finish, finished) = mpsc::channel::<()>();
    let kept = Fixture::new(&fixture.url, &fixture.name);
    let bounded = Fixture::new(&fixture.url, &format!("{}:bounded", fixture.name));
    let bounded_name = bounded.name.clone();
    let holder = async move {
        let locks = kept.short_lease_client().await;
        let guard = kept.lock(&locks).await;
        let bounded = locks.mutex(bounded_name).max_hold(SHORT_LEASE / 2);
        let bounded = retry_while_unavailable(|| bounded.lock()).await.unwrap();
        held.send(()).unwrap();
        _ = finished.recv();
        assert!(!bounded.is_valid());
        guard.unlock().await
    };
    let holder = tokio::task::spawn_blocking(|| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        runtime.unwrap().block_on(holder)
    });
    is_held.await.unwrap();

    let rival = fixture.client().await;
    let (_bounded, ()) = tokio::join!(bounded.lock(&rival), sleep(SHORT_LEASE * 3 / 2));
    // On `memory://` the two clients have nothing in common.
    assert!(fixture.url == "memory://" || fixture.is_busy(&rival).await);
    drop(finish);
    holder.await.unwrap().unwrap();
}
