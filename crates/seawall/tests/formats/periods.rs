//! The records of `once_per`, on each backend.

use std::time::Duration;

use seawall::Locks;
use sqlx::{AnyPool, AssertSqlSafe};
use testkit::{MariaDb, Postgres, Redis, ZooKeeper, sample, without_restart_wait};
use zookeeper_client::{Acls, Client, CreateMode};

use crate::locks::FAR_OFF;

async fn runs(url: &str, job: &str) -> bool {
    let locks = Locks::connect(&without_restart_wait(url)).await.unwrap();
    let guard = locks
        .once_per(job, Duration::from_secs(3600))
        .await
        .unwrap();
    locks.shutdown().await;
    guard.is_some()
}

/// The saved period of the job `daily/report` is made to last until [`FAR_OFF`].
async fn check(url: &str) {
    assert!(!runs(url, "daily/report").await && runs(url, "other").await);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn version_1_opens_on_redis() {
    let make = async || {
        let redis = Redis::start();
        runs(&redis.url(), "daily/report").await;
        let end = (FAR_OFF / 1000).to_string();
        redis.run(&["ZADD", "seawall:periods:v1", "XX", &end, "daily/report"]);
        redis.run(&["DEL", "seawall:locks:v1"]);
        sample::dump_redis(&redis)
    };
    let redis = Redis::start();
    sample::load_redis(
        &redis,
        &sample::saved("tests/formats/v1/periods.redis", make).await,
    );
    check(&redis.url()).await;
}

/// The sample has the node's path, a space, and its data.
#[tokio::test]
#[ignore = "needs zookeeper"]
async fn version_1_opens_on_zookeeper() {
    let server = ZooKeeper::start();
    let zk = Client::connect(&server.host(0)).await.unwrap();
    let make = async || {
        runs(&server.url(), "daily/report").await;
        let parent = "/locks/%periods-v1:seawall";
        let child = &zk.list_children(parent).await.unwrap()[0];
        format!("{parent}/{child} {}\n", FAR_OFF / 1000)
    };
    let dump = sample::saved("tests/formats/v1/periods.zookeeper", make).await;
    let (path, data) = dump.trim_end().split_once(' ').unwrap();
    let persistent = CreateMode::Persistent.with_acls(Acls::anyone_all());
    zk.mkdir(path, &persistent).await.unwrap();
    zk.set_data(path, data.as_bytes(), None).await.unwrap();
    check(&server.url()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and mariadb-server"]
async fn version_1_opens_on_sql() {
    sqlx::any::install_default_drivers();
    let (postgres, mariadb) = (Postgres::start(), MariaDb::start());
    let file = tempfile::NamedTempFile::new().unwrap();
    let sqlite = format!("sqlite://{}", file.path().display());
    for (database, url) in [
        ("postgres", postgres.url()),
        ("mysql", mariadb.url()),
        ("sqlite", sqlite),
    ] {
        let pool = AnyPool::connect(&url).await.unwrap();
        let execute = async |sql: String| {
            sqlx::raw_sql(AssertSqlSafe(sql))
                .execute(&pool)
                .await
                .unwrap()
        };
        let make = async || {
            runs(&url, "daily/report").await;
            execute(format!("UPDATE seawall_periods_v1 SET ends_at = {FAR_OFF}")).await;
            execute("DROP TABLE seawall_claims_v1; DROP TABLE seawall_stripes_v1".into()).await;
            sample::dump_sql(&url)
        };
        execute(sample::saved(&format!("tests/formats/v1/periods.{database}.sql"), make).await)
            .await;
        check(&url).await;
    }
}
