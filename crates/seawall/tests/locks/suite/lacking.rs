//! A kind that another client's layout lacks.

use seawall::LockError;

use crate::site::Site;

pub async fn a_rwlock_is_a_clear_error(site: &Site) {
    let lock = site.client().await.rwlock(&site.name);
    assert!(matches!(lock.read().await, Err(LockError::Unsupported(_))));
    assert!(matches!(lock.write().await, Err(LockError::Unsupported(_))));
}

pub async fn a_semaphore_is_a_clear_error(site: &Site) {
    let outcome = site.client().await.semaphore(&site.name, 2).acquire().await;
    assert!(matches!(outcome, Err(LockError::Unsupported(_))));
}
