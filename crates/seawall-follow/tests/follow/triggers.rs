//! What only triggers can get wrong.

use seawall_follow::{Follower, Rule};
use testkit::Postgres;

use crate::fixture::{Fixture, by_id, get};

const ROWS: &str = "SELECT count(*) FROM seawall_changes_v1";

/// With its follower gone, the table stays small, and the next follower clears for what was pruned.
async fn the_table_is_bounded(fixture: &Fixture) {
    fixture.follow([by_id()]).await.shutdown().await.unwrap();
    fixture.warm().await;
    fixture
        .run("UPDATE products SET price = 11 WHERE id = 1")
        .await;
    fixture.follow([by_id()]).await.shutdown().await.unwrap();
    assert_eq!(fixture.price(1).await, Some(11));
    assert!(
        !fixture.was_cleared().await,
        "a short absence leaves no gap"
    );

    fixture
        .run("UPDATE products SET price = 12 WHERE id = 1")
        .await;
    let sql =
        "WITH RECURSIVE ids(id) AS (SELECT 1000 UNION ALL SELECT id + 1 FROM ids WHERE id < 106000)
               INSERT INTO products (id, price) SELECT id, 1 FROM ids";
    fixture.run(sql).await;
    assert!(fixture.number(ROWS).await < 102_000);
    // The rest would only make the test slow.
    if fixture.url.starts_with("postgres") {
        fixture
            .run("DELETE FROM seawall_changes_v1 WHERE body IS NOT NULL AND body <> '[\"1\"]'")
            .await;
    }
    let _follower = fixture.follow([by_id()]).await;
    assert_eq!(fixture.price(1).await, Some(12));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn sqlites_table_of_changes_is_bounded() {
    let (fixture, _directory) = Fixture::sqlite().await;
    the_table_is_bounded(&fixture).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgresql"]
async fn postgres_table_of_changes_is_bounded() {
    let postgres = Postgres::start();
    the_table_is_bounded(&Fixture::with_triggers(&postgres.url()).await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_row_that_sqlite_replaces_without_a_trigger_is_invalidated() {
    let (fixture, _directory) = Fixture::sqlite().await;
    fixture
        .run("CREATE UNIQUE INDEX notes ON products (note); UPDATE products SET note = id")
        .await;
    let notes = fixture.cache("notes", |note: &String| {
        format!("SELECT id FROM products WHERE note = '{note}'")
    });
    let _follower = fixture
        .follow([by_id(), Rule::key("notes", "products", ["note"])])
        .await;
    fixture.warm().await;
    assert_eq!(get(&notes, "3".into()).await, Some(3));

    fixture
        .write("INSERT OR REPLACE INTO products VALUES ('1', 5, 50)")
        .await;
    fixture
        .write("UPDATE OR REPLACE products SET note = '2' WHERE id = 5")
        .await;
    assert_eq!(
        (fixture.price(1).await, fixture.price(2).await),
        (None, None)
    );
    fixture
        .write("REPLACE INTO products VALUES ('other', 3, 30)")
        .await;
    assert_eq!(get(&notes, "3".into()).await, None);
    assert!(!fixture.was_cleared().await);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgresql"]
async fn triggers_need_no_right_of_a_writer_and_never_fail_its_write() {
    let postgres = Postgres::start();
    let fixture = Fixture::with_triggers(&postgres.url()).await;
    fixture
        .run("CREATE ROLE reader LOGIN; CREATE ROLE writer; GRANT ALL ON products TO writer")
        .await;
    let url = fixture.url.replace("postgres@", "reader@");
    let builder = Follower::builder(&fixture.wall, &url)
        .rule(by_id())
        .triggers();
    let refusal = builder.clone().start().await.unwrap_err().to_string();
    assert!(refusal.contains("`seawall follow sql`"), "{refusal}");
    fixture.run(&builder.trigger_sql().await.unwrap()).await;
    let follower = builder.start().await.unwrap();
    follower.caught_up().await.unwrap();
    fixture.warm().await;

    // The first transaction has the lower id in the table of changes, and commits later.
    let mut slow = fixture.db.begin().await.unwrap();
    let sql = "SET LOCAL ROLE writer; UPDATE products SET price = 11 WHERE id = 1";
    sqlx::raw_sql(sql).execute(&mut *slow).await.unwrap();
    fixture
        .write("UPDATE products SET price = 21 WHERE id = 2")
        .await;
    slow.commit().await.unwrap();
    fixture.caught_up().await;
    assert_eq!(
        (fixture.price(1).await, fixture.price(2).await),
        (Some(11), Some(21))
    );
    assert!(!fixture.was_cleared().await);

    fixture.run("ALTER TABLE products RENAME id TO sku").await;
    fixture
        .run("UPDATE products SET price = 12 WHERE sku = 1")
        .await;
    fixture.write("ALTER TABLE products RENAME sku TO id").await;
    assert_eq!(fixture.price(1).await, Some(12));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_restore_of_sqlite_clears_though_later_writes_use_the_lost_ids() {
    let (fixture, _directory) = Fixture::sqlite().await;
    let follower = fixture.follow([by_id()]).await;
    fixture
        .write("UPDATE products SET price = 11 WHERE id = 1")
        .await;
    follower.shutdown().await.unwrap();
    assert_eq!(fixture.price(1).await, Some(11));

    // As `.restore` does, this takes a write back unlogged and changes the schema's version.
    let restore = "UPDATE products SET price = 10 WHERE id = 1; DELETE FROM seawall_changes_v1;
                   CREATE TABLE restored (id); DROP TABLE restored";
    fixture.run(restore).await;
    for _ in 0..5 {
        fixture
            .run("UPDATE products SET price = price + 1 WHERE id = 2")
            .await;
    }
    let _follower = fixture.follow([by_id()]).await;
    assert_eq!(fixture.price(1).await, Some(10));
}
