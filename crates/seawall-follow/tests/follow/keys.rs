//! A row's values must become the very text that a reader's key has.

use seawall::{Cache, Key};
use seawall_follow::Rule;
use serde::Serialize;
use testkit::eventually;

use crate::fixture::{Fixture, get};

const UUID: &str = "0198c0de-1234-4abc-8def-0123456789a0";
/// The binlog leaves its last byte out, since that is zero.
const ZERO_ENDED_UUID: &str = "0198c0de-1234-1abc-8def-012345678900";

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
enum State {
    InStock,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Page {
    big: u64,
    title: String,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Child {
    big: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<i64>,
}

/// A table of one row. Each cache below gives its `n` for one key, whatever that is.
pub async fn create_tables(fixture: &Fixture) -> Vec<Rule> {
    let hex = ZERO_ENDED_UUID.replace('-', "");
    let sql = if fixture.url.starts_with("postgres") {
        format!(
            "CREATE TYPE state AS ENUM ('sold_out', 'in_stock'); CREATE EXTENSION citext;
             CREATE TABLE kinds (uid uuid, packed uuid, code char(5), big bigint, state state, login citext,
                 title text, parent bigint, shown boolean, day date, n bigint);
             ALTER TABLE kinds REPLICA IDENTITY FULL;
             INSERT INTO kinds (uid, packed, big) VALUES ('{UUID}', '{hex}', {})",
            i64::MAX
        )
    } else if fixture.url.starts_with("sqlite") {
        format!(
            "CREATE TABLE kinds (uid TEXT, packed BLOB, code TEXT, big INTEGER, state TEXT,
                 login TEXT COLLATE NOCASE, title TEXT, parent INTEGER, shown INTEGER, day TEXT, n INTEGER);
             INSERT INTO kinds (uid, packed, big) VALUES ('{UUID}', x'{hex}', {})",
            i64::MAX
        )
    } else {
        let is_mariadb = fixture.number("SELECT LOCATE('MariaDB', VERSION())").await > 0;
        let uuid = if is_mariadb { "UUID" } else { "CHAR(36)" };
        format!(
            "CREATE TABLE kinds (size ENUM('s', 'm'), born YEAR, uid {uuid}, packed BINARY(16), code CHAR(5),
                 big BIGINT UNSIGNED, state ENUM('sold_out', 'in_stock'), login VARCHAR(20), extra JSON,
                 title VARCHAR(50) COLLATE utf8mb4_bin, parent BIGINT, shown BOOLEAN, day DATE, n BIGINT);
             INSERT INTO kinds (uid, packed, big, extra) VALUES ('{UUID}', x'{hex}', {}, '[1]')",
            u64::MAX
        )
    };
    fixture.run(&sql).await;
    let sql = r#"UPDATE kinds SET code = 'ab', state = 'in_stock', login = 'Alice', title = 'é, "x")',
                 shown = true, day = '2027-01-04', n = 0"#;
    fixture.run(sql).await;

    let single = [
        "uid", "packed", "code", "big", "state", "login", "parent", "day",
    ];
    let mut rules = single
        .map(|column| Rule::key(column, "kinds", [column]))
        .to_vec();
    rules.push(Rule::key("page", "kinds", ["big", "title"]));
    rules.push(Rule::key("child", "kinds", ["big", "parent"]));
    rules.push(Rule::key(
        "mixed",
        "kinds",
        ["big", "shown", "parent", "state"],
    ));
    rules
}

type Read<'a> = Box<dyn Fn() -> futures_util::future::BoxFuture<'a, Option<i64>> + 'a>;

fn reader<'a, K: Key>(fixture: &Fixture, name: &'a str, keys: &[K]) -> Vec<(&'a str, Read<'a>)> {
    let cache: Cache<K, i64> = fixture.cache(name, |_| "SELECT n FROM kinds".into());
    let read = |key: &K| {
        let (cache, key) = (cache.clone(), key.clone());
        let read: Read<'a> = Box::new(move || {
            let (cache, key) = (cache.clone(), key.clone());
            Box::pin(async move { get(&cache, key).await })
        });
        (name, read)
    };
    keys.iter().map(read).collect()
}

pub async fn are_written_as_readers_write_them(fixture: &Fixture) {
    let is_sqlite = fixture.url.starts_with("sqlite");
    let big = if fixture.url.starts_with("mysql") {
        u64::MAX
    } else {
        i64::MAX as u64
    };
    let texts = |texts: &[&str]| texts.iter().map(ToString::to_string).collect::<Vec<_>>();
    let title = r#"é, "x")"#.to_owned();
    let readers = [
        reader(fixture, "uid", &texts(&[UUID])),
        reader(fixture, "packed", &texts(&[ZERO_ENDED_UUID])),
        reader(
            fixture,
            "code",
            &texts(if is_sqlite { &["ab"] } else { &["ab", "ab   "] }),
        ),
        reader(fixture, "big", &[big]),
        reader(fixture, "state", &[State::InStock]),
        reader(fixture, "login", &texts(&["Alice", "alice", "ALICE"])),
        reader(fixture, "parent", &[None::<i64>]),
        reader(fixture, "day", &texts(&["2027-01-04"])),
        reader(fixture, "page", &[Page { big, title }]),
        reader(fixture, "child", &[Child { big, parent: None }]),
        reader(
            fixture,
            "mixed",
            &[(big.to_string(), true, None::<i64>, State::InStock)],
        ),
    ];
    let readers: Vec<_> = readers.into_iter().flatten().collect();
    let clears = async || {
        let reports = fixture.wall.followers().await.unwrap();
        reports.iter().map(|report| report.clears).sum::<u64>()
    };

    // These caches were unknown when the follower started. It may clear them once, on learning
    // their shapes, and a clear would hide a wrong key. So the rounds go on until one has none.
    let mut n = 0;
    loop {
        let before = clears().await;
        for (name, read) in &readers {
            assert_eq!(read().await, Some(n), "{name}");
        }
        n += 1;
        fixture.write(&format!("UPDATE kinds SET n = {n}")).await;
        for (name, read) in &readers {
            assert_eq!(read().await, Some(n), "{name}");
        }
        if clears().await == before {
            break;
        }
        assert!(n < 10, "every change clears");
    }
}

pub async fn that_do_not_fit_are_refused(fixture: &Fixture) {
    if fixture.uses_triggers {
        let rules = [
            Rule::key("prices", "kinds", ["title"]),
            Rule::key("page", "kinds", ["title", "big"]),
        ];
        fixture
            .run(&fixture.builder(rules).await.trigger_sql().await.unwrap())
            .await;
    }
    eventually("a text column is refused for an integer key", async || {
        let outcome = fixture
            .builder([Rule::key("prices", "kinds", ["title"])])
            .await
            .start()
            .await;
        outcome.is_err_and(|refusal| refusal.to_string().contains("which is `integer`"))
    })
    .await;
    let refusal = fixture
        .refusal(Rule::key("page", "kinds", ["title", "big"]))
        .await;
    assert!(refusal.ends_with("write big,title"), "{refusal}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_variant_is_invalidated_from_its_first_use_however_it_is_spelled() {
    #[derive(Clone, PartialEq, Eq, Hash, Serialize)]
    enum Currency {
        #[serde(rename = "USD")]
        Usd,
    }

    let (fixture, _directory) = Fixture::sqlite().await;
    fixture.run("UPDATE products SET note = 'usd'").await;
    let quotes = fixture.cache("quotes", |(id, _): &(i64, Option<Currency>)| {
        format!("SELECT price FROM products WHERE id = {id}")
    });
    get(&quotes, (1, None)).await;
    let rule = Rule::key("quotes", "products", ["id", "note"]);
    let _follower = fixture.follow([rule]).await;

    let key = (1, Some(Currency::Usd));
    for price in 10..13 {
        assert_eq!(get(&quotes, key.clone()).await, Some(price));
        fixture.write("UPDATE products SET price = price + 1").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_rule_that_fits_no_variant_of_an_untagged_key_clears_its_cache() {
    #[derive(Clone, PartialEq, Eq, Hash, Serialize)]
    #[serde(tag = "type")]
    enum Lookup {
        Id { id: i64 },
        Cheapest { above: i64 },
    }

    let (fixture, _directory) = Fixture::sqlite().await;
    let found = fixture.cache("found", |key: &Lookup| match key {
        Lookup::Id { id } => format!("SELECT price FROM products WHERE id = {id}"),
        Lookup::Cheapest { above } => {
            format!("SELECT min(price) FROM products WHERE price > {above}")
        }
    });
    get(&found, Lookup::Cheapest { above: 0 }).await;
    let _follower = fixture
        .follow([Rule::key("found", "products", ["id"])])
        .await;

    for price in 10..13 {
        assert_eq!(get(&found, Lookup::Id { id: 1 }).await, Some(price));
        fixture.write("UPDATE products SET price = price + 1").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server"]
async fn a_column_in_the_place_of_another_field_is_refused() {
    #[derive(Clone, PartialEq, Eq, Hash, Serialize)]
    struct Listing {
        shop: i64,
        id: i64,
    }

    let (fixture, _directory) = Fixture::sqlite().await;
    fixture.run("ALTER TABLE products ADD shop_id BIGINT").await;
    let listings = fixture.cache("listings", |_: &Listing| "SELECT 1".into());
    get(&listings, Listing { shop: 1, id: 1 }).await;

    let swapped = Rule::key("listings", "products", ["id", "shop_id"]);
    let builder = fixture.builder([swapped.clone()]).await;
    fixture.run(&builder.trigger_sql().await.unwrap()).await;
    let refusal = fixture.refusal(swapped).await;
    assert!(refusal.ends_with("its fields shop,id"), "{refusal}");
    let _follower = fixture
        .follow([Rule::key("listings", "products", ["shop_id", "id"])])
        .await;
}
