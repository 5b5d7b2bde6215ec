//! Every visit is counted once, and none waits for that.

use serde_json::{Value, json};
use sqlx::Connection;
use testkit::eventually;

use crate::fixture::{Database, Engine, FIREFOX, Fleet, Service};

const IPHONE: &str =
    "User-Agent: Mozilla/5.0 (iPhone; CPU iPhone OS 17_5) Mobile/15E148 Safari/604.1";

/// A visitor counts once a day, so would count twice in a test that ran over midnight.
async fn keep_clear_of_midnight() {
    let left = 86_400 - jiff::Timestamp::now().as_second() as u64 % 86_400;
    if left < 60 {
        tokio::time::sleep(std::time::Duration::from_secs(left + 1)).await;
    }
}

pub async fn all(fleet: &mut Fleet) {
    keep_clear_of_midnight().await;
    visits_go_on_while_the_writer_is_stalled(fleet).await;
    only_the_visited_domain_counts(fleet).await;
    a_visitor_counts_once_in_the_fleet(fleet).await;
    a_group_has_the_figures_of_the_links_in_it(fleet).await;
    the_largest_referrer_is_named_however_late_it_comes(fleet).await;
    a_group_regains_a_referrer_when_larger_ones_leave(fleet).await;
    deleted_figures_and_old_salts_are_erased(fleet).await;
}

async fn visits_go_on_while_the_writer_is_stalled(Fleet { a, b, database, .. }: &Fleet) {
    let link = a.shorten("hot", "https://to.example/").await;
    let stall = database
        .execute("BEGIN; UPDATE visit_state SET turn = turn + 1")
        .await;
    let redirected = tokio::join!(a.visit_often("hot", 5000), b.visit_often("hot", 5000));
    assert_eq!(redirected, (5000, 5000));
    assert_eq!(database.count("visit_days").await, 0);
    stall.close().await.unwrap();
    assert_eq!(b.stats_at(&link, 10_000).await["visitors"], 1);
}

async fn only_the_visited_domain_counts(Fleet { a, b, .. }: &Fleet) {
    let link = |domain, target| json!({"domain": domain, "slug": "twin", "target": target});
    let quiet = a.create(link("one.example", "https://to.example/1")).await;
    let visited = a.create(link("two.example", "https://to.example/2")).await;
    let reply = b.open("/twin", &["Host: TWO.example:8080", FIREFOX]).await;
    assert_eq!(reply.header("location"), Some("https://to.example/2"));
    assert_eq!(b.visit("twin").await, Err(404));
    a.stats_at(&visited, 1).await;
    a.stats_at(&quiet, 0).await;
}

async fn a_visitor_counts_once_in_the_fleet(Fleet { a, b, .. }: &Fleet) {
    let link = |slug| json!({"slug": slug, "group": "Pair", "target": "https://to.example/"});
    let first = a.create(link("first")).await;
    a.create(link("second")).await;
    assert_eq!(a.request("HEAD /first", &[FIREFOX], "").await.status, 302);
    a.open("/first", &["User-Agent: Slackbot-LinkExpanding 1.0"])
        .await;
    a.open("/first", &[FIREFOX, "Sec-Purpose: prefetch;prerender"])
        .await;
    a.open("/first", &[&format!("{FIREFOX} StatusCake")]).await;
    let reader = [
        FIREFOX,
        "X-Forwarded-For: 192.0.2.1",
        "Referer: https://News.example/a?secret",
    ];
    assert_eq!(a.open("/first", &reader).await.header("set-cookie"), None);
    b.open("/first", &reader).await;
    b.open("/second", &reader).await;
    b.open("/first", &[IPHONE, "X-Forwarded-For: 192.0.2.2"])
        .await;

    let stats = b.stats_at(&first, 3).await;
    assert_eq!((&stats["visitors"], &stats["bots"]), (&json!(2), &json!(3)));
    assert_eq!(stats["days"].as_array().unwrap().len(), 30);
    for (breakdown, twice, once) in [
        ("referrers", "news.example", "(direct)"),
        ("browsers", "Firefox", "Safari"),
        ("systems", "Linux", "iOS"),
        ("devices", "desktop", "phone"),
    ] {
        assert_eq!(
            stats[breakdown],
            json!([{"name": twice, "visits": 2}, {"name": once, "visits": 1}])
        );
    }
    assert_eq!(b.stats_at("/groups/1", 4).await["visitors"], 2 + 1);
}

async fn a_group_has_the_figures_of_the_links_in_it(Fleet { a, b, database, .. }: &Fleet) {
    database
        .import(
            "slug,target,group,visits\nold,https://to.example/,Now,100\n",
            &[],
        )
        .ok();
    let group = "/groups/2";
    let is = async |links: u64, counted: u64, imported: u64| {
        let (summary, stats) = (b.get(group).await, b.stats_at(group, counted).await);
        assert_eq!(summary["links"], links);
        assert_eq!(summary["visits"], counted + imported);
        assert_eq!(stats["total_visits"], counted + imported);
        stats
    };
    let mut links = Vec::new();
    for (slug, visits) in [("five", 5), ("three", 3)] {
        let link = a.shorten(slug, "https://to.example/").await;
        a.visit_often(slug, visits).await;
        a.stats_at(&link, visits as u64).await;
        a.patch(&link, json!({"group": "Now"})).await;
        links.push(link);
    }
    assert_eq!(
        is(3, 8, 100).await["browsers"],
        json!([{"name": "Firefox", "visits": 8}])
    );

    let old = a.get("/links?q=/old").await["links"][0]["id"].take();
    a.patch(&format!("/links/{old}"), json!({"group": null}))
        .await;
    a.patch(&links[0], json!({"group": "Later"})).await;
    is(1, 3, 0).await;
    a.call("DELETE", &links[1], "").await.expect(204);
    let empty = is(0, 0, 0).await;
    assert_eq!(
        (&empty["visitors"], &empty["referrers"]),
        (&json!(0), &json!([]))
    );
    b.stats_at("/groups/3", 5).await;
}

async fn the_largest_referrer_is_named_however_late_it_comes(Fleet { a, .. }: &Fleet) {
    let link = json!({"slug": "cited", "group": "Cited", "target": "https://to.example/"});
    let link = a.create(link).await;
    let referrer = |host| format!("Referer: https://{host}.example/\r\n");
    a.visit_with("cited", (0..1200).map(|host| referrer(host.to_string())))
        .await;
    a.stats_at(&link, 1200).await;
    a.visit_with("cited", vec![referrer("large".into()); 300])
        .await;
    a.visit("cited").await.unwrap();

    for subject in [&link, "/groups/4"] {
        let stats = a.stats_at(subject, 1501).await;
        let referrers = stats["referrers"].as_array().unwrap();
        assert_eq!(
            referrers[0],
            json!({"name": "large.example", "visits": 300})
        );
        assert!(referrers.contains(&json!({"name": "(direct)", "visits": 1})));
        let visits = |count: &Value| count["visits"].as_u64().unwrap();
        assert_eq!(referrers.iter().map(visits).sum::<u64>(), 1501);
    }
    a.patch(&link, json!({"group": null})).await;
    assert_eq!(a.stats_at("/groups/4", 0).await["referrers"], json!([]));
}

async fn a_group_regains_a_referrer_when_larger_ones_leave(Fleet { a, .. }: &Fleet) {
    let link = |slug| json!({"slug": slug, "group": "Crowded", "target": "https://to.example/"});
    let (wide, narrow) = (a.create(link("wide")).await, a.create(link("narrow")).await);
    let referrer = |host| format!("Referer: https://{host}.example/\r\n");
    a.visit_with(
        "wide",
        (0..5000).map(|visit| referrer((visit / 5).to_string())),
    )
    .await;
    a.stats_at(&wide, 5000).await;
    a.visit_with("narrow", vec![referrer("news".into()); 4])
        .await;
    a.stats_at(&narrow, 4).await;

    a.patch(&wide, json!({"group": null})).await;
    assert_eq!(
        a.stats_at("/groups/5", 4).await["referrers"],
        json!([{"name": "news.example", "visits": 4}])
    );
}

async fn deleted_figures_and_old_salts_are_erased(Fleet { a, database, .. }: &mut Fleet) {
    a.call("DELETE", "/links/1", "").await.expect(204);
    assert!(database.count("visit_days WHERE subject = 1").await > 0);
    database
        .execute("UPDATE visit_purges SET day = day - 2; INSERT INTO visit_salts VALUES (1, 7)")
        .await;
    assert!(a.process.terminate().success());
    a.process.restart();
    eventually("the purge has run", async || {
        database.count("visit_purges").await == 0
    })
    .await;
    assert_eq!(database.count("visit_days WHERE subject = 1").await, 0);
    assert_eq!(
        database
            .count("visit_salts WHERE day = 1 AND salt IS NULL")
            .await,
        1
    );
    a.stats_at("/groups/1", 4).await;
}

#[tokio::test]
async fn shutdown_writes_the_last_visits_and_a_stranger_cannot_forward() {
    keep_clear_of_midnight().await;
    let database = Database::start(Engine::Sqlite);
    let mut service = Service::start(&database, &[]);
    let link = service.shorten("last", "https://to.example/").await;
    for forwarded in ["X-Forwarded-For: 192.0.2.1", "X-Forwarded-For: 192.0.2.2"] {
        service.open("/last", &[FIREFOX, forwarded]).await;
    }
    assert!(service.process.terminate().success());
    service.process.restart();
    assert_eq!(service.stats_at(&link, 2).await["visitors"], 1);
}

#[tokio::test]
#[ignore = "needs postgresql"]
async fn a_commit_whose_answer_is_lost_counts_once() {
    let mut database = Database::start(Engine::Postgres);
    let postgres = database.postgres.take().unwrap();
    let proxy = postgres.proxy();
    database.url = postgres.url_via(&proxy);
    let mut service = Service::start(&database, &[]);
    let link = service.shorten("once", "https://to.example/").await;
    // The commit waits, in a trigger, for a lock that this test holds.
    let holder = database.execute(
        "CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql \
             AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END'; \
         CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON visit_days INITIALLY DEFERRED \
             FOR EACH ROW EXECUTE FUNCTION linger(); \
         DO 'BEGIN PERFORM pg_advisory_lock(1); END'",
    );
    let _holder = holder.await;
    assert!(service.visit("once").await.is_ok());
    let waiting = "pg_stat_activity WHERE wait_event = 'advisory' AND query = 'COMMIT'";
    eventually("the commit has arrived", async || {
        database.count(waiting).await == 1
    })
    .await;
    proxy.cut();

    eventually("the writer has tried again", async || {
        service.metric("visits_written_total").await == 1
    })
    .await;
    assert!(service.process.log().contains("visits wait in memory"));
    service.stats_at(&link, 1).await;
    assert!(service.process.terminate().success());
}

/// Without the lock that a move takes:
/// 1. The writer of visits reads the link's group.
/// 2. The link moves to another group, with the visits that it had before.
/// 3. The writer adds the new visit to the first group.
#[tokio::test]
#[ignore = "needs postgresql"]
async fn a_visit_that_is_being_written_moves_with_its_link() {
    let database = Database::start(Engine::Postgres);
    let service = Service::start(&database, &[]);
    let link = json!({"slug": "moving", "group": "From", "target": "https://to.example/"});
    let link = service.create(link).await;
    // The writer stops at this row, after step 1.
    let stall = database
        .execute("BEGIN; INSERT INTO visit_totals VALUES (1, 0)")
        .await;
    assert!(service.visit("moving").await.is_ok());
    let waiting = "pg_stat_activity WHERE wait_event = 'transactionid' AND query LIKE '%visit_%'";
    eventually("the writer waits", async || {
        database.count(waiting).await == 1
    })
    .await;

    let release = async {
        eventually("the move waits too, or is done", async || {
            database.count(waiting).await == 2 || database.count("link_groups").await == 2
        })
        .await;
        stall.close().await.unwrap();
    };
    tokio::join!(service.patch(&link, json!({"group": "To"})), release);
    service.stats_at(&link, 1).await;
    service.stats_at("/groups/1", 0).await;
    service.stats_at("/groups/2", 1).await;
}
