use seawall::LockError;
use testkit::in_time;

use crate::fixture::{Fixture, a_moment, granted};

pub async fn readers_share_and_a_writer_is_alone(fixture: &Fixture) {
    let a = fixture.client().await.rwlock(&fixture.name);
    let b = fixture.client().await.rwlock(&fixture.name);
    let first = a.read().await.unwrap();
    let second = b.try_read().await.unwrap().unwrap();
    let last_token = first.token().max(second.token());
    first.unlock().await.unwrap();
    assert!(a.try_write().await.unwrap().is_none());
    second.unlock().await.unwrap();

    let writer = a.try_write().await.unwrap().unwrap();
    assert!(writer.token() > last_token);
    assert!(b.try_read().await.unwrap().is_none());
    assert!(b.try_write().await.unwrap().is_none());
}

pub async fn a_downgrade_admits_readers_and_no_writer(fixture: &Fixture) {
    let a = fixture.client().await.rwlock(&fixture.name);
    let b = fixture.client().await.rwlock(&fixture.name);
    let writer = a.write().await.unwrap();
    let token = writer.token();
    let reader = tokio::spawn({
        let b = b.clone();
        async move { b.read().await }
    });
    a_moment().await;
    assert!(!reader.is_finished());

    let downgraded = writer.downgrade().await.unwrap();
    assert_eq!(downgraded.token(), token);
    granted(reader).await.unlock().await.unwrap();
    assert!(b.try_write().await.unwrap().is_none());
    downgraded.unlock().await.unwrap();
    assert!(b.try_write().await.unwrap().is_some());
}

pub async fn an_owner_reenters_both_sides(fixture: &Fixture) {
    let own = fixture.client().await.owner().rwlock(&fixture.name);
    let other = fixture.client().await.rwlock(&fixture.name);
    let outer = own.write().await.unwrap();
    let inner = own.try_write().await.unwrap().unwrap();
    let reading = inner.downgrade().await.unwrap();
    assert!(
        other.try_read().await.unwrap().is_none(),
        "one write guard is left"
    );

    drop(outer);
    let joined = in_time("the downgrade", other.read()).await.unwrap();
    joined.unlock().await.unwrap();

    let writer = tokio::spawn(async move { other.write().await });
    a_moment().await;
    let reading_again = own.try_read().await.unwrap().unwrap();
    drop(reading);
    a_moment().await;
    assert!(!writer.is_finished());
    drop(reading_again);
    granted(writer).await.unlock().await.unwrap();
}

pub async fn an_upgrade_is_an_error(fixture: &Fixture) {
    let own = fixture.client().await.owner().rwlock(&fixture.name);
    let reading = own.read().await.unwrap();
    let outcome = in_time("the refusal", own.write()).await;
    assert!(matches!(outcome, Err(LockError::Upgrade)));
    reading.unlock().await.unwrap();
    assert!(own.try_write().await.unwrap().is_some());
}
