use std::future::pending;
use std::time::Duration;

use seawall::{LockError, Locks};
use testkit::in_time;

use crate::site::{SHORT_LEASE, Site, granted};

pub async fn a_live_holder_outlasts_its_lease(site: &Site) {
    let (a, b) = (site.short_lease_client().await, site.client().await);
    let guard = site.lock(&a).await;
    let outcome = b.mutex(&site.name).lock_timeout(SHORT_LEASE * 3 / 2).await;
    assert!(matches!(outcome, Err(LockError::TimedOut)));
    guard.unlock().await.unwrap();
}

pub async fn force_unlock_tells_the_holder_before_the_next_grant(site: &Site) {
    let (a, b) = (
        site.short_lease_client().await,
        site.short_lease_client().await,
    );
    assert_eq!(b.force_unlock(&site.name).await.unwrap(), 0);
    let old = site.lock(&a).await;
    let waiter = site.spawn_waiter(&b);

    let (revoked, new) = tokio::join!(b.force_unlock(&site.name), async {
        let new = granted(waiter).await;
        assert!(!old.is_valid());
        new
    });
    assert_eq!(revoked.unwrap(), 1);
    assert!(new.token() > old.token());
    assert!(matches!(old.unlock().await, Err(LockError::Lost)));
    assert!(site.is_busy(&a).await);
    new.unlock().await.unwrap();
}

pub async fn the_longest_hold_ends_a_guard_that_is_kept(site: &Site) {
    let settings = Locks::builder().lease(SHORT_LEASE);
    let locks = site
        .client_with(settings.max_hold(Duration::from_millis(300)))
        .await;
    let kept = site.lock(&locks).await;
    // In the same client, so it waits behind the guard and not in the backend.
    let waiter = site.spawn_waiter(&locks);

    let outcome = in_time("the end of the hold", kept.run(pending::<()>())).await;
    assert!(matches!(outcome, Err(LockError::Lost)));
    assert!(granted(waiter).await.token() > kept.token());
}
