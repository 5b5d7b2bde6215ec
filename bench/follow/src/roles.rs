//! The parts that this program plays as a child.

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use harness::SEAWALL;
use redis::AsyncTypedCommands;
use seawall::Seawall;
use seawall_follow::{Follower, Rule};
use sqlx::PgPool;
use testkit::Role;

use crate::fleet::PROBES;

pub fn unix_seconds() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

pub async fn play(mut role: Role) -> ExitCode {
    let (redis, database) = (role.arg(0).to_owned(), role.arg(1).to_owned());
    match role.name() {
        "follower" => {
            // It is paused at times, which is no outage of Redis.
            let wall = Seawall::builder()
                .timeout(Duration::from_secs(20))
                .connect(&redis)
                .await
                .unwrap();
            let follower =
                Follower::builder(&wall, &database).rule(Rule::key("products", "products", ["id"]));
            let follower = follower.start().await.unwrap();
            follower.caught_up().await.unwrap();
            role.say(std::process::id().to_string());
            role.hear().await;
        }
        SEAWALL => {
            let (wall, db) = (
                Seawall::connect(&redis).await.unwrap(),
                PgPool::connect(&database).await.unwrap(),
            );
            let cache = wall.cache("products").ttl(Duration::from_secs(3600));
            let cache = cache.build(move |id: i64| {
                let (query, db) = (
                    sqlx::query_scalar("SELECT version FROM products WHERE id = $1"),
                    db.clone(),
                );
                async move { query.bind(id).fetch_optional(&db).await }
            });
            let cache: seawall::Cache<i64, i64> = cache.unwrap();
            cache.get_many(0..PROBES + 2).await;
            watch(role, async |id| {
                *cache.get(&id).await.unwrap().unwrap() == 0
            })
            .await;
        }
        _ => {
            let client = redis::Client::open(redis).unwrap();
            let mut connection = client.get_multiplexed_async_connection().await.unwrap();
            for id in 0..PROBES + 2 {
                connection.set(format!("products:{id}"), 0).await.unwrap();
            }
            watch(role, async |id| {
                connection.exists(format!("products:{id}")).await.unwrap()
            })
            .await;
        }
    }
    ExitCode::SUCCESS
}

/// Reads each row that the parent names every millisecond, until its old value is gone. Says when
/// the read began that found it gone.
async fn watch(mut role: Role, mut has_old_value: impl AsyncFnMut(i64) -> bool) {
    role.say("ready");
    loop {
        let line = role.hear().await;
        let (first, end) = line.split_once(' ').unwrap();
        let mut times = Vec::new();
        for id in first.parse().unwrap()..end.parse().unwrap() {
            let mut began = unix_seconds();
            while has_old_value(id).await {
                tokio::time::sleep(Duration::from_millis(1)).await;
                began = unix_seconds();
            }
            times.push(began.to_string());
        }
        role.say(times.join(" "));
    }
}
