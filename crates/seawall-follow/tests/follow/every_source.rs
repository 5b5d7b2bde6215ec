//! What every source must get right. The cases run one after another, on one server for each.

use std::time::Duration;

use seawall::Gate;
use seawall_follow::{Error, Progress, Rule};
use testkit::Postgres;

use crate::fixture::{self, Fixture, by_id, get, load};
use crate::keys;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgresql"]
async fn on_postgres_by_its_log() {
    let postgres = fixture::logical_postgres();
    run_all(&Fixture::new(&postgres.url()).await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and postgresql"]
async fn on_postgres_by_triggers() {
    let postgres = Postgres::start();
    run_all(&Fixture::with_triggers(&postgres.url()).await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn on_sqlite() {
    let (fixture, _directory) = Fixture::sqlite().await;
    run_all(&fixture).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and mariadb-server"]
async fn on_mariadb() {
    let server = fixture::mariadb();
    run_all(&Fixture::new(&server.url()).await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server and MySQL"]
async fn on_real_mysql() {
    let server = fixture::real_mysql();
    run_all(&Fixture::new(&server.url()).await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_change_is_invalidated_again_after_the_replica_lag() {
    let (fixture, _directory) = Fixture::sqlite().await;
    fixture
        .run("CREATE TABLE replica AS SELECT * FROM products")
        .await;
    let copies = fixture.cache("copies", |id: &i64| {
        format!("SELECT price FROM replica WHERE id = {id}")
    });
    get(&copies, 1).await;
    // The first follower clears the cache, and a repeat of that would hide a missing one of the key.
    let rule = Rule::key("copies", "products", ["id"]);
    fixture
        .follow([rule.clone()])
        .await
        .shutdown()
        .await
        .unwrap();
    let builder = fixture.builder([rule]).await;
    let _follower = builder
        .replica_lag(Duration::from_secs(3))
        .start()
        .await
        .unwrap();

    fixture
        .write("UPDATE products SET price = 11 WHERE id = 1")
        .await;
    assert_eq!(get(&copies, 1).await, Some(10));
    fixture
        .run("UPDATE replica SET price = 11 WHERE id = 1")
        .await;
    testkit::eventually("the replica's new value is loaded", async || {
        get(&copies, 1).await == Some(11)
    })
    .await;
}

async fn run_all(fixture: &Fixture) {
    without_a_follower_nothing_is_caught_up(fixture).await;
    unknown_names_are_refused(fixture).await;
    // The triggers, if any, are installed once for all cases.
    let gated = Rule::key("gated", "products", ["id"]);
    let rules = [by_id(), gated, Rule::clear("totals", "products")];
    let rules = [
        rules.to_vec(),
        create_items(fixture).await,
        keys::create_tables(fixture).await,
    ]
    .concat();

    fixture.warm().await;
    fixture
        .run("UPDATE products SET price = 11 WHERE id = 1")
        .await;
    let follower = fixture.follow(rules.clone()).await;
    assert_eq!(
        fixture.price(1).await,
        Some(11),
        "a change from before the first follower"
    );

    writes_invalidate_their_own_keys(fixture).await;
    a_writer_reads_its_writes(fixture).await;
    a_gate_learns_an_inserted_row(fixture).await;
    tags_and_clears_follow_their_tables(fixture).await;
    keys::are_written_as_readers_write_them(fixture).await;
    keys::that_do_not_fit_are_refused(fixture).await;

    // A deploy that follows one table more clears only that table's cache.
    fixture
        .run(
            "CREATE TABLE stock (id BIGINT PRIMARY KEY, n BIGINT); INSERT INTO stock VALUES (1, 5)",
        )
        .await;
    let stock = fixture.cache("stock", |id: &i64| {
        format!("SELECT n FROM stock WHERE id = {id}")
    });
    assert_eq!(get(&stock, 1).await, Some(5));
    fixture.write("UPDATE stock SET n = 6").await;
    fixture.warm().await;
    let one_more = Rule::key("stock", "stock", ["id"]);
    if fixture.uses_triggers {
        fixture
            .run(
                &fixture
                    .builder([one_more.clone()])
                    .await
                    .trigger_sql()
                    .await
                    .unwrap(),
            )
            .await;
    }
    let _next = fixture.follow([rules, vec![one_more]].concat()).await;
    follower.shutdown().await.unwrap();
    fixture
        .write("UPDATE products SET price = 12 WHERE id = 1")
        .await;
    assert_eq!(
        (get(&stock, 1).await, fixture.price(1).await),
        (Some(6), Some(12))
    );
    assert!(!fixture.was_cleared().await);

    altering_a_table_clears(fixture).await;
    emptying_a_table_forgets_its_rows(fixture).await;
}

async fn without_a_follower_nothing_is_caught_up(fixture: &Fixture) {
    let progress = Progress::new(&fixture.wall, &fixture.url).unwrap();
    let outcome = progress.caught_up_within(Duration::from_millis(300)).await;
    assert!(
        matches!(outcome, Err(Error::NotCaughtUp { .. })),
        "{outcome:?}"
    );
}

async fn unknown_names_are_refused(fixture: &Fixture) {
    let refusal = fixture
        .refusal(Rule::key("prices", "x\"; DROP TABLE products; --", ["id"]))
        .await;
    assert!(refusal.contains("has no table"), "{refusal}");
    let refusal = fixture
        .refusal(Rule::key("prices", "products", ["sku"]))
        .await;
    assert!(
        refusal.contains(r#"no column "sku"; it has ["note", "id", "price"]"#),
        "{refusal}"
    );
}

async fn writes_invalidate_their_own_keys(fixture: &Fixture) {
    fixture.warm().await;
    fixture
        .write("UPDATE products SET id = 4 WHERE id = 3")
        .await;
    assert_eq!(
        (fixture.price(3).await, fixture.price(4).await),
        (None, Some(30))
    );
    fixture
        .write("INSERT INTO products (id, price) VALUES (3, 33)")
        .await;
    assert_eq!(fixture.price(3).await, Some(33));
    fixture.write("DELETE FROM products WHERE id = 4").await;
    assert_eq!(fixture.price(4).await, None);
    fixture.write("BEGIN; DELETE FROM products; ROLLBACK").await;
    assert!(!fixture.was_cleared().await);
}

async fn a_writer_reads_its_writes(fixture: &Fixture) {
    let progress = Progress::new(&fixture.wall, &fixture.url).unwrap();
    for price in 100..130 {
        fixture
            .run(&format!("UPDATE products SET price = {price} WHERE id = 2"))
            .await;
        progress.caught_up().await.unwrap();
        assert_eq!(fixture.price(2).await, Some(price));
    }
}

async fn a_gate_learns_an_inserted_row(fixture: &Fixture) {
    let (scanned, db) = (fixture.db.clone(), fixture.db.clone());
    let gate = Gate::whitelist(move |sink| {
        let db = scanned.clone();
        async move {
            sink.add_all(sqlx::query_scalar::<_, i64>("SELECT id FROM products").fetch(&db))
                .await
        }
    });
    let loader = move |id: i64| {
        load(
            db.clone(),
            format!("SELECT price FROM products WHERE id = {id}"),
        )
    };
    let gated = fixture
        .wall
        .cache("gated")
        .gate(gate)
        .build(loader)
        .unwrap();
    gated.gate_ready().await;
    assert_eq!(get(&gated, 7).await, None);
    fixture
        .write("INSERT INTO products (id, price) VALUES (7, 70)")
        .await;
    assert_eq!(get(&gated, 7).await, Some(70));
}

async fn create_items(fixture: &Fixture) -> Vec<Rule> {
    let sql = "CREATE TABLE items (shop BIGINT, id BIGINT, PRIMARY KEY (shop, id));
               INSERT INTO items VALUES (1, 1), (2, 1)";
    fixture.run(sql).await;
    vec![
        Rule::tag("counts", "items", "shop-{shop}"),
        Rule::tag("*", "items", "any-{shop}"),
    ]
}

async fn tags_and_clears_follow_their_tables(fixture: &Fixture) {
    let tagged = |name: &str, prefix: &'static str| {
        let db = fixture.db.clone();
        let count = move |shop: i64| {
            load(
                db.clone(),
                format!("SELECT count(*) FROM items WHERE shop = {shop}"),
            )
        };
        let tags = move |shop: &i64, _: &i64| [format!("{prefix}-{shop}")];
        fixture.wall.cache(name).tags(tags).build(count).unwrap()
    };
    let (counts, others) = (tagged("counts", "shop"), tagged("others", "any"));
    let totals = fixture.cache("totals", |_: &bool| "SELECT count(*) FROM products".into());
    let read = async || {
        [
            get(&counts, 1).await,
            get(&counts, 2).await,
            get(&others, 2).await,
        ]
    };
    assert_eq!(read().await, [Some(1); 3]);
    let total = get(&totals, true).await.unwrap();

    fixture
        .write(
            "UPDATE items SET shop = 2, id = 2 WHERE shop = 1; DELETE FROM products WHERE id = 7",
        )
        .await;
    assert_eq!(read().await, [Some(0), Some(2), Some(2)]);
    assert_eq!(get(&totals, true).await, Some(total - 1));
}

async fn altering_a_table_clears(fixture: &Fixture) {
    fixture.warm().await;
    fixture
        .write("ALTER TABLE products ADD COLUMN discount BIGINT DEFAULT 5")
        .await;
    assert!(fixture.was_cleared().await);
    if fixture.url.starts_with("postgres") {
        fixture.warm().await;
        fixture
            .write("ALTER TABLE products ALTER COLUMN price TYPE bigint USING price * 100")
            .await;
        assert_eq!(fixture.price(1).await, Some(1200));
    }
}

async fn emptying_a_table_forgets_its_rows(fixture: &Fixture) {
    assert!(fixture.price(1).await.is_some());
    let verb = if fixture.url.starts_with("sqlite") {
        "DELETE FROM"
    } else {
        "TRUNCATE"
    };
    fixture.write(&format!("{verb} products")).await;
    assert_eq!(fixture.price(1).await, None);
}
