//! What the service is put behind, or beside, in production.

use std::process::Command;

use serde_json::json;
use testkit::{PgBouncer, Redis, eventually};

use crate::fixture::{Database, Engine, Run, Service};

const UNIT: &str = include_str!("../../../../deploy/seawall-links@.service");
const MANUAL: &str = include_str!("../../../../docs/links-deploy.md");

#[tokio::test]
#[ignore = "needs postgresql and pgbouncer"]
async fn it_works_through_pgbouncer_in_transaction_mode() {
    let mut database = Database::start(Engine::Postgres);
    let pooler = PgBouncer::start(database.postgres.as_ref().unwrap());
    database.url = pooler.url();
    database
        .import("slug,target,group\nold,https://to.example/,Pooled\n", &[])
        .ok();
    let service = Service::start(&database, &[]);
    let title = r"It's \'; -- ? $1";
    let link = json!({"slug": "new", "target": "https://to.example/", "title": title});
    let link = service.create(link).await;
    for slug in ["old", "new"] {
        assert!(service.visit(slug).await.is_ok());
    }
    service.stats_at(&link, 1).await;
    assert_eq!(
        service.patch(&link, json!({"group": "Pooled"})).await["title"],
        title
    );
    service.stats_at("/groups/1", 2).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_process_with_another_redis_is_refused() {
    let (database, ours, mut other) = (
        Database::start(Engine::Sqlite),
        Redis::start(),
        Redis::start(),
    );
    let first = Service::start(&database, &["--redis", &ours.url()]);
    let second = database.run(&["serve", "--listen=127.0.0.1:0", "--redis", &other.url()]);
    second.fails_with("with a different Redis");
    assert!(!second.err.contains("listening"));

    // While its Redis is away, nobody can tell. It stops when that is back.
    other.stop();
    let mut third = Service::start(&database, &["--redis", &other.url()]);
    other.restart();
    eventually("it finds out", async || {
        third.process.log().contains("with a different Redis")
    })
    .await;
    assert!(!third.process.terminate().success());
    assert_eq!(first.open("/healthz", &[]).await.status, 200);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_redis_that_is_used_again_holds_nothing_from_before() {
    let (database, usual, other) = (
        Database::start(Engine::Sqlite),
        Redis::start(),
        Redis::start(),
    );
    let mut before = Service::start(&database, &["--redis", &usual.url()]);
    let link = before.shorten("kept", "https://to.example/old").await;
    assert!(before.process.terminate().success());

    let mut between = Service::start(&database, &["--redis", &other.url()]);
    between
        .patch(&link, json!({"target": "https://to.example/new"}))
        .await;
    assert!(between.process.terminate().success());
    before.process.restart();
    assert_eq!(
        before.visit("kept").await.unwrap(),
        "https://to.example/new"
    );
}

#[test]
fn the_systemd_unit_takes_the_manuals_settings_and_refuses_export_lines() {
    let script = UNIT
        .lines()
        .find_map(|line| line.strip_prefix("ExecStartPre=+/bin/sh -c '"));
    let script = script.unwrap().strip_suffix('\'').unwrap();
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("env");
    let check = || {
        let script = script.replace("/etc/seawall-links.env", file.to_str().unwrap());
        Run::of(Command::new("sh").args(["-c", &script]))
    };
    check().ok();

    let (_, settings) = MANUAL.split_once("```ini\n").unwrap();
    let (settings, _) = settings.split_once("```").unwrap();
    assert!(settings.contains("\nSEAWALL_LINKS_DATABASE="));
    std::fs::write(&file, settings).unwrap();
    check().ok();
    std::fs::write(&file, settings.replace("SEAWALL", "export SEAWALL")).unwrap();
    check().fails_with("systemd ignores");
}

#[tokio::test]
async fn the_librarys_metrics_are_served_beside_its_own() {
    let database = Database::start(Engine::Sqlite);
    let service = Service::start(&database, &[]);
    service.shorten("a", "https://to.example/").await;
    eventually("the library has reported", async || {
        let page = service.open("/metrics", &[]).await.body;
        assert!(
            page.contains("# TYPE seawall_links_requests_total counter"),
            "{page}"
        );
        page.contains("\nseawall_loads_total{") && page.contains("\nseawall_query_seconds_bucket{")
    })
    .await;
}
