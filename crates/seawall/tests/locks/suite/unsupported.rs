//! Asking for a kind of lock that another client's layout lacks.

use seawall::LockError;

use crate::fixture::Fixture;

pub async fn a_rwlock_is_a_clear_error(fixture: &Fixture) {
    let lock = fixture.client().await.rwlock(&fixture.name);
    assert!(matches!(lock.read().await, Err(LockError::Unsupported(_))));
    assert!(matches!(lock.write().await, Err(LockError::Unsupported(_))));
}

pub async fn a_semaphore_is_a_clear_error(fixture: &Fixture) {
    let outcome = fixture
        .client()
        .await
        .semaphore(&fixture.name, 2)
        .acquire()
        .await;
    assert!(matches!(outcome, Err(LockError::Unsupported(_))));
}
