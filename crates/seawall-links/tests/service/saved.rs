//! A database that an earlier release has written still serves.
//!
//! The dumps in `v1/` were written by [`fill`]. Never change a released one.

use serde_json::json;
use sqlx::AssertSqlSafe;
use testkit::sample;

use crate::rig::{Client, Database, Engine, FIREFOX, Service};

/// The dump's first line has the day of the visits, and a key.
async fn fill(database: &Database) -> String {
    let mut service = Service::start(database, &[]);
    let home =
        json!({"slug": "home", "target": "https://to.example/", "title": "Café", "group": "Shop"});
    let home = service.create(home).await;
    for link in [
        json!({"slug": "home", "domain": "other.example", "target": "https://to.example/other"}),
        json!({"slug": "over", "expires_at": "2020-01-01T00:00:00Z", "target": "https://to.example/over"}),
    ] {
        service.create(link).await;
    }
    let off = service.shorten("off", "https://to.example/off").await;
    service.patch(&off, json!({"enabled": false})).await;
    service.visit("home").await.unwrap();
    service
        .open("/home", &[FIREFOX, "Referer: https://news.example/"])
        .await;
    let stats = service.stats_at(&home, 2).await;
    let day = stats["days"][29]["date"].as_str().unwrap();
    assert!(service.process.terminate().success());
    database
        .execute("UPDATE link_keys SET name = 'saved'")
        .await;
    format!(
        "-- {day} {}\n{}",
        service.key,
        sample::dump_sql(&database.url)
    )
}

async fn check(name: &str, engine: Engine) {
    let database = Database::start(engine);
    let path = format!("tests/service/v1/{name}.sql");
    let dump = sample::saved(&path, async || fill(&database).await).await;
    let (day, key) = dump.lines().next().unwrap()[3..].split_once(' ').unwrap();
    if name == "sqlite" {
        std::fs::write(database.directory.path().join("links.db"), "").unwrap();
    }
    let load = sqlx::raw_sql(AssertSqlSafe(&*dump));
    load.execute(&mut database.connect().await).await.unwrap();

    let service = Service::start(&database, &[]);
    let saved_key = Client::new(service.port, key);
    let home = saved_key.get("/links/1").await;
    assert_eq!(
        (&home["title"], &home["group"]),
        (&json!("Café"), &json!("Shop"))
    );
    let stats = saved_key
        .get(&format!("/links/1/stats?from={day}&to={day}"))
        .await;
    let counts = ["visits", "visitors", "total_visits"].map(|count| stats[count].as_u64());
    assert_eq!(counts, [2, 1, 2].map(Some));
    let from_news = json!({"name": "news.example", "visits": 1});
    assert!(stats["referrers"].as_array().unwrap().contains(&from_news));

    assert_eq!(service.visit("home").await.unwrap(), "https://to.example/");
    let other = service.open("/home", &["Host: other.example"]).await;
    assert_eq!(other.header("location"), Some("https://to.example/other"));
    assert!(service.visit("off").await.is_err() && service.visit("over").await.is_err());
    assert_eq!(
        saved_key.shorten("new", "https://to.example/new").await,
        "/links/5"
    );
}

#[tokio::test]
async fn version_1_opens_on_sqlite() {
    check("sqlite", Engine::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs postgresql"]
async fn version_1_opens_on_postgres() {
    check("postgres", Engine::Postgres).await;
}

#[tokio::test]
#[ignore = "needs mariadb-server"]
async fn version_1_opens_on_mysql() {
    check("mysql", Engine::MySql).await;
}
