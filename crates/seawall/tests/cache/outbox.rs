//! Invalidations that commit with the write, on each database.

use seawall::{Gate, Outbox, Seawall};
use sqlx::{AnyPool, AssertSqlSafe};
use testkit::{Child, MariaDb, Postgres, Role, eventually, in_time};
use tokio::time::sleep;

use crate::fleet::*;
use crate::gates::until_shut;

async fn open(url: &str) -> AnyPool {
    sqlx::any::install_default_drivers();
    AnyPool::connect(url).await.unwrap()
}

fn cache_of(wall: &Seawall, pool: &AnyPool) -> Rows {
    let (scanned, pool) = (pool.clone(), pool.clone());
    let gate = Gate::whitelist(move |sink| {
        let ids = sqlx::query_scalar::<_, i64>("SELECT id FROM items");
        let pool = scanned.clone();
        async move {
            let ids = ids.fetch_all(&pool).await?;
            ids.into_iter().for_each(|id| sink.add(&(id as u64)));
            Ok::<_, sqlx::Error>(())
        }
    });
    let loader = move |id: u64| {
        let sql = AssertSqlSafe(format!("SELECT price FROM items WHERE id = {id}"));
        let pool = pool.clone();
        async move {
            let price: Option<i64> = sqlx::query_scalar(sql).fetch_optional(&pool).await?;
            Ok::<_, sqlx::Error>(price.map(|price| price as u64))
        }
    };
    wall.cache("rows").gate(gate).build(loader).unwrap()
}

async fn waiting_rows(pool: &AnyPool) -> i64 {
    let count = sqlx::query_scalar("SELECT COUNT(*) FROM seawall_outbox_v1");
    count.fetch_one(pool).await.unwrap()
}

/// Updates row 1, inserts row 2, commits, and hangs until it is killed.
async fn play_the_writer(mut role: Role) {
    let invalidator = patient_wall(role.arg(0)).await.invalidator("rows").unwrap();
    let mut transaction = open(role.arg(1)).await.begin().await.unwrap();
    let writes = "UPDATE items SET price = 11; INSERT INTO items VALUES (2, 20)";
    let writes = sqlx::raw_sql(writes).execute(&mut *transaction);
    writes.await.unwrap();
    let receipt = invalidator.invalidate_many_in(&mut transaction, &[1, 2]);
    receipt.await.unwrap();
    transaction.commit().await.unwrap();
    role.say("committed");
    role.hear().await;
}

async fn check(url: &str) {
    let (fleet, pool) = (Fleet::start(), open(url).await);
    let schema = "CREATE TABLE items (id BIGINT PRIMARY KEY, price BIGINT); \
        INSERT INTO items VALUES (1, 10)";
    sqlx::raw_sql(schema).execute(&pool).await.unwrap();
    let wall = fleet.wall().await;
    let cache = cache_of(&wall, &pool);
    let creations = (0..4).map(|_| Outbox::create_table(pool.clone()));
    futures_util::future::try_join_all(creations).await.unwrap();
    until_shut(&cache).await;
    hold(&cache, 1).await;

    // A writer is killed between its commit and its invalidation.
    let mut writer = Child::spawn("writer", &[&fleet.url(), url]);
    writer.expect("committed").await;
    writer.kill();
    assert_eq!(get(&cache, 1).await, Some(10));
    let outbox = fleet.wall().await.outbox(pool.clone()).await.unwrap();
    eventually("the relay", async || waiting_rows(&pool).await == 0).await;
    assert_eq!(
        (get(&cache, 1).await, get(&cache, 2).await),
        (Some(11), Some(20))
    );

    // Nothing is sent before the commit, nor after a rollback.
    let loads = cache.stats().loads;
    let mut transaction = pool.begin().await.unwrap();
    cache.invalidate_in(&mut transaction, &1).await.unwrap();
    sleep(ms(500)).await;
    transaction.rollback().await.unwrap();
    assert_eq!(get(&cache, 1).await, Some(11));
    assert_eq!((cache.stats().loads, waiting_rows(&pool).await), (loads, 0));

    // A writer that lives delivers by itself, however many keys it has.
    let mut transaction = pool.begin().await.unwrap();
    let update = sqlx::raw_sql("UPDATE items SET price = 12");
    update.execute(&mut *transaction).await.unwrap();
    let ids: Vec<u64> = (0..5000).rev().collect();
    let receipt = cache.invalidate_many_in(&mut transaction, &ids).await;
    transaction.commit().await.unwrap();
    outbox.deliver(receipt.unwrap()).await.unwrap();
    assert_eq!(get(&cache, 1).await, Some(12));
    assert_eq!(waiting_rows(&pool).await, 0);
}

/// An open transaction's row must not hold up the deletion of the others.
async fn check_beside_an_open_transaction(url: &str) {
    let pool = open(url).await;
    let wall = Fleet::memory().wall().await;
    let outbox = wall.outbox(pool.clone()).await.unwrap();
    let invalidator = wall.invalidator("rows").unwrap();
    let mut slow = pool.begin().await.unwrap();
    invalidator.invalidate_in(&mut slow, &1).await.unwrap();

    for keys in [1, 2000] {
        let mut quick = pool.begin().await.unwrap();
        let ids: Vec<u64> = (0..keys).collect();
        let receipt = invalidator.invalidate_many_in(&mut quick, &ids).await;
        quick.commit().await.unwrap();
        in_time("delivery", outbox.deliver(receipt.unwrap()))
            .await
            .unwrap();
        assert_eq!(waiting_rows(&pool).await, 0);
    }
}

#[tokio::test]
#[ignore = "needs redis-server and postgresql"]
async fn on_postgres() {
    if let Some(role) = Role::current() {
        return play_the_writer(role).await;
    }
    let server = Postgres::start();
    check(&server.url()).await;
    check_beside_an_open_transaction(&server.url()).await;
}

#[tokio::test]
#[ignore = "needs redis-server and mariadb-server"]
async fn on_mysql() {
    if let Some(role) = Role::current() {
        return play_the_writer(role).await;
    }
    let server = MariaDb::start();
    check(&server.url()).await;
    check_beside_an_open_transaction(&server.url()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn on_sqlite() {
    if let Some(role) = Role::current() {
        return play_the_writer(role).await;
    }
    let folder = tempfile::tempdir().unwrap();
    check(&sqlite_url(&folder)).await;
}

fn sqlite_url(folder: &tempfile::TempDir) -> String {
    format!("sqlite://{}/shop.db?mode=rwc", folder.path().display())
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn rows_outlast_an_outage_and_the_process_that_wrote_them() {
    let (fleet, folder) = (Fleet::start(), tempfile::tempdir().unwrap());
    let pool = sqlx::SqlitePool::connect(&sqlite_url(&folder))
        .await
        .unwrap();
    let reader = fleet.member().await;
    fleet.db.set(1, 1);
    hold(&reader, 1).await;

    let (wall, proxy) = fleet.wall_behind_a_proxy().await;
    let outbox = wall.outbox(pool.clone()).await.unwrap();
    proxy.refuse();
    proxy.cut();
    fleet.db.set(1, 2);
    let mut transaction = pool.begin().await.unwrap();
    let writer = wall.invalidator("rows").unwrap();
    let receipt = writer.invalidate_in(&mut transaction, &1).await.unwrap();
    transaction.commit().await.unwrap();
    assert!(outbox.deliver(receipt).await.is_err());
    sleep(ms(500)).await;
    assert!(wall.shutdown().await.is_err());

    let _relay = fleet.wall().await.outbox(pool).await.unwrap();
    eventually("the new value", async || get(&reader, 1).await == Some(2)).await;
}

#[tokio::test]
async fn a_row_stays_for_its_repeat_after_a_replicas_lag() {
    let (fleet, folder) = (Fleet::memory(), tempfile::tempdir().unwrap());
    let pool = open(&sqlite_url(&folder)).await;
    let wall = fleet.wall().await;
    let cache = fleet.build(wall.cache("rows").replica_lag(ms(1000)));
    let _relay = wall.outbox(pool.clone()).await.unwrap();
    fleet.db.set(1, 1);
    get(&cache, 1).await;

    let mut transaction = pool.begin().await.unwrap();
    cache.invalidate_in(&mut transaction, &1).await.unwrap();
    transaction.commit().await.unwrap();
    eventually("a load from the replica", async || {
        get(&cache, 1).await;
        fleet.db.queries() == 2
    })
    .await;
    fleet.db.set(1, 2);
    eventually("the repeat", async || get(&cache, 1).await == Some(2)).await;
    eventually("no row", async || waiting_rows(&pool).await == 0).await;
}
