//! A database or a ZooKeeper forgets a lock that is held, or is replaced by one that lacks it.

use seawall::{Guard, LockError, Locks};
use testkit::{MariaDb, Postgres, ZooKeeper, eventually, in_time, quick_directory};
use tokio::task::block_in_place;
use tokio::time::sleep;

use crate::fixture::{Fixture, SHORT_LEASE};

/// Runs `fault` with the lock held, and returns the two guards that are then valid.
///
/// The holder's client is not due to renew within the test, so the overlap cannot end too soon.
async fn overlap(fixture: &Fixture, holder: &Locks, fault: impl FnOnce()) -> (Guard, Guard) {
    let old = fixture.lock(holder).await;
    block_in_place(fault);
    let new = fixture.lock(&fixture.client().await).await;
    assert!(old.is_valid() && new.is_valid());
    (old, new)
}

/// Tokens rise, a holder is told when it renews, and its client goes on with no restart.
async fn overlap_on_sql(url: &str, fault: impl FnOnce()) {
    let [fixture, other] = ["m", "renewed"].map(|name| Fixture::new(url, name));
    let renewer = other.short_lease_client().await;
    let renewed = other.lock(&renewer).await;
    let (old, new) = overlap(&fixture, &fixture.client().await, fault).await;
    assert!(new.token() > old.token());

    in_time("the next renewal", renewed.lost()).await;
    let token = renewed.token();
    drop(renewed);
    assert!(other.lock(&renewer).await.token() > token);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql"]
async fn postgres_fails_over_to_a_lagging_replica() {
    let mut primary = Postgres::start();
    let (fixture, name) = Fixture::new(primary.url(), "").behind_proxy();
    // The tables are older than the lag.
    fixture.client().await;
    let mut replica = primary.start_replica();
    replica.stall();
    overlap_on_sql(&fixture.url, || {
        primary.stop();
        replica.promote();
        name.redirect(&format!("127.0.0.1:{}", replica.port()));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql"]
async fn postgres_restarts_from_an_old_snapshot_or_empty() {
    let mut postgres = Postgres::start();
    let (url, empty) = (postgres.url(), postgres.save());
    Fixture::new(&url, "").client().await;
    for snapshot in [postgres.save(), empty] {
        overlap_on_sql(&url, || postgres.restart_from(snapshot)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql"]
async fn a_replaced_postgres_makes_two_holders_while_it_is_used() {
    let primary = Postgres::start();
    let (fixture, name) = Fixture::new(primary.url(), "m").behind_proxy();
    let replica = primary.start_replica();
    let old = fixture.lock(&fixture.short_lease_client().await).await;
    block_in_place(|| replica.promote());

    let promoted = Fixture::new(replica.url(), "m");
    let new = promoted.lock(&promoted.client().await).await;
    sleep(SHORT_LEASE).await;
    assert!(old.is_valid() && new.is_valid());

    name.redirect(&format!("127.0.0.1:{}", replica.port()));
    name.cut();
    in_time("the next renewal", old.lost()).await;
    new.unlock().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and mariadb-server"]
async fn a_running_client_makes_lost_tables_anew() {
    let (postgres, mariadb, directory) = (Postgres::start(), MariaDb::start(), quick_directory());
    let sqlite = crate::sql::sqlite_url(&directory);
    sqlx::any::install_default_drivers();
    for url in [postgres.url(), mariadb.url(), sqlite] {
        let fixture = Fixture::new(&url, "m");
        let locks = fixture.client().await;
        let old = fixture.lock(&locks).await;
        let drop_tables = "DROP TABLE seawall_claims_v1; DROP TABLE seawall_stripes_v1";
        let pool = sqlx::AnyPool::connect(&url).await.unwrap();
        sqlx::raw_sql(drop_tables).execute(&pool).await.unwrap();

        let new = locks.rwlock("m").write().await.unwrap();
        assert!(new.token() > old.token());
        assert!(matches!(old.unlock().await, Err(LockError::Lost)));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs zookeeper"]
async fn zookeeper_restarts_from_an_old_snapshot_or_empty() {
    let mut zookeeper = ZooKeeper::start();
    let [fixture, other] = ["m", "renewed"].map(|name| Fixture::new(zookeeper.url(), name));
    for snapshot in [Some(zookeeper.save(0)), None] {
        let (holder, renewer) = (fixture.client().await, other.short_lease_client().await);
        // More writes than the restarted server will have seen when it grants.
        for _ in 0..50 {
            fixture.lock(&holder).await.unlock().await.unwrap();
        }
        let renewed = other.lock(&renewer).await;
        let (old, new) = overlap(&fixture, &holder, || match snapshot {
            Some(snapshot) => zookeeper.restart_from(0, snapshot),
            None => zookeeper.restart_empty(0),
        })
        .await;
        assert!(new.token() < old.token());
        new.unlock().await.unwrap();

        in_time("the end of the lease", renewed.lost()).await;
        drop(renewed);
        let is_back = async || matches!(renewer.mutex("renewed").try_lock().await, Ok(Some(_)));
        eventually("a new session", is_back).await;
    }
}
