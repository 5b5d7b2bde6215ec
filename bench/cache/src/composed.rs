//! Values whose loaders read other caches.

use std::convert::Infallible;
use std::hint::black_box;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use harness::{Link, SEAWALL, Sheet, Target, Unit, Zipf};
use seawall::{Cache, Error, Seawall};
use testkit::Redis;
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::contenders::TTL;
use crate::stopwatch::seconds_a_call;

const PAGES: u64 = 10_000;
const PARTS_OF_A_PAGE: u64 = 10;
const PLAIN: &str = "a plain value";

/// One process. Its `parts` are plain values, and each of its `pages` reads ten of them.
struct Shop {
    parts: Cache<u64, u64>,
    pages: Cache<u64, u64>,
}

impl Shop {
    async fn open(url: &str) -> Self {
        let wall = Seawall::connect(url).await.unwrap();
        let parts = wall.cache("parts").ttl(TTL);
        let parts = parts.build_batched(async |ids: Vec<u64>| {
            Ok::<_, Infallible>(ids.into_iter().map(|id| (id, id)))
        });
        let parts = parts.unwrap();
        let pages =
            wall.cache("pages")
                .ttl(TTL)
                .build_with(parts.clone(), async |parts, page: u64| {
                    let found = parts
                        .get_many((0..PARTS_OF_A_PAGE).map(|part| page * PARTS_OF_A_PAGE + part))
                        .await;
                    found
                        .into_iter()
                        .map(|part| Ok(*part?.unwrap()))
                        .sum::<Result<u64, Error>>()
                        .map(Some)
                });
        let pages = pages.unwrap();
        Self { parts, pages }
    }

    /// The share of the pages that needed no load.
    async fn read_pages(&self) -> f64 {
        let before = self.pages.stats().loads;
        assert!(
            self.pages
                .get_many(0..PAGES)
                .await
                .iter()
                .all(Result::is_ok)
        );
        1.0 - (self.pages.stats().loads - before) as f64 / PAGES as f64
    }
}

pub async fn hits(sheet: &mut Sheet) {
    let redis = Redis::start();
    let shop = Shop::open(&redis.url()).await;
    shop.read_pages().await;
    let reads = Vec::from_iter(Zipf::new(PAGES, 1.0, 1).take(1 << 20));
    let hit = |cache: &Cache<u64, u64>| {
        seconds_a_call(1, async |number| {
            let key = black_box(&reads[number & (reads.len() - 1)]);
            assert!(matches!(cache.get(key).await, Ok(Some(_))));
        })
    };
    let row = sheet.row(
        "Local hit of a value with ten dependencies",
        Unit::Seconds,
        Target::OfLimit(1.0 / 1.2),
    );
    row.record(SEAWALL, hit(&shop.pages));
    row.record_limit(PLAIN, hit(&shop.parts));

    let link = Link::new(&redis, Some(10));
    let far = Shop::open(&link.url).await;
    let redis_hit = async |cache: &Cache<u64, u64>| {
        cache.get(&0).await.unwrap();
        let began = Instant::now();
        for id in 1..=50 {
            cache.get(&id).await.unwrap();
        }
        began.elapsed().as_secs_f64() / 50.0
    };
    let row = sheet.row(
        "… a Redis hit, over a link of 10 ms",
        Unit::Seconds,
        Target::OfLimit(0.48),
    );
    row.record(SEAWALL, redis_hit(&far.pages).await);
    row.record_limit(PLAIN, redis_hit(&far.parts).await);
}

/// The invalidations are of parts that no page has read, and far more than the log remembers.
pub async fn unrelated_writes(sheet: &mut Sheet) {
    let redis = Redis::start();
    let shop = Shop::open(&redis.url()).await;
    shop.read_pages().await;
    let mut ticks = interval(Duration::from_millis(10));
    for tick in 0..3000 {
        ticks.tick().await;
        let ids = Vec::from_iter((0..50).map(|id| 1_000_000 + tick * 50 + id));
        for outcome in join_all(ids.iter().map(|id| shop.parts.invalidate(id))).await {
            outcome.unwrap();
        }
    }
    let newcomer = Shop::open(&redis.url()).await;
    for (label, shop) in [
        (
            "Hits left after 30 s of 5,000 unrelated invalidations a second",
            shop,
        ),
        ("… in Redis, for a new process", newcomer),
    ] {
        sheet
            .row(label, Unit::HitRatio, Target::AtLeast(0.99))
            .record(SEAWALL, shop.read_pages().await);
    }
}

/// Two cold processes each make 2,500 reads a second for 5 s, half of orders and half of customers.
/// Each query takes 10 ms, and an order's loader then reads a customer.
pub async fn cold_start(sheet: &mut Sheet) {
    let redis = Redis::start();
    let query = async |id: u64| {
        sleep(Duration::from_millis(10)).await;
        Ok::<_, Error>(Some(id))
    };
    let process = async |seed| {
        let wall = Seawall::connect(&redis.url()).await.unwrap();
        let customers: Cache<u64, u64> = wall.cache("customers").build(query).unwrap();
        let orders = wall.cache("orders").build_with(
            customers.clone(),
            move |customers, id: u64| async move {
                query(id).await?;
                Ok::<_, Error>(
                    customers
                        .get(&(id * 7 % 5000))
                        .await?
                        .map(|customer| *customer),
                )
            },
        );
        let (caches, mut random) = ([orders.unwrap(), customers], fastrand::Rng::with_seed(seed));
        let (mut ticks, mut reads) = (interval(Duration::from_millis(2)), Vec::new());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Burst);
        for read in 0..12_500 {
            if read % 5 == 0 {
                ticks.tick().await;
            }
            let (cache, id) = (caches[read % 2].clone(), random.u64(..5000));
            reads.push(tokio::spawn(async move { cache.get(&id).await.is_err() }));
        }
        join_all(reads)
            .await
            .into_iter()
            .filter(|has_failed| *has_failed.as_ref().unwrap())
            .count()
    };
    let began = Instant::now();
    let (first, second) = tokio::join!(process(1), process(2));
    let label = "Nested loaders in two cold processes: until 5 s of reads are answered";
    sheet
        .row(label, Unit::Seconds, Target::AtMost(6.0))
        .record(SEAWALL, began.elapsed().as_secs_f64());
    sheet
        .row("… errors", Unit::Count, Target::AtMost(0.0))
        .record(SEAWALL, (first + second) as f64);
}
