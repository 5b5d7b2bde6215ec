//! The calls and settings that no peer has, each with 2,000 keys and with ten times as many.

use std::convert::Infallible;
use std::hint::black_box;
use std::time::{Duration, Instant, SystemTime};

use harness::{Sheet, Size, Target, Unit};
use seawall::{Cache, CacheBuilder, Codec, RawBytes, Reloaded, Seawall, ValueCodec};
use testkit::{PATIENCE, Redis, eventually};
use tokio::task::block_in_place;
use tokio::time::sleep;

use crate::stopwatch::seconds_a_call;

const KEYS: u64 = 2000;
const CACHES: u64 = 100;
const VALUE_BYTES: usize = 2000;
const HOUR: Duration = Duration::from_secs(3600);

type Builder<C = Codec> = CacheBuilder<u64, Vec<u8>, C>;
type Bytes = Cache<u64, Vec<u8>>;

pub async fn round(sheet: &mut Sheet) {
    for size in [Size::Usual, Size::Tenfold] {
        let redis = Redis::start();
        let mut bench = Bench {
            sheet,
            redis: &redis,
            size,
            keys: KEYS * size as u64,
            wall: connect(&redis.url()).await,
            other: connect(&redis.url()).await,
        };
        bench.hits().await;
        bench.loads().await;
        bench.codecs().await;
        bench.conditional_loads().await;
        bench.invalidations().await;
        bench.deferred().await;
        bench.registry().await;
    }
}

struct Bench<'a> {
    sheet: &'a mut Sheet,
    redis: &'a Redis,
    size: Size,
    keys: u64,
    wall: Seawall,
    /// A second member.
    other: Seawall,
}

impl Bench<'_> {
    async fn hits(&mut self) {
        let (keys, cache) = (self.keys, |name| self.wall.cache(name).ttl(HOUR));
        let hit = async |builder: Builder| {
            let cache = build(builder, 20);
            read_all(&cache, keys).await;
            let get = async |number| _ = black_box(cache.get(&(number as u64 % keys)).await);
            block_in_place(|| seconds_a_call(1, get))
        };
        let deadline = |_: &_, _: &_| SystemTime::now() + HOUR;
        let plain = hit(cache("plain")).await;
        for (label, seconds) in [
            ("A local hit with `strict`", hit(cache("a").strict()).await),
            ("… `expires_at`", hit(cache("b").expires_at(deadline)).await),
            ("… `audit`", hit(cache("c").audit(10)).await),
        ] {
            self.record(label, seconds, Some(("without it", plain)));
        }
    }

    async fn loads(&mut self) {
        let (keys, cache) = (self.keys, |name| self.wall.cache(name));
        let load = async |builder: Builder| read_all(&build(builder, 20), keys).await;
        let plain = load(cache("loaded")).await;
        let tagged = load(cache("tagged").key_tags(|id| [format!("shop-{id}")])).await;
        let weighed = load(cache("weighed").weigher(|_, value: &Vec<u8>| value.len())).await;
        let cold = build(cache("warmed"), 20);
        let warmed = time(async { assert_eq!(cold.warm(0..keys).await.found, keys) }).await;
        let limit = Some(("a plain `get_many`", plain));
        self.record("Loading the keys with `key_tags`", tagged, limit);
        self.record("… with `weigher`", weighed, limit);
        self.record("… by `warm`", warmed, limit);
    }

    async fn codecs(&mut self) {
        let json = self.redis_hits("json", Codec::Json).await;
        let packed = self.redis_hits("packed", Codec::MessagePack).await;
        let raw = self.redis_hits("raw", RawBytes).await;
        let limit = Some(("as JSON", json));
        self.record("Reading them from Redis, as 2 kB of `RawBytes`", raw, limit);
        self.record("… as MessagePack", packed, limit);
    }

    async fn redis_hits(&self, name: &str, codec: impl ValueCodec<Vec<u8>> + Copy) -> f64 {
        let [first, second] =
            [&self.wall, &self.other].map(|wall| build(wall.cache(name).codec(codec), VALUE_BYTES));
        // In steps, so that no lease runs out while other batches are being encoded.
        for start in (0..self.keys).step_by(100) {
            first.get_many(start..start + 100).await;
        }
        // A reader gets its value before Redis does.
        let entry = format!("entry:{name}|");
        let stored = || self.redis.keys().concat().matches(&entry).count() as u64;
        eventually("every entry", async || stored() == self.keys).await;
        let seconds = read_all(&second, self.keys).await;
        assert_eq!(second.stats().redis_hits, self.keys);
        seconds
    }

    async fn conditional_loads(&mut self) {
        let ttl = Duration::from_millis(200);
        let reload = async |name, is_unchanged| {
            let load = async |is_unchanged, _, expired: Option<_>| {
                Ok::<_, Infallible>(match expired {
                    Some(_) if is_unchanged => Reloaded::Unchanged,
                    _ => Reloaded::Value(vec![7; VALUE_BYTES]),
                })
            };
            let builder = self.wall.cache(name).ttl(ttl).codec(RawBytes);
            let cache = builder.build_conditional(is_unchanged, load).unwrap();
            read_all(&cache, self.keys).await;
            sleep(ttl * 2).await;
            read_all(&cache, self.keys).await
        };
        let (unchanged, changed) = (reload("same", true).await, reload("new", false).await);
        let label = "Reloading them once they have expired, as `Unchanged`";
        self.record(label, unchanged, Some(("as new values", changed)));
    }

    async fn invalidations(&mut self) {
        let open = |wall: &Seawall| {
            ["prices", "pages"].map(|name| build(wall.cache(name).key_tags(|_| ["shop"]), 20))
        };
        let (own, others) = (open(&self.wall), open(&self.other));
        let (count, ids) = (self.keys, Vec::from_iter(0..self.keys));
        let fill = async || {
            for cache in own.iter().chain(&others) {
                read_all(cache, count).await;
            }
        };
        // On a new Redis, the first write waits for processes that it may not know of.
        own[0].invalidate(&0).await.unwrap();

        fill().await;
        let both = self.wall.invalidation().keys(&own[0], &ids);
        let seconds = time(async { both.keys(&own[1], &ids).send().await.unwrap() }).await;
        self.record("`invalidation` of them in two caches", seconds, None);
        fill().await;
        let seconds = time(async { self.wall.invalidate_tag("shop").await.unwrap() }).await;
        self.record("… `Seawall::invalidate_tag` of their tag", seconds, None);
    }

    async fn deferred(&mut self) {
        let proxy = self.redis.proxy();
        let wall = connect(&self.redis.url_via(&proxy)).await;
        let cache = build(wall.cache("deferred"), 20);
        proxy.refuse();
        proxy.cut();
        for id in 0..self.keys {
            cache.invalidate(&id).await.unwrap_err();
        }
        proxy.heal();
        let seconds = time(async { wall.flush().await.unwrap() }).await;
        let label = "`flush` of as many deferred calls, from when Redis is back";
        self.record(label, seconds, None);
    }

    async fn registry(&mut self) {
        let mut caches = Vec::new();
        for number in 0..CACHES * self.size as u64 {
            caches.push(build(self.wall.cache(format!("cache-{number}")), 20));
            read_all(caches.last().unwrap(), 1).await;
        }
        let seconds = time(async { _ = self.other.known_caches().await.unwrap() }).await;
        self.record("`known_caches`, with 100 caches", seconds, None);
        let forget = self.other.forget_cache(caches[0].invalidator());
        let seconds = time(async { forget.await.unwrap() }).await;
        self.record("… `forget_cache`", seconds, None);
    }

    fn record(&mut self, label: &str, seconds: f64, limit: Option<(&str, f64)>) {
        let row = self.sheet.row(label, Unit::Seconds, Target::None);
        row.record_at(self.size, seconds);
        if let (Size::Usual, Some((name, seconds))) = (self.size, limit) {
            row.record_limit(name, seconds);
        }
    }
}

async fn connect(url: &str) -> Seawall {
    let settings = Seawall::builder().timeout(PATIENCE);
    settings.connect(url).await.unwrap()
}

fn build(builder: Builder<impl ValueCodec<Vec<u8>>>, bytes: usize) -> Bytes {
    let load = async |bytes, ids: Vec<u64>| {
        Ok::<_, Infallible>(Vec::from_iter(ids.iter().map(|&id| (id, vec![7; bytes]))))
    };
    builder.build_batched_with(bytes, load).unwrap()
}

async fn read_all(cache: &Bytes, keys: u64) -> f64 {
    time(async { assert!(cache.get_many(0..keys).await.iter().all(Result::is_ok)) }).await
}

async fn time(work: impl Future<Output = ()>) -> f64 {
    let began = Instant::now();
    work.await;
    began.elapsed().as_secs_f64()
}
