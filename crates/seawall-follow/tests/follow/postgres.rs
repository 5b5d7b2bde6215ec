//! What only PostgreSQL's log can get wrong.

use std::time::Duration;

use seawall_follow::{Follower, Rule};
use testkit::{Certificates, Postgres, eventually};

use crate::fixture::{Fixture, by_id, connect, get, logical_postgres, play_follower};

const SLOTS: &str = "SELECT count(*) FROM pg_replication_slots";

/// Waits until a follower has confirmed all that the log has now.
pub async fn log_is_read(postgres: &Postgres) {
    let end = postgres.query("SELECT pg_current_wal_flush_lsn()");
    let sql = format!("{SLOTS} WHERE confirmed_flush_lsn >= '{end}'");
    eventually("the slot has advanced", async || {
        postgres.query(&sql) == "1"
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgresql"]
async fn a_commit_that_waits_for_a_standby_is_invalidated_once_it_is_visible() {
    let postgres = logical_postgres();
    let fixture = Fixture::new(&postgres.url()).await;
    let _follower = fixture.follow([by_id()]).await;
    fixture.warm().await;
    postgres.query("ALTER SYSTEM SET synchronous_standby_names = absent");
    postgres.query("SELECT pg_reload_conf()");
    let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    let is_waiting = async || fixture.number(&format!("SELECT count(*) {waiting}")).await == 1;
    // The setting takes hold a moment later, and until then a commit doesn't wait.
    while tokio::select! {
        () = fixture.run("UPDATE products SET price = price WHERE id = 3") => true,
        () = eventually("a commit waits", is_waiting) => false,
    } {}
    let release = format!("SELECT pg_cancel_backend(pid) {waiting}");
    postgres.query(&release);
    eventually("no commit waits", async || !is_waiting().await).await;

    let reading = async {
        eventually("the commit waits", is_waiting).await;
        // A later commit is not held up. Once it is invalidated, the first has been read too.
        let later = "BEGIN; SET LOCAL synchronous_commit = local; UPDATE products SET price = 21 WHERE id = 2; COMMIT";
        fixture.run(later).await;
        eventually("the later commit is invalidated", async || {
            fixture.price(2).await == Some(21)
        })
        .await;
        fixture.prices.invalidate(&1).await.unwrap();
        assert_eq!(fixture.price(1).await, Some(10));
        postgres.query(&release);
    };
    tokio::join!(
        fixture.run("UPDATE products SET price = 11 WHERE id = 1"),
        reading
    );
    fixture.caught_up().await;
    assert_eq!(fixture.price(1).await, Some(11));
    assert!(!fixture.was_cleared().await);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgresql"]
async fn the_server_keeps_no_log_for_a_follower_that_is_idle_stalled_or_gone() {
    play_follower().await;
    let postgres = logical_postgres();
    let fixture = Fixture::new(&postgres.url()).await;
    let url = format!("{}?options=-c%20wal_sender_timeout%3D4s", fixture.url);
    let mut follower = fixture.spawn_follower(&fixture.redis.url(), &url).await;

    fixture
        .run("CREATE TABLE other AS SELECT generate_series(1, 10000)")
        .await;
    postgres.query("CREATE DATABASE another");
    log_is_read(&postgres).await;

    fixture.warm().await;
    follower.freeze();
    eventually("the stalled follower's slot is gone", async || {
        postgres.query(SLOTS) == "0"
    })
    .await;
    fixture
        .run("UPDATE products SET price = 11 WHERE id = 1")
        .await;
    follower.thaw();
    fixture.caught_up().await;
    assert_eq!(fixture.price(1).await, Some(11));

    follower.kill();
    eventually("the dead follower's slot is gone", async || {
        postgres.query(SLOTS) == "0"
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgresql"]
async fn a_lost_slot_is_made_again_before_the_cache_is_cleared() {
    let postgres = logical_postgres();
    let fixture = Fixture::new(&postgres.url()).await;
    let follower = fixture.follow([by_id()]).await;
    fixture.warm().await;

    // An open write transaction keeps the next slot from being made.
    let mut open = fixture.db.begin().await.unwrap();
    sqlx::query("UPDATE products SET price = 21 WHERE id = 2")
        .execute(&mut *open)
        .await
        .unwrap();
    postgres.query("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots");
    let blocked = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'walsender' AND wait_event_type = 'Lock'";
    eventually("the slot waits", async || {
        fixture.number(blocked).await == 1
    })
    .await;

    // Another follower starts at once all the same, and reads go on.
    let second = fixture.builder([by_id()]).await.start().await.unwrap();
    fixture
        .run("UPDATE products SET price = 11 WHERE id = 1")
        .await;
    assert_eq!(fixture.price(2).await, Some(20));
    assert!(
        second
            .progress()
            .caught_up_within(Duration::from_millis(300))
            .await
            .is_err()
    );

    open.commit().await.unwrap();
    follower.caught_up().await.unwrap();
    assert_eq!(
        (fixture.price(1).await, fixture.price(2).await),
        (Some(11), Some(21))
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgresql"]
async fn values_from_commits_that_a_promoted_standby_lacks_are_forgotten() {
    let mut primary = logical_postgres();
    let proxy = primary.proxy();
    let fixture = Fixture::new(&primary.url_via(&proxy)).await;
    let follower = fixture.follow([by_id()]).await;
    let mut standby = primary.start_replica();
    standby.query("ALTER SYSTEM RESET primary_conninfo");
    standby.restart();
    // The old primary's log gets far ahead of any position that the new one will reach.
    fixture.write("CREATE TABLE other AS SELECT generate_series(1, 500000); UPDATE products SET price = 11 WHERE id = 1").await;
    assert_eq!(fixture.price(1).await, Some(11));

    primary.stop();
    standby.promote();
    proxy.redirect(&format!("127.0.0.1:{}", standby.port()));
    follower.caught_up().await.unwrap();
    assert_eq!(fixture.price(1).await, Some(10));
    fixture
        .write("UPDATE products SET price = 12 WHERE id = 1")
        .await;
    assert_eq!(fixture.price(1).await, Some(12));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgresql"]
async fn a_refusal_names_the_statement_that_mends_it() {
    let mut postgres = Postgres::start();
    let fixture = Fixture::new(&postgres.url()).await;
    let refusal = fixture.refusal(by_id()).await;
    assert!(
        refusal.contains("ALTER SYSTEM SET wal_level = logical;"),
        "{refusal}"
    );
    postgres.query("ALTER SYSTEM SET wal_level = logical");
    let only_passwords =
        "host all reader 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust\n";
    std::fs::write(postgres.query("SHOW hba_file"), only_passwords).unwrap();
    postgres.restart();

    fixture
        .run("CREATE ROLE reader LOGIN PASSWORD 's3cret/@'")
        .await;
    let url = fixture.url.replace("postgres@", "reader:s3cret%2F%40@");
    let builder = Follower::builder(&fixture.wall, &url).rule(by_id());
    let refusal = builder.clone().start().await.unwrap_err().to_string();
    assert!(
        refusal.contains("ALTER ROLE reader REPLICATION;"),
        "{refusal}"
    );
    fixture.run("ALTER ROLE reader REPLICATION").await;
    fixture
        .mend(&builder.clone().start().await.unwrap_err().to_string())
        .await;
    let follower = builder.clone().start().await.unwrap();
    follower.caught_up().await.unwrap();
    assert!(
        !format!(
            "{builder:?} {follower:?} {:?}",
            fixture.wall.followers().await
        )
        .contains("s3cret")
    );

    // A table leaves the publication, and this user cannot put it back.
    fixture.warm().await;
    fixture
        .run("ALTER PUBLICATION seawall DROP TABLE products")
        .await;
    let mut refusal = String::new();
    eventually("the follower says what is wrong", async || {
        refusal = fixture.wall.followers().await.unwrap()[0]
            .problem
            .clone()
            .unwrap_or_default();
        !refusal.is_empty()
    })
    .await;
    fixture
        .run("UPDATE products SET price = 11 WHERE id = 1")
        .await;
    assert!(
        follower
            .progress()
            .caught_up_within(Duration::from_millis(300))
            .await
            .is_err()
    );
    // This write will never be in the log, though it commits after the table is back.
    let mut open = fixture.db.begin().await.unwrap();
    sqlx::query("UPDATE products SET price = 21 WHERE id = 2")
        .execute(&mut *open)
        .await
        .unwrap();
    let clears = async || fixture.wall.followers().await.unwrap()[0].clears;
    eventually("leaving has cleared the cache", async || {
        clears().await >= 2
    })
    .await;
    let before = clears().await;
    fixture.mend(&refusal).await;
    eventually("coming back clears it", async || clears().await > before).await;
    assert_eq!(fixture.price(2).await, Some(20));
    open.commit().await.unwrap();
    follower.caught_up().await.unwrap();
    assert_eq!(
        (fixture.price(1).await, fixture.price(2).await),
        (Some(11), Some(21))
    );

    // The log has the old value of no column but the primary key.
    let by_note = Rule::key("notes", "products", ["note"]);
    let refusal = fixture.refusal(by_note.clone()).await;
    assert!(
        refusal.ends_with("ALTER TABLE public.products REPLICA IDENTITY FULL;"),
        "{refusal}"
    );
    fixture.mend(&refusal).await;
    fixture
        .run("UPDATE products SET note = 'old' WHERE id = 1")
        .await;
    let _by_note = fixture.follow([by_note]).await;
    let notes = fixture.cache("notes", |note: &String| {
        format!("SELECT id FROM products WHERE note = '{note}'")
    });
    assert_eq!(get(&notes, "old".into()).await, Some(1));
    fixture
        .write("UPDATE products SET note = 'new' WHERE id = 1")
        .await;
    assert_eq!(get(&notes, "old".into()).await, None);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgresql"]
async fn a_table_without_a_primary_key_is_never_left_published() {
    let postgres = logical_postgres();
    let fixture = Fixture::new(&postgres.url()).await;
    fixture.run("CREATE TABLE heap AS SELECT 1 AS id").await;
    let refusal = fixture.refusal(Rule::clear("prices", "heap")).await;
    assert!(refusal.contains("has no primary key"), "{refusal}");
    fixture.run("UPDATE heap SET id = 2").await;

    let _follower = fixture.follow([by_id()]).await;
    fixture
        .run("ALTER TABLE products DROP CONSTRAINT products_pkey")
        .await;
    let published = "SELECT count(*) FROM pg_publication_tables";
    eventually("the table is taken out", async || {
        fixture.number(published).await == 0
    })
    .await;
    fixture.warm().await;
    fixture
        .run("UPDATE products SET price = 11 WHERE id = 1")
        .await;
    fixture
        .write("ALTER TABLE products ADD PRIMARY KEY (id)")
        .await;
    assert_eq!(fixture.price(1).await, Some(11));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgresql"]
async fn a_toasted_key_that_an_update_leaves_alone_is_invalidated() {
    let postgres = logical_postgres();
    let fixture = Fixture::new(&postgres.url()).await;
    let sql = "CREATE TABLE pages (path text PRIMARY KEY, n bigint);
               ALTER TABLE pages ALTER path SET STORAGE EXTERNAL;
               INSERT INTO pages VALUES (repeat('x', 2500), 1)";
    fixture.run(sql).await;
    let toasted = "SELECT pg_relation_size(reltoastrelid) FROM pg_class WHERE relname = 'pages'";
    assert!(fixture.number(toasted).await > 0);
    let pages = fixture.cache("pages", |path: &String| {
        format!("SELECT n FROM pages WHERE path = '{path}'")
    });
    let _follower = fixture
        .follow([Rule::key("pages", "pages", ["path"])])
        .await;

    assert_eq!(get(&pages, "x".repeat(2500)).await, Some(1));
    fixture.write("UPDATE pages SET n = 2").await;
    assert_eq!(get(&pages, "x".repeat(2500)).await, Some(2));
    assert_eq!(fixture.wall.followers().await.unwrap()[0].invalidations, 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgresql"]
async fn partitions_are_followed_as_they_come_and_go() {
    let postgres = logical_postgres();
    let fixture = Fixture::new(&postgres.url()).await;
    let sql = "DROP TABLE products;
               CREATE TABLE products (id bigint PRIMARY KEY, price bigint) PARTITION BY LIST (id);
               CREATE TABLE one PARTITION OF products FOR VALUES IN (1);
               CREATE TABLE two PARTITION OF products FOR VALUES IN (2);
               INSERT INTO products VALUES (1, 10), (2, 20)";
    fixture.run(sql).await;
    let _follower = fixture.follow([by_id()]).await;
    for (sql, id, price) in [
        ("UPDATE one SET price = 11", 1, Some(11)),
        ("TRUNCATE one", 1, None),
        ("ALTER TABLE products DETACH PARTITION two", 2, None),
        ("CREATE TABLE three AS SELECT 30::bigint AS price, 3::bigint AS id; ALTER TABLE three ALTER id SET NOT NULL;
          ALTER TABLE products ATTACH PARTITION three FOR VALUES IN (3)", 3, Some(30)),
        ("UPDATE products SET price = 31", 3, Some(31)),
    ] {
        assert_ne!(fixture.price(id).await, price);
        fixture.write(sql).await;
        assert_eq!(fixture.price(id).await, price, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgresql"]
async fn a_follower_that_lags_finds_the_key_in_rows_from_before_and_after_a_column_was_dropped() {
    let postgres = logical_postgres();
    let fixture = Fixture::new(&postgres.url()).await;
    let proxy = postgres.proxy();
    let _follower = Follower::builder(&fixture.wall, &postgres.url_via(&proxy))
        .rule(by_id())
        .start()
        .await
        .unwrap();
    fixture.caught_up().await;
    fixture.warm().await;

    proxy.hold_replies();
    fixture
        .run("UPDATE products SET price = 11 WHERE id = 1")
        .await;
    fixture.run("ALTER TABLE products DROP COLUMN note").await;
    fixture
        .run("UPDATE products SET price = 21 WHERE id = 2")
        .await;
    proxy.release_replies();
    fixture.caught_up().await;
    assert_eq!(
        (fixture.price(1).await, fixture.price(2).await),
        (Some(11), Some(21))
    );

    fixture.warm().await;
    fixture
        .write("UPDATE products SET price = 31 WHERE id = 3")
        .await;
    assert_eq!(fixture.price(3).await, Some(31));
    assert!(!fixture.was_cleared().await);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgresql"]
async fn a_huge_transaction_clears_and_a_large_one_does_not() {
    let postgres = logical_postgres();
    let fixture = Fixture::new(&postgres.url()).await;
    let _follower = fixture.follow([by_id()]).await;
    let insert =
        |ids: &str| format!("INSERT INTO products (id, price) SELECT generate_series({ids}), 1");
    fixture.warm().await;
    fixture.write(&insert("1001, 6000")).await;
    assert!(!fixture.was_cleared().await);

    assert_eq!(fixture.price(130_000).await, None);
    fixture.write(&insert("10001, 130000")).await;
    assert_eq!(fixture.price(130_000).await, Some(1));
    assert_eq!(
        fixture.wall.followers().await.unwrap()[0].invalidations,
        5000
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgresql and openssl"]
async fn the_log_is_read_over_tls() {
    let certificates = Certificates::generate();
    let mut postgres = Postgres::start_secure(&certificates);
    postgres.query("ALTER SYSTEM SET wal_level = logical");
    postgres.query("CREATE TABLE products (id bigint PRIMARY KEY)");
    postgres.restart();
    let root = certificates.path("ca");
    for mode in [
        "prefer",
        &format!("verify-full&sslrootcert={}", root.display()),
    ] {
        let (wall, url) = (
            connect("memory://").await,
            format!("{}?sslmode={mode}", postgres.url()),
        );
        let follower = Follower::builder(&wall, &url)
            .rule(by_id())
            .start()
            .await
            .unwrap();
        follower.caught_up().await.unwrap();
    }
}
