//! Redis and the database go away, and come back.

use serde_json::json;
use testkit::eventually;

use crate::fixture::{Database, Engine, Fleet, Service};

pub async fn all(fleet: &mut Fleet) {
    a_wiped_redis_loses_no_link(fleet).await;
    without_redis_redirects_go_on_and_writes_are_pending(fleet).await;
    without_the_database_held_links_go_on(fleet).await;
}

async fn a_wiped_redis_loses_no_link(Fleet { a, b, redis, .. }: &mut Fleet) {
    let old = a
        .post(json!({"target": "https://to.example/old"}))
        .await
        .expect(201);
    let slug = old["slug"].as_str().unwrap();
    redis.run(&["FLUSHALL"]);
    assert!(a.process.terminate().success());
    a.process.restart();
    for service in [&*a, b] {
        service.wait_for_gate().await;
        assert_eq!(service.visit(slug).await.unwrap(), "https://to.example/old");
    }
    let new = a
        .post(json!({"target": "https://to.example/new"}))
        .await
        .expect(201);
    assert_ne!(new["slug"], old["slug"]);
    let same = json!({"slug": slug, "target": "https://to.example/new"});
    a.post(same).await.refuses(409, "taken");
}

async fn without_redis_redirects_go_on_and_writes_are_pending(fleet: &mut Fleet) {
    let Fleet {
        a,
        b,
        redis,
        database,
        ..
    } = fleet;
    let link = a.shorten("moved", "https://to.example/old").await;
    let doomed = a.shorten("doomed", "https://to.example/").await;
    assert!(b.visit("moved").await.is_ok());
    redis.run(&["SAVE"]);
    redis.stop();
    assert!(b.visit("moved").await.is_ok());

    let changed = a
        .patch(&link, json!({"target": "https://to.example/new"}))
        .await;
    assert_eq!(changed["pending"], true);
    assert_eq!(
        a.call("DELETE", &doomed, "").await.expect(202)["pending"],
        true
    );
    let new = Ok("https://to.example/new".to_owned());
    assert_eq!(a.visit("moved").await, new);
    eventually("b has looked again", async || b.visit("moved").await == new).await;

    // The writer dies with its queue, and starts in the outage. Redis comes back with the old link.
    a.process.restart();
    assert_eq!(a.visit("moved").await, new);
    redis.restart_from_snapshot();
    eventually("the outbox is relayed", async || {
        database.count("seawall_outbox_v1").await == 0
    })
    .await;
    for service in [&*a, b] {
        service.wait_for_gate().await;
        assert_eq!(
            (&service.visit("moved").await, service.visit("doomed").await),
            (&new, Err(404))
        );
    }
}

async fn without_the_database_held_links_go_on(Fleet { a, b, database, .. }: &mut Fleet) {
    let link = a.shorten("held", "https://to.example/").await;
    database
        .import("slug,target\ncold,https://to.example/\n", &[])
        .ok();
    eventually("the outbox is relayed", async || {
        database.count("seawall_outbox_v1").await == 0
    })
    .await;
    assert!(b.visit("held").await.is_ok());

    database.fail().await;
    let write = a.post(json!({"target": "https://to.example/"}));
    let (cold, write) = tokio::join!(b.visit("cold"), write);
    assert_eq!(cold, Err(503));
    write.refuses(503, "database");
    assert!(a.visit("held").await.is_ok() && b.visit("held").await.is_ok());
    assert_eq!(b.open("/healthz", &[]).await.status, 200);

    database.recover().await;
    eventually("b loads again", async || b.visit("cold").await.is_ok()).await;
    assert_eq!(b.open("/readyz", &[]).await.status, 200);
    a.stats_at(&link, 3).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_holds_nothing_from_before_a_time_without_it() {
    let (database, redis) = (Database::start(Engine::Sqlite), testkit::Redis::start());
    let mut shared = Service::start(&database, &["--redis", &redis.url()]);
    let link = shared.shorten("kept", "https://to.example/old").await;
    assert!(shared.process.terminate().success());

    let mut solo = Service::start(&database, &[]);
    solo.patch(&link, json!({"target": "https://to.example/new"}))
        .await;
    assert!(solo.process.terminate().success());
    shared.process.restart();
    assert_eq!(
        shared.visit("kept").await.unwrap(),
        "https://to.example/new"
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_wrong_password_stops_the_start_and_is_not_shown() {
    let redis = testkit::Redis::start_with(&["--requirepass", "right"]);
    let url = format!("--redis=redis://:hunter2@127.0.0.1:{}", redis.port());
    let run = Database::start(Engine::Sqlite).run(&["serve", "--listen=127.0.0.1:0", &url]);
    run.fails_with("refused the user name or password");
    assert!(!run.err.contains("hunter2"));
}
