//! `seawall cache invalidate` either invalidates what its input means, or says where it could not.

use std::fmt::Debug;

use seawall::Key;
use serde::Serialize;

use super::*;

/// A cache that has these keys, whose values tell when they were loaded.
struct Rows<K: Key> {
    shop: Shop,
    cache: Cache<K, u64>,
    keys: Vec<K>,
}

impl<K: Key + Debug> Rows<K> {
    async fn open(keys: impl Into<Vec<K>>) -> Self {
        let shop = Shop::open().await;
        let loader =
            async |version: Arc<AtomicU64>, _: K| Ok::<_, Infallible>(Some(version.load(SeqCst)));
        let cache = shop.wall.cache("rows");
        let cache = cache.build_with(shop.version.clone(), loader).unwrap();
        let keys = keys.into();
        Self { shop, cache, keys }
    }

    /// The exit status, what was printed, and the keys that were invalidated.
    async fn invalidate(&self, args: &[&str], input: &[u8]) -> (i32, String, Vec<K>) {
        for key in &self.keys {
            self.cache.get(key).await.unwrap();
        }
        let version = self.shop.version.fetch_add(1, SeqCst) + 1;
        let args = [&["cache", "invalidate", "rows"], args].concat();
        let mut command = start(&self.shop.redis.url(), &args);
        let mut stdin = command.stdin.take().unwrap();
        stdin.write_all(input).await.unwrap();
        drop(stdin);
        let (status, printed) = finish(command).await;
        let mut invalidated = Vec::new();
        for key in &self.keys {
            if *self.cache.get(key).await.unwrap().unwrap() == version {
                invalidated.push(key.clone());
            }
        }
        (status, printed, invalidated)
    }

    /// Each input must invalidate all keys but the last.
    async fn accepts(&self, inputs: &[&str]) {
        let meant = self.keys[..self.keys.len() - 1].to_vec();
        for input in inputs {
            let outcome = self.invalidate(&[], input.as_bytes()).await;
            assert_eq!(outcome, (0, String::new(), meant.clone()), "{input}");
        }
    }

    /// Each input must fail at its line, and still invalidate the first key.
    async fn refuses(&self, inputs: &[(&str, u64)]) {
        for (input, line) in inputs {
            let (status, printed, invalidated) = self.invalidate(&[], input.as_bytes()).await;
            assert_eq!((status, &*invalidated), (1, &self.keys[..1]), "{input}");
            assert_has(&printed, &format!("line {line} is not a key"));
            assert_has(&printed, "seawall: 1 line(s)");
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn integers_are_read_as_people_and_database_clients_write_them() {
    let rows = Rows::open([42_i64, 43, 2]).await;
    rows.accepts(&[
        "   42\n   43\n",
        "\u{feff}+42\r\n \r\n\u{feff}043\r\n",
        "\"42\"\n'43'\t",
        "product_id\n42\n43\n",
        " n  \n----\n 42\n 43\n(2 rows)\n\n",
        "+----+\n| n  |\n+----+\n| 42 |\n| 43 |\n+----+\n2 rows in set (0.00 sec)\n",
        "┌────┐\n│ n  │\n├────┤\n│ 42 │\n│ 43 │\n└────┘\n",
        " n \n---\n(0 rows)\n\n n \n---\n 42\n(1 row)\n\n n \n---\n 43\n(1 row)\n",
    ])
    .await;
    rows.refuses(&[
        ("4x\n42\n", 1),
        ("42\nid\n", 2),
        ("43,2\n42\n", 1),
        ("42\n43 2\n", 2),
        ("42\n\n4.3e1\n", 3),
        ("+----+\n| 42 |\n| no |\n+----+\n", 3),
    ])
    .await;
    for input in ["oops\n", "+----+\n| no |\n+----+\n"] {
        assert_eq!(rows.invalidate(&[], input.as_bytes()).await.0, 1, "{input}");
    }

    let (status, printed, invalidated) = rows.invalidate(&["042", "4x", " 43"], b"").await;
    assert_eq!((status, invalidated), (1, vec![42, 43]));
    assert_has(&printed, "argument 2 is not a key");
    assert_has(&printed, "`integer`: 4x");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_tuple_is_read_from_its_text_form_or_from_columns() {
    let keys = [(7, "en"), (8, "a, \"b\""), (7, "de")];
    let rows = Rows::open(keys.map(|(id, text)| (id, text.to_owned()))).await;
    rows.accepts(&[
        "(7, \"en\")\n(8,\"a, \\\"b\\\"\")\n",
        " (7,en)\n (8,\"a, \"\"b\"\"\")\n",
        "[7, \"en\"]\n(8, 'a, \"b\"')\n",
        "id|lang\n7|en\n8|a, \"b\"\n(2 rows)\n",
        "id\tlang\n7\ten\n8\ta, \"b\"\n",
        "\"id\",\"lang\"\r\n7,en\r\n8,\"a, \"\"b\"\"\"\r\n",
        "7 en\n8;a, \"b\"\n",
        " n |  lang\n---+--------\n 7 | en\n 8 | a, \"b\"\n(2 rows)\n",
        "+---+--------+\n| n | lang   |\n+---+--------+\n| 7 | en     |\n| 8 | a, \"b\" |\n+---+--------+\n",
    ])
    .await;
    rows.refuses(&[
        ("7|en\n7\n", 2),
        ("7|en\nde|7\n", 2),
        ("7|en\n7|de|x\n", 2),
        ("(7,\"de\"\n7|en\n", 1),
    ])
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_header_that_names_a_structs_fields_gives_their_order() {
    #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
    struct Product {
        tenant: u32,
        number: u32,
    }
    let keys = [(1, 2), (2, 1)].map(|(tenant, number)| Product { tenant, number });
    let inputs = ["1,2", "tenant,number\n1,2", "number,tenant\n2,1"];
    Rows::open(keys).await.accepts(&inputs).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_string_counts_both_as_it_is_and_without_its_padding_and_quotes() {
    let rows = Rows::open(["José", "o'hara", "42"].map(String::from)).await;
    rows.accepts(&[
        "  name\n--------\n José\n o'hara\n(2 rows)\n",
        "| José   |\n| o'hara |\n042\n",
        "\"José\"\n'o''hara'\n",
    ])
    .await;
    rows.refuses(&[("José\n---+---\n 42 | x\n", 3)]).await;
    let (status, printed, invalidated) = rows.invalidate(&[], b"42\nJos\xE9\n").await;
    assert_eq!((status, invalidated), (1, vec!["42".to_owned()]));
    assert_has(&printed, "line 2 is not UTF-8");

    let odd = [
        "id", "----", "(2 rows)", " a ", "\"b\"", "c|d", " ", "spared",
    ];
    let rows = Rows::open(odd.map(String::from)).await;
    rows.accepts(&[&odd[..7].join("\n")]).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_misspelled_cache_or_a_wrong_namespace_is_an_error() {
    let shop = Shop::open().await;
    shop.until_reported().await;
    let fails = async |words: &str, hint: &str| {
        let args: Vec<_> = words.split(' ').collect();
        let (status, printed) = finish(start(&shop.redis.url(), &args)).await;
        assert_eq!(status, 1, "{words}: {printed}");
        assert_has(&printed, hint);
    };
    let hint = "no cache `good`; it has goods";
    tokio::join!(
        fails("cache invalidate good 1", hint),
        fails("cache invalidate-tag good tag-1", hint),
        fails("cache clear good", hint),
        fails("cache forget good", hint),
        fails("cache inspect good 1", hint),
        fails("cache clear goods --namespace shop", "--namespace: seawall"),
    );
    assert_eq!(shop.run(&["cache", "clear", "good", "--force"]).await, "");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cache_is_known_from_a_report_or_from_the_registry_alone() {
    let delete = |shop: &Shop, part: &str| {
        for key in shop.redis.keys().iter().filter(|key| key.contains(part)) {
            shop.redis.run(&["DEL", key]);
        }
    };
    let shop = Shop::open().await;
    shop.get("a").await;
    shop.until_reported().await;
    delete(&shop, "}caches");
    shop.version.store(1, SeqCst);
    shop.run(&["cache", "invalidate", "goods", "a"]).await;
    assert_eq!(shop.get("a").await, 1);

    let shop = Shop::open().await;
    shop.get("a").await;
    shop.wall.shutdown().await.unwrap();
    delete(&shop, "}board:");
    shop.run(&["cache", "invalidate", "goods", "a"]).await;
    let entry = shop.json(&["cache", "inspect", "goods", "a"]).await;
    assert_eq!(entry, Value::Null);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_forgotten_cache_takes_another_type_of_key() {
    let shop = Shop::open().await;
    shop.get("a").await;
    shop.wall.shutdown().await.unwrap();

    let wall = Seawall::builder().timeout(PATIENCE);
    let wall = wall.connect(&shop.redis.url()).await.unwrap();
    let loader = async |_: (u8, u8)| Ok::<_, Infallible>(Some(0));
    let pairs = wall.cache("goods").build(loader).unwrap();
    let refusal = pairs.get(&(1, 2)).await.unwrap_err();
    assert_has(&refusal.to_string(), "seawall cache forget goods");
    shop.run(&["cache", "forget", "goods"]).await;
    eventually("the new keys", async || pairs.get(&(1, 2)).await.is_ok()).await;
}
