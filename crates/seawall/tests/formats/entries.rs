//! What version 2 of an entry adds: dependencies, deadlines, compression, and a record of the
//! key's and the value's shapes.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use seawall::{Cache, Codec, Error, Seawall};
use serde::{Deserialize, Serialize};
use testkit::{PATIENCE, Redis, eventually, sample};

use crate::server;

const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Row {
    text: String,
    is_saved: bool,
}

struct Shop {
    wall: Seawall,
    /// MessagePack, compressed.
    products: Cache<u64, Row>,
    /// JSON with a deadline. Each page depends on the product of the same number.
    pages: Cache<u64, Row>,
}

impl Shop {
    async fn open(redis: &Redis, is_saved: bool) -> Self {
        let wall = Seawall::builder().timeout(PATIENCE);
        let wall = wall.connect(&redis.url()).await.unwrap();
        let product = move |id: u64| async move {
            let text = format!("product {id} ").repeat(50);
            Ok::<_, Infallible>(Some(Row { text, is_saved }))
        };
        let products = wall.cache("products").ttl(CENTURY).compress_over(100);
        let products = products.codec(Codec::MessagePack).build(product).unwrap();
        let page = move |products: Cache<u64, Row>, id: u64| async move {
            let text = products.get(&id).await?.unwrap().text[..9].to_owned();
            Ok::<_, Error>(Some(Row { text, is_saved }))
        };
        let pages = wall.cache("pages").ttl(CENTURY);
        let pages = pages.expires_at(|_, _| SystemTime::now() + CENTURY / 2);
        Self {
            pages: pages.build_with(products.clone(), page).unwrap(),
            products,
            wall,
        }
    }
}

async fn fill() -> String {
    let redis = Redis::start();
    let shop = Shop::open(&redis, true).await;
    shop.pages.get_many([1, 2, 3]).await;
    eventually("all six entries are stored", async || {
        let is_entry = |key: &&String| key.contains("}entry:") && !key.contains('/');
        redis.keys().iter().filter(is_entry).count() == 6
    })
    .await;
    shop.products.invalidate(&2).await.unwrap();
    shop.wall.shutdown().await.unwrap();
    server::dump(&redis).await
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn version_2_opens() {
    let dump = sample::saved("tests/formats/v2/entries.redis", fill).await;
    let redis = server::start_with(&dump).await;
    let onlooker = Seawall::builder().timeout(PATIENCE);
    let onlooker = onlooker.connect(&redis.url()).await.unwrap();
    assert_eq!(onlooker.known_caches().await.unwrap().len(), 2);

    let shop = Shop::open(&redis, false).await;
    let product = shop.products.get(&1).await.unwrap().unwrap();
    assert!(product.is_saved);
    assert_eq!(product.text, "product 1 ".repeat(50));
    let is_saved = async |id| shop.pages.get(&id).await.unwrap().unwrap().is_saved;
    assert!(is_saved(1).await);
    assert!(!is_saved(2).await, "its product was invalidated before");
    shop.products.invalidate(&3).await.unwrap();
    assert!(!is_saved(3).await, "its product was invalidated after");
}

/// A cluster's head cannot be moved to another server, so its fields are written here.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_log_that_was_carried_over_or_has_missed_a_shard_opens() {
    let dump = sample::saved("tests/formats/v2/entries.redis", fill).await;
    let dump = dump.replace(r#""run" "<run>""#, r#""run" "0.2:<run>""#);
    for (missed, is_kept) in [("0-1:0:1", true), ("0-1:0:1 2-16383::1", false)] {
        let redis = server::start_with(&dump).await;
        redis.run(&["HSET", "seawall:{70abc}log:head", "missed", missed]);
        let shop = Shop::open(&redis, false).await;
        let product = shop.products.get(&1).await.unwrap().unwrap();
        assert_eq!(product.is_saved, is_kept, "{missed}");
    }
}
