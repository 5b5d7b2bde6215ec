//! Redis hits of large values over a link of 100 Mbit/s, with and without `compress_over`.

use std::convert::Infallible;
use std::time::Instant;

use harness::{SEAWALL, Sheet, Target, Unit};
use seawall::{Cache, Seawall};
use serde_json::{Value, json};
use testkit::{PATIENCE, Redis};

const BYTES_A_SECOND: u32 = 100_000_000 / 8;
const KEYS: u64 = 200;
const WORDS: [&str; 12] = [
    "sand", "woven", "bag", "kept", "the", "water", "out", "of", "our", "cellar", "during", "storm",
];

/// About 40 kB of reviews, with random words and numbers.
fn page(id: u64) -> Value {
    let mut random = fastrand::Rng::with_seed(id);
    let review = |_| {
        let text = Vec::from_iter((0..30).map(|_| WORDS[random.usize(..WORDS.len())])).join(" ");
        json!({ "author": random.u64(..), "stars": random.u8(1..=5), "text": text })
    };
    (0..200).map(review).collect()
}

pub async fn round(sheet: &mut Sheet) {
    let rate = async |compress_over| {
        let redis = Redis::start();
        let proxy = redis.proxy();
        proxy.throttle_replies(BYTES_A_SECOND);
        let open = async |url: String| -> Cache<u64, Value> {
            let wall = Seawall::builder()
                .timeout(PATIENCE)
                .connect(&url)
                .await
                .unwrap();
            let pages = wall.cache("pages").compress_over(compress_over);
            pages
                .build(async |id| Ok::<_, Infallible>(Some(page(id))))
                .unwrap()
        };
        open(redis.url()).await.get_many(0..KEYS).await;
        let far = open(redis.url_via(&proxy)).await;
        let began = Instant::now();
        far.get_many(0..KEYS).await;
        assert_eq!(far.stats().redis_hits, KEYS);
        KEYS as f64 / began.elapsed().as_secs_f64()
    };
    let row = sheet.row(
        "Redis hits with `compress_over`, 40 kB of JSON over 100 Mbit/s",
        Unit::PerSecond,
        Target::None,
    );
    row.record(SEAWALL, rate(1000).await);
    row.record_limit("without it", rate(usize::MAX).await);
}
