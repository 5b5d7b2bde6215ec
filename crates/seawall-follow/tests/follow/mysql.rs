//! What only the binlog can get wrong.

use seawall_follow::{Follower, Rule};
use testkit::{Certificates, MariaDb, eventually};

use crate::fixture::{self, Fixture, by_id, connect, get};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and mariadb-server"]
async fn on_mariadb() {
    let mut server = fixture::mariadb();
    let fixture = Fixture::new(&server.url()).await;
    run_all(&fixture, &mut server).await;

    fixture
        .run("SET GLOBAL log_bin_compress_min_len = 10")
        .await;
    let _follower = fixture.follow([by_id()]).await;
    fixture.warm().await;
    fixture
        .write("SET GLOBAL log_bin_compress = ON; UPDATE products SET price = 77 WHERE id = 1")
        .await;
    assert_eq!(fixture.price(1).await, Some(77));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and MySQL"]
async fn on_real_mysql() {
    let mut server = fixture::real_mysql();
    let fixture = Fixture::new(&server.url()).await;
    run_all(&fixture, &mut server).await;

    let _follower = fixture.follow([by_id()]).await;
    fixture.warm().await;
    server.query("SET binlog_transaction_compression = ON; UPDATE products SET price = 77, note = REPEAT('x', 20) WHERE id < 4");
    server
        .query("SET gtid_next = 'AUTOMATIC:nightly'; UPDATE products SET price = 78 WHERE id = 2");
    fixture.caught_up().await;
    assert_eq!(
        (fixture.price(1).await, fixture.price(2).await),
        (Some(77), Some(78))
    );
    assert!(!fixture.was_cleared().await);
}

async fn run_all(fixture: &Fixture, server: &mut MariaDb) {
    let sql = "CREATE TABLE brands (id BIGINT PRIMARY KEY, name VARCHAR(9));
               CREATE TABLE series (id BIGINT PRIMARY KEY, brand BIGINT,
                   FOREIGN KEY (brand) REFERENCES brands (id) ON DELETE CASCADE);
               CREATE TABLE models (id BIGINT PRIMARY KEY, series BIGINT,
                   FOREIGN KEY (series) REFERENCES series (id) ON DELETE CASCADE ON UPDATE CASCADE);
               INSERT INTO brands VALUES (1, 'a'); INSERT INTO series VALUES (1, 1); INSERT INTO models VALUES (1, 1)";
    fixture.run(sql).await;
    let follower = fixture
        .follow([by_id(), Rule::key("models", "models", ["id"])])
        .await;
    cascades_clear(fixture).await;
    a_commit_that_waits_for_a_replica_is_invalidated_once_it_is_visible(fixture, server).await;
    sessions_may_log_less(fixture, server).await;
    xa_is_invalidated_at_its_commit(fixture, server).await;
    follower.shutdown().await.unwrap();

    the_next_follower_resumes_across_files_and_definitions(fixture).await;
    a_purged_binlog_clears(fixture, server).await;

    // A restart may have lost the end of the binlog.
    let follower = fixture.follow([by_id()]).await;
    fixture.warm().await;
    server.restart();
    follower.caught_up().await.unwrap();
    assert!(fixture.was_cleared().await);
}

async fn cascades_clear(fixture: &Fixture) {
    let models = fixture.cache("models", |id: &i64| {
        format!("SELECT series FROM models WHERE id = {id}")
    });
    assert_eq!(get(&models, 1).await, Some(1));
    let clears = async || fixture.wall.followers().await.unwrap()[0].clears;
    let before = clears().await;
    fixture.write("UPDATE brands SET name = 'b'").await;
    assert_eq!(clears().await, before);
    fixture.write("UPDATE series SET id = 2").await;
    assert_eq!(get(&models, 1).await, Some(2));
    fixture.write("DELETE FROM brands").await;
    assert_eq!(get(&models, 1).await, None);
}

async fn a_commit_that_waits_for_a_replica_is_invalidated_once_it_is_visible(
    fixture: &Fixture,
    server: &MariaDb,
) {
    let (role, more) = match fixture.number("SELECT LOCATE('MariaDB', VERSION())").await {
        0 => {
            server.query("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'");
            ("source", "")
        }
        _ => (
            "master",
            ", GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC",
        ),
    };
    fixture.caught_up().await;
    fixture.warm().await;
    server.query(&format!("SET GLOBAL rpl_semi_sync_{role}_timeout = 600000, GLOBAL rpl_semi_sync_{role}_enabled = ON{more}"));
    let reading = async {
        let waiting =
            "SELECT count(*) FROM information_schema.processlist WHERE state LIKE '%semi-sync%'";
        eventually("the commit waits", async || {
            fixture.number(waiting).await > 0
        })
        .await;
        // The follower is behind for as long as it holds the commit, which it has read by then.
        let lag = async || fixture.wall.followers().await.unwrap()[0].lag_millis;
        eventually("the follower holds the commit", async || lag().await > 1000).await;
        fixture.prices.invalidate(&1).await.unwrap();
        assert_eq!(fixture.price(1).await, Some(10));
        server.query(&format!("SET GLOBAL rpl_semi_sync_{role}_enabled = OFF"));
    };
    tokio::join!(
        fixture.run("UPDATE products SET price = 11 WHERE id = 1"),
        reading
    );
    fixture.caught_up().await;
    assert_eq!(fixture.price(1).await, Some(11));
}

async fn sessions_may_log_less(fixture: &Fixture, server: &MariaDb) {
    fixture.warm().await;
    server.query("SET binlog_row_image = MINIMAL; UPDATE products SET price = 12 WHERE id = 1; UPDATE products SET id = 4 WHERE id = 3");
    fixture.caught_up().await;
    let prices = [
        fixture.price(1).await,
        fixture.price(3).await,
        fixture.price(4).await,
    ];
    assert_eq!(prices, [Some(12), None, Some(30)]);
    assert!(!fixture.was_cleared().await);

    server.query("SET binlog_format = STATEMENT; UPDATE products SET price = 13 WHERE id = 1");
    fixture.caught_up().await;
    assert_eq!(fixture.price(1).await, Some(13));
}

async fn xa_is_invalidated_at_its_commit(fixture: &Fixture, server: &MariaDb) {
    fixture.warm().await;
    server.query(
        "XA START 'a'; UPDATE products SET price = 14 WHERE id = 1; XA END 'a'; XA PREPARE 'a'",
    );
    server.query("XA START 'b'; UPDATE products SET price = 24 WHERE id = 2; XA END 'b'; XA COMMIT 'b' ONE PHASE");
    fixture.caught_up().await;
    assert_eq!(
        (fixture.price(1).await, fixture.price(2).await),
        (Some(13), Some(24))
    );
    fixture.write("XA COMMIT 'a'").await;
    assert_eq!(fixture.price(1).await, Some(14));
    assert!(!fixture.was_cleared().await);
}

async fn the_next_follower_resumes_across_files_and_definitions(fixture: &Fixture) {
    fixture.warm().await;
    fixture.run("UPDATE products SET price = 15 WHERE id = 1; FLUSH BINARY LOGS; UPDATE products SET price = 25 WHERE id = 2; FLUSH BINARY LOGS").await;
    fixture.follow([by_id()]).await.shutdown().await.unwrap();
    assert_eq!(
        (fixture.price(1).await, fixture.price(2).await),
        (Some(15), Some(25))
    );
    assert!(!fixture.was_cleared().await);

    fixture.run("UPDATE products SET price = 16 WHERE id = 1; ALTER TABLE products ADD COLUMN rank_ BIGINT DEFAULT 2 FIRST").await;
    let follower = fixture.follow([by_id()]).await;
    assert_eq!(fixture.price(1).await, Some(16));
    fixture.warm().await;
    fixture
        .write("UPDATE products SET price = 17 WHERE id = 1")
        .await;
    assert_eq!(fixture.price(1).await, Some(17));
    assert!(!fixture.was_cleared().await);
    follower.shutdown().await.unwrap();
}

async fn a_purged_binlog_clears(fixture: &Fixture, server: &MariaDb) {
    fixture
        .run("UPDATE products SET price = 18 WHERE id = 1; FLUSH BINARY LOGS")
        .await;
    // The server purges no file that it still sends or needs for recovery.
    eventually("the binlog is purged", async || {
        let files = server.query("SHOW BINARY LOGS");
        let last = files.lines().last().unwrap().split('\t').next().unwrap();
        server.query(&format!("PURGE BINARY LOGS TO '{last}'"));
        files.lines().count() == 1
    })
    .await;
    let _follower = fixture.follow([by_id()]).await;
    assert_eq!(fixture.price(1).await, Some(18));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and mariadb-server"]
async fn mariadbs_defaults_are_refused_with_the_statements_that_mend_them() {
    let server = MariaDb::start_with(vec![
        "--log-bin=binlog".into(),
        "--binlog-row-image=MINIMAL".into(),
    ]);
    let fixture = Fixture::new(&server.url()).await;
    let refusal = fixture.refusal(by_id()).await;
    assert!(
        refusal.contains("binlog_format is MIXED and binlog_row_metadata is NO_LOG"),
        "{refusal}"
    );
    fixture.mend(&refusal).await;
    let refusal = fixture
        .refusal(Rule::key("notes", "products", ["note"]))
        .await;
    assert!(
        refusal.ends_with("SET GLOBAL binlog_row_image = FULL;"),
        "{refusal}"
    );

    fixture.run("CREATE USER reader@'127.0.0.1' IDENTIFIED BY 's3cret'; GRANT SELECT ON test.* TO reader@'127.0.0.1'").await;
    let url = fixture.url.replace("root@", "reader:s3cret@");
    let builder = Follower::builder(&fixture.wall, &url).rule(by_id());
    let refusal = builder.clone().start().await.unwrap_err().to_string();
    fixture
        .run("GRANT REPLICATION CLIENT ON *.* TO reader@'127.0.0.1'")
        .await;
    assert_eq!(
        builder.clone().start().await.unwrap_err().to_string(),
        refusal
    );
    fixture.mend(&refusal).await;
    builder.start().await.unwrap().caught_up().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs mariadb-server and openssl"]
async fn the_binlog_is_read_over_tls() {
    let certificates = Certificates::generate();
    let option = |stem| format!("--ssl-{stem}={}", certificates.path(stem).display());
    let options = ["ca", "cert", "key"].map(option);
    let server = MariaDb::start_with(fixture::binlog_options(
        &options.each_ref().map(String::as_str),
    ));
    server.query(
        "CREATE TABLE products (id BIGINT PRIMARY KEY); SET GLOBAL require_secure_transport = ON",
    );

    let start = async |mode: &str| {
        let (wall, url) = (
            connect("memory://").await,
            format!("{}?sslmode={mode}", server.url()),
        );
        Follower::builder(&wall, &url).rule(by_id()).start().await
    };
    let root = certificates.path("ca");
    for mode in [
        "prefer",
        &format!("verify-full&sslrootcert={}", root.display()),
    ] {
        start(mode).await.unwrap().caught_up().await.unwrap();
    }
    let refusal = start("verify-full").await.unwrap_err().to_string();
    assert!(refusal.contains("invalid peer certificate"), "{refusal}");
}
