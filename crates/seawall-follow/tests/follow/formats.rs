//! What this release stores must stay readable: triggers that are installed, and reports in Redis.

use serde_json::Value;
use testkit::Postgres;
use testkit::sample::{dump_redis, load_redis, saved};

use crate::fixture::{Fixture, by_id};

async fn saved_triggers_are_followed(fixture: &Fixture, path: &str) {
    let builder = fixture.builder([by_id()]).await;
    fixture
        .run(&saved(path, async || builder.trigger_sql().await.unwrap()).await)
        .await;
    let follower = builder.start().await.unwrap();
    follower.caught_up().await.unwrap();
    fixture.warm().await;
    fixture
        .write("UPDATE products SET price = 11 WHERE id = 1")
        .await;
    assert_eq!(fixture.price(1).await, Some(11));
    assert!(!fixture.was_cleared().await);
    follower.shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgresql"]
async fn triggers_on_postgres() {
    let postgres = Postgres::start();
    let fixture = Fixture::with_triggers(&postgres.url()).await;
    saved_triggers_are_followed(&fixture, "tests/follow/v1/postgres.sql").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn triggers_on_sqlite_and_a_checkpoint_to_resume_from() {
    let (fixture, _directory) = Fixture::sqlite().await;
    saved_triggers_are_followed(&fixture, "tests/follow/v1/sqlite.sql").await;
    let own = fixture.wall.followers().await.unwrap().remove(0);
    fixture.wall.forget_follower(&own.id).await.unwrap();

    let dump = saved("tests/follow/v1/follower.redis", async || {
        let (redis, mut report) = (testkit::Redis::start(), own.clone());
        report.database = "shop.db".into();
        let wall = crate::fixture::connect(&redis.url()).await;
        wall.report_follower(report).await.unwrap();
        dump_redis(&redis)
    });
    load_redis(&fixture.redis, &dump.await);
    let mut report = fixture.wall.followers().await.unwrap().remove(0);
    assert!(report.is_leader && report.database == "shop.db" && report.invalidations == 1);

    // The sample was made on another file.
    let history: &Value = &own.state["history"];
    report.state["checkpoint"]["history"] = history.clone();
    fixture.wall.report_follower(report).await.unwrap();
    fixture
        .run("UPDATE products SET price = 12 WHERE id = 1")
        .await;
    let _next = fixture.follow([by_id()]).await;
    assert_eq!(fixture.price(1).await, Some(12));
    assert!(!fixture.was_cleared().await);
}
