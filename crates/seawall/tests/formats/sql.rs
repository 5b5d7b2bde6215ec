//! The tables of the locks and of the outbox, on each database.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use seawall::{Outbox, Seawall};
use sqlx::{AnyPool, AssertSqlSafe};
use testkit::{MariaDb, Postgres, eventually, sample};

use crate::locks::{self, FAR_OFF};

async fn fill(url: &str, pool: &AnyPool, wall: &Seawall) -> String {
    let _held = locks::fill(url).await;
    let prolong = format!("UPDATE seawall_claims_v1 SET expires_at = {FAR_OFF}");
    sqlx::raw_sql(AssertSqlSafe(prolong))
        .execute(pool)
        .await
        .unwrap();

    Outbox::create_table(pool.clone()).await.unwrap();
    let (rows, mut transaction) = (
        wall.invalidator("rows").unwrap(),
        pool.begin().await.unwrap(),
    );
    rows.invalidate_many_in(&mut transaction, &[1, 2])
        .await
        .unwrap();
    transaction.commit().await.unwrap();
    sample::dump_sql(url)
}

async fn check(database: &str, url: &str) {
    sqlx::any::install_default_drivers();
    let pool = AnyPool::connect(url).await.unwrap();
    let wall = Seawall::connect("memory://").await.unwrap();
    let path = format!("tests/formats/v1/{database}.sql");
    let dump = sample::saved(&path, async || fill(url, &pool, &wall).await).await;
    sqlx::raw_sql(AssertSqlSafe(dump))
        .execute(&pool)
        .await
        .unwrap();
    locks::check(url).await;

    let price = Arc::new(AtomicU64::new(10));
    let read = Arc::clone(&price);
    let find = move |_: u64| std::future::ready(Ok::<_, Infallible>(Some(read.load(SeqCst))));
    let rows = wall.cache("rows").never_expire().build(find).unwrap();
    let prices = async || {
        let found = rows.get_many([1, 2, 3]).await.into_iter();
        found.map(|row| *row.unwrap().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(prices().await, [10, 10, 10]);
    price.store(11, SeqCst);
    let _relay = wall.outbox(pool).await.unwrap();
    eventually("the saved row is relayed", async || {
        prices().await == [11, 11, 10]
    })
    .await;
}

#[tokio::test]
async fn version_1_opens_on_sqlite() {
    let file = tempfile::NamedTempFile::new().unwrap();
    check("sqlite", &format!("sqlite://{}", file.path().display())).await;
}

// A stopping PostgreSQL waits a minute for a client that has connected and is silent, as one on the
// thread that stops it would be.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql"]
async fn version_1_opens_on_postgres() {
    check("postgres", &Postgres::start().url()).await;
}

#[tokio::test]
#[ignore = "needs mariadb-server"]
async fn version_1_opens_on_mysql() {
    check("mysql", &MariaDb::start().url()).await;
}
