//! Locks and the outbox in each SSL mode of each database.

use seawall::{Locks, Outbox, Seawall};
use sqlx::AnyPool;
use testkit::{SecureDatabase, eventually, in_time};

use crate::{assert_has, connect_error};

async fn each_mode_does_what_it_says(database: SecureDatabase) {
    sqlx::any::install_default_drivers();
    for url in database.good_urls() {
        hands_a_lock_over(&url).await;
        relays_an_invalidation(&url).await;
    }
    for (url, cause) in database.bad_urls() {
        assert_has(&connect_error(&url).await, cause);
    }
}

/// On PostgreSQL a waiter listens on a connection of its own, which must use TLS too.
async fn hands_a_lock_over(url: &str) {
    let connect = async || Locks::connect(url).await.expect(url);
    let (holder, waiter) = (connect().await, connect().await);
    let guard = holder.mutex("m").lock().await.unwrap();
    let waiting = tokio::spawn(async move { waiter.mutex("m").lock().await?.unlock().await });
    let is_queued = async || holder.inspect("m").await.unwrap().waiters.len() == 1;
    eventually("the waiter is queued", is_queued).await;
    guard.unlock().await.unwrap();
    in_time("the waiter", waiting).await.unwrap().unwrap();
}

async fn relays_an_invalidation(url: &str) {
    let url = seawall::sqlx_url(url).unwrap();
    let pool = AnyPool::connect(&url).await.unwrap();
    Outbox::create_table(pool.clone()).await.unwrap();
    let wall = Seawall::connect("memory://").await.unwrap();
    let (rows, mut transaction) = (
        wall.invalidator("rows").unwrap(),
        pool.begin().await.unwrap(),
    );
    let receipt = rows.invalidate_many_in(&mut transaction, &[1]);
    receipt.await.unwrap();
    transaction.commit().await.unwrap();

    let waiting_rows = async || -> i64 {
        let count = sqlx::query_scalar("SELECT COUNT(*) FROM seawall_outbox_v1");
        count.fetch_one(&pool).await.unwrap()
    };
    assert_eq!(waiting_rows().await, 1);
    let _outbox = wall.outbox(pool.clone()).await.unwrap();
    eventually("the relay", async || waiting_rows().await == 0).await;
}

#[tokio::test]
#[ignore = "needs postgresql and openssl"]
async fn postgres() {
    each_mode_does_what_it_says(SecureDatabase::postgres()).await;
}

#[tokio::test]
#[ignore = "needs mariadb-server and openssl"]
async fn mariadb() {
    each_mode_does_what_it_says(SecureDatabase::mariadb()).await;
}

#[tokio::test]
#[ignore = "needs MySQL and openssl"]
async fn real_mysql() {
    each_mode_does_what_it_says(SecureDatabase::mysql()).await;
}
