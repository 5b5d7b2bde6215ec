//! Entries, the log, both kinds of gate, and a report.

use std::convert::Infallible;
use std::time::Duration;

use seawall::{Cache, Codec, EntryState, Gate, KeySink, Seawall};
use serde::{Deserialize, Serialize};
use testkit::{PATIENCE, Redis, eventually, in_time, sample};

use crate::server;

const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Row {
    id: u64,
    is_saved: bool,
}

struct Shop {
    walls: [Seawall; 2],
    /// JSON, tags and a Bloom filter.
    products: Cache<u64, Row>,
    /// MessagePack, a version and a whitelist.
    orders: Cache<u64, Row>,
    /// Structured keys.
    labels: Cache<(u64, String), bool>,
}

impl Shop {
    /// The rows below 10 exist. Only the shop that makes the sample can scan, and it finds 1 to 4;
    /// it alone also takes row 4 for absent.
    async fn open(redis: &Redis, is_saved: bool) -> Self {
        let connect = async |codec| {
            let builder = Seawall::builder().codec(codec).timeout(PATIENCE);
            builder.connect(&redis.url()).await.unwrap()
        };
        let walls = [
            connect(Codec::Json).await,
            connect(Codec::MessagePack).await,
        ];
        let scan = move |sink: KeySink<u64>| async move {
            (1..=4).for_each(|id| sink.add(&id));
            is_saved
                .then_some(())
                .ok_or("the gate has to come from the sample")
        };
        let find = move |id: u64| async move {
            let exists = id < 10 && !(is_saved && id == 4);
            Ok::<_, Infallible>(exists.then_some(Row { id, is_saved }))
        };
        let products = (walls[0]
            .cache("products")
            .never_expire()
            .absent_ttl(CENTURY))
        .tags(|id, _| [format!("shelf {id}")])
        .gate(Gate::bloom(10, scan));
        let orders = walls[1].cache("orders").never_expire().version(3);
        let labels = walls[0].cache("labels").never_expire();
        let label = move |_| async move { Ok::<_, Infallible>(Some(is_saved)) };
        let shop = Self {
            products: products.build(find).unwrap(),
            orders: orders.gate(Gate::whitelist(scan)).build(find).unwrap(),
            labels: labels.build(label).unwrap(),
            walls,
        };
        in_time("the Bloom filter", shop.products.gate_ready()).await;
        in_time("the whitelist", shop.orders.gate_ready()).await;
        shop
    }
}

async fn fill() -> String {
    let redis = Redis::start();
    let shop = Shop::open(&redis, true).await;
    let is_there = async |part: &str, count| {
        let found = || redis.keys().iter().filter(|key| key.contains(part)).count();
        eventually(part, async || found() == count).await;
    };
    is_there("/gate|", 2).await;
    shop.products.get_many([1, 2]).await;
    shop.orders.get(&1).await.unwrap();
    shop.labels.get(&(1, "en")).await.unwrap();
    shop.products.invalidate_tag("shelf 2").await.unwrap();
    shop.products.get(&4).await.unwrap();
    shop.products.invalidate(&9).await.unwrap();
    shop.orders.invalidate(&9).await.unwrap();
    shop.labels.clear().await.unwrap();
    shop.labels.get(&(2, "en")).await.unwrap();
    is_there("}entry:", 8).await;
    eventually("the reports have all six loads", async || {
        let caches = shop.walls[0].fleet().await.unwrap().caches();
        caches.iter().map(|cache| cache.total.loads).sum::<u64>() == 6
    })
    .await;
    for wall in &shop.walls {
        wall.shutdown().await.unwrap();
    }
    server::dump(&redis).await
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn version_1_opens() {
    let dump = sample::saved("tests/formats/v1/cache.redis", fill).await;
    let redis = server::start_with(&dump).await;

    // First, because a new report sweeps the old ones away.
    let onlooker = Seawall::builder().timeout(PATIENCE);
    let onlooker = onlooker.connect(&redis.url()).await.unwrap();
    let fleet = onlooker.fleet().await.unwrap();
    let reports = [fleet.processes, fleet.departed].concat();
    let caches = reports.iter().flat_map(|report| &report.caches);
    let mut loads: Vec<_> = caches.map(|c| (&*c.name, c.total.loads)).collect();
    loads.sort();
    assert_eq!(loads, [("labels", 2), ("orders", 1), ("products", 3)]);
    let outdated = onlooker.inspect("products", &2).await.unwrap().unwrap();
    assert_eq!(
        (outdated.state, outdated.tags),
        (EntryState::Invalidated, 1)
    );

    let shop = Shop::open(&redis, false).await;
    let is_saved =
        async |cache: &Cache<u64, Row>, id| cache.get(&id).await.unwrap().map(|row| row.is_saved);
    assert_eq!(is_saved(&shop.products, 2).await, Some(false), "by its tag");
    assert_eq!(is_saved(&shop.products, 4).await, None, "an absence");
    for cache in [&shop.products, &shop.orders] {
        assert_eq!(is_saved(cache, 1).await, Some(true));
        assert_eq!(is_saved(cache, 3).await, Some(false), "scanned");
        assert_eq!(is_saved(cache, 9).await, Some(false), "added to the gate");
        eventually("the gate denies", async || {
            cache.get_many(1000..1010).await;
            cache.stats().gate_denials > 0
        })
        .await;
    }
    for (id, is_after_the_clear) in [(1, false), (2, true)] {
        let label = shop.labels.get(&(id, "en")).await.unwrap();
        assert_eq!(label.as_deref(), Some(&is_after_the_clear));
    }
}
