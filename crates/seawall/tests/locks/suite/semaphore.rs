use seawall::{LockError, LockMode};

use crate::site::{Site, granted};

pub async fn no_more_than_the_limit_is_given_out(site: &Site) {
    let a = site.client().await.semaphore(&site.name, 3);
    let b = site.client().await.semaphore(&site.name, 3);
    let two = a.acquire_many(2).await.unwrap();
    assert!(b.try_acquire_many(2).await.unwrap().is_none());
    let _one = b.try_acquire().await.unwrap().unwrap();
    assert!(a.try_acquire().await.unwrap().is_none());
    two.unlock().await.unwrap();
    assert!(b.try_acquire_many(2).await.unwrap().is_some());
}

pub async fn another_limit_is_an_error_while_the_name_is_in_use(site: &Site) {
    let (a, b) = (site.client().await, site.client().await);
    let permit = a.semaphore(&site.name, 3).acquire().await.unwrap();
    for outcome in [
        b.semaphore(&site.name, 4).acquire().await,
        b.mutex(&site.name).lock().await,
    ] {
        let Err(LockError::Mismatch { in_use }) = outcome else {
            panic!("{outcome:?}");
        };
        assert_eq!(in_use, LockMode::Permits { count: 1, limit: 3 });
    }
    permit.unlock().await.unwrap();
    site.until_free(&b).await;
    assert!(b.semaphore(&site.name, 4).acquire().await.is_ok());
}

pub async fn a_large_claim_is_not_overtaken(site: &Site) {
    let (a, b) = (site.client().await, site.client().await);
    let (near, far) = (a.semaphore(&site.name, 3), b.semaphore(&site.name, 3));
    let one = near.acquire().await.unwrap();
    let large = tokio::spawn(async move { far.acquire_many(3).await });
    site.until_waiting(&a, 1).await;
    assert!(near.try_acquire().await.unwrap().is_none());
    drop(one);
    granted(large).await.unlock().await.unwrap();
}
