//! The commands that look for the namespaces in use, with 10 of them and with 100.

use std::convert::Infallible;

use harness::programs::seconds;
use harness::{Sheet, Size, Target, Unit};
use seawall::Seawall;
use testkit::Redis;

use crate::seawall;

const NAMESPACES: usize = 10;

pub async fn round(sheet: &mut Sheet) {
    for size in [Size::Usual, Size::Tenfold] {
        let (redis, mut members) = (Redis::start(), Vec::new());
        for number in 0..NAMESPACES * size as usize {
            let settings = Seawall::builder().namespace(format!("shop-{number}"));
            let wall = settings.connect(&redis.url()).await.unwrap();
            let load = async |id: u64| Ok::<_, Infallible>(Some(id));
            let cache = wall.cache("products").build(load).unwrap();
            cache.get_many(0..100).await;
            members.push((wall, cache));
        }
        for (wall, _) in &members {
            let has_reported = async || !wall.fleet().await.unwrap().processes.is_empty();
            testkit::eventually("the member's report", has_reported).await;
        }
        for words in ["top --once", "cache list"].repeat(3) {
            let label = format!("`{words}`, finding 10 namespaces");
            let seconds = seconds(seawall(words).env("SEAWALL_URL", redis.url()));
            let row = sheet.row(&label, Unit::Seconds, Target::None);
            row.record_at(size, seconds);
        }
    }
}
