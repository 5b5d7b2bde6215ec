//! Something else writes over Seawall's keys and into its channels.

use std::time::Duration;

use redis::{Connection, cmd};
use seawall::Locks;
use testkit::{Redis, eventually, in_time};
use tokio::time::timeout;

use crate::shop::Shop;

fn damage(redis: &mut Connection, key: &str, random: &mut fastrand::Rng) {
    let junk: Vec<u8> = match random.u8(..3) {
        0 => b"18446744073709551615".to_vec(),
        1 => b"-1".to_vec(),
        _ => (0..random.usize(..80)).map(|_| random.u8(..)).collect(),
    };
    let field: Option<Vec<u8>> = cmd("HRANDFIELD").arg(key).query(redis).unwrap_or(None);
    let mut commands = redis::pipe();
    match random.u8(..20) {
        0 => commands.set(key, &junk),
        // Those that don't suit the key's type fail.
        _ => commands
            .setrange(key, random.isize(0..60), &junk)
            .hset(key, field.unwrap_or_default(), &junk)
            .rpush(key, &junk)
            .zadd(key, &junk, random.f64() * 1e19),
    };
    let _ = commands.exec(redis);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn no_damage_panics_or_hangs_and_a_flush_mends_it() {
    let (redis, shop) = (Redis::start(), Shop::with_rows(8));
    let (url, mut connection) = (redis.url(), redis.connection());
    let (writer, reader) = (shop.member(&url).await, shop.member(&url).await);
    let locks = Locks::connect(&testkit::without_restart_wait(&url))
        .await
        .unwrap();
    let mut random = fastrand::Rng::with_seed(1);

    for round in 0..300 {
        let moment = Duration::from_millis(5);
        let _guard = timeout(moment, locks.mutex(round.to_string()).lock()).await;
        if let Some(key) = random.choice(redis.keys()) {
            damage(&mut connection, &key, &mut random);
        }
        for channel in redis.query::<Vec<String>>(&["PUBSUB", "CHANNELS"]) {
            let kind = random.choice(["changes", "acknowledged", "wake"]).unwrap();
            let list = random.choice(["1", "1,", "1,2"]).unwrap();
            let message = format!("{kind}:{list}:{}:{round}", random.u64(..));
            redis.run(&["PUBLISH", &channel, &message]);
        }
        let _ = timeout(moment, shop.write(&writer, round % 8)).await;
        let _ = in_time("a listing", locks.list()).await;
        // Damaged bytes may be a value too, so the answer may be wrong, but never an error.
        in_time("a read", shop.is_current(&reader)).await;
        if round % 15 == 14 {
            redis.run(&["FLUSHALL"]);
        }
    }

    eventually("a clear", async || writer.clear().await.is_ok()).await;
    shop.assert_current(&reader).await;
    eventually("a local hit", async || {
        let hits = reader.stats().local_hits;
        shop.is_current(&reader).await && reader.stats().local_hits > hits
    })
    .await;
    let _guard = in_time("a lock", locks.mutex("last").lock()).await.unwrap();
}
