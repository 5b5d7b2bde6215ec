//! A database of each schema version still serves.
//!
//! The dumps in `v1/` and `v2/` were written by [`fill`]. Never change a released one.

use serde_json::json;
use sqlx::AssertSqlSafe;
use testkit::sample;

use crate::fixture::{Client, Database, Engine, FIREFOX, Run, Service, program};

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

/// Returns the database, the day of its visits and its key.
async fn load(name: &str, engine: Engine) -> (Database, String, String) {
    let database = Database::start(engine);
    let path = format!("tests/service/{name}.sql");
    let dump = sample::saved(&path, async || fill(&database).await).await;
    let (day, key) = dump.lines().next().unwrap()[3..].split_once(' ').unwrap();
    if name.ends_with("sqlite") {
        std::fs::write(database.directory.path().join("links.db"), "").unwrap();
    }
    let load = sqlx::raw_sql(AssertSqlSafe(&*dump));
    load.execute(&mut database.connect().await).await.unwrap();
    (database, day.into(), key.into())
}

async fn check(name: &str, engine: Engine) {
    let (database, day, key) = load(name, engine).await;
    // These race each other to upgrade it.
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| database.run(&["key", "list"]).ok());
        }
    });
    let service = Service::start(&database, &[]);
    let saved_key = Client::new(service.port, &key);
    let home = saved_key.get("/links/1").await;
    assert_eq!(
        (&home["title"], &home["group"]),
        (&json!("Café"), &json!("Shop"))
    );
    assert_eq!(saved_key.get("/links?q=CAFE").await["links"][0]["id"], 1);
    let stats = saved_key
        .get(&format!("/links/1/stats?from={day}&to={day}"))
        .await;
    assert_eq!(
        saved_key
            .get(&format!("/groups/1/stats?from={day}&to={day}"))
            .await,
        stats
    );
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
    check("v1/sqlite", Engine::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs postgresql"]
async fn version_1_opens_on_postgres() {
    check("v1/postgres", Engine::Postgres).await;
}

#[tokio::test]
#[ignore = "needs mariadb-server"]
async fn version_1_opens_on_mysql() {
    check("v1/mysql", Engine::MySql).await;
}

#[tokio::test]
async fn version_2_opens_on_sqlite() {
    check("v2/sqlite", Engine::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs postgresql"]
async fn version_2_opens_on_postgres() {
    check("v2/postgres", Engine::Postgres).await;
}

#[tokio::test]
#[ignore = "needs mariadb-server"]
async fn version_2_opens_on_mysql() {
    check("v2/mysql", Engine::MySql).await;
}

#[tokio::test]
async fn the_upgrade_gives_each_group_the_figures_of_its_links_and_can_be_repeated() {
    let (database, ..) = load("v1/sqlite", Engine::Sqlite).await;
    // The link has changed groups since its visits, and an earlier upgrade was interrupted.
    let history = "INSERT INTO link_groups VALUES (2, 'Now'); \
        UPDATE links SET group_id = 2, imported_visits = 40 WHERE id = 1; \
        ALTER TABLE link_state ADD COLUMN base_path VARCHAR(100) NOT NULL DEFAULT ''";
    database.execute(history).await;
    let service = Service::start(&database, &[]);
    assert_eq!(service.get("/groups/1").await["visits"], 0);
    assert_eq!(service.get("/groups/2").await["visits"], 42);
}

#[tokio::test]
async fn the_upgrade_waits_until_the_earlier_release_has_stopped() {
    let (database, ..) = load("v1/sqlite", Engine::Sqlite).await;
    // This is the lock that each of its processes holds while it serves.
    let locks = seawall::Locks::builder().namespace("links");
    let locks = locks.connect(&database.url).await.unwrap();
    let serving = locks.rwlock("serve").read().await.unwrap();
    let mut command = program(&database.url);
    let run = tokio::task::spawn_blocking(move || Run::of(command.args(["key", "list"])));
    run.await
        .unwrap()
        .fails_with("0.1.0 is serving this database");
    assert_eq!(
        database.count("link_state WHERE schema_version = 1").await,
        1
    );
    serving.unlock().await.unwrap();
    database.run(&["key", "list"]).ok();
}
