use seawall::{LockError, LockMode};

use crate::fixture::{Fixture, granted};

pub async fn no_more_than_the_limit_is_given_out(fixture: &Fixture) {
    let a = fixture.client().await.semaphore(&fixture.name, 3);
    let b = fixture.client().await.semaphore(&fixture.name, 3);
    let two = a.acquire_many(2).await.unwrap();
    assert!(b.try_acquire_many(2).await.unwrap().is_none());
    let _one = b.try_acquire().await.unwrap().unwrap();
    assert!(a.try_acquire().await.unwrap().is_none());
    two.unlock().await.unwrap();
    assert!(b.try_acquire_many(2).await.unwrap().is_some());
}

pub async fn another_limit_is_an_error_while_the_name_is_in_use(fixture: &Fixture) {
    let (a, b) = (fixture.client().await, fixture.client().await);
    let permit = a.semaphore(&fixture.name, 3).acquire().await.unwrap();
    for outcome in [
        b.semaphore(&fixture.name, 4).acquire().await,
        b.mutex(&fixture.name).lock().await,
    ] {
        let Err(LockError::Mismatch { in_use }) = outcome else {
            panic!("{outcome:?}");
        };
        assert_eq!(in_use, LockMode::Permits { count: 1, limit: 3 });
    }
    permit.unlock().await.unwrap();
    fixture.until_free(&b).await;
    assert!(b.semaphore(&fixture.name, 4).acquire().await.is_ok());
}

pub async fn a_large_claim_is_not_overtaken(fixture: &Fixture) {
    let (a, b) = (fixture.client().await, fixture.client().await);
    let (direct, proxied) = (a.semaphore(&fixture.name, 3), b.semaphore(&fixture.name, 3));
    let one = direct.acquire().await.unwrap();
    let large = tokio::spawn(async move { proxied.acquire_many(3).await });
    fixture.until_waiting(&a, 1).await;
    assert!(direct.try_acquire().await.unwrap().is_none());
    drop(one);
    granted(large).await.unlock().await.unwrap();
}
