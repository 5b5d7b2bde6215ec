//! Settings that must change together. Each is cached on its own, and a read-write lock keeps
//! readers from seeing one old and one new.
//!
//! ```text
//! for i in 1 2 3; do cargo run --bin config -- redis://127.0.0.1 config.db read & done
//! cargo run --bin config -- redis://127.0.0.1 config.db write; wait
//! ```
//!
//! The writer lowers `price` and raises `discount`, so that they always add up to 100. Readers
//! print each pair that they see, and fail on one that does not.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use seawall::{Cache, Error, RwLock, Seawall};
use sqlx::SqlitePool;
use tokio::time::sleep;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS setting (name TEXT PRIMARY KEY, value BIGINT);
    INSERT OR IGNORE INTO setting VALUES ('price', 100), ('discount', 0);
";
const LAST_DISCOUNT: i64 = 20;

type Settings = Cache<String, i64>;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let [_, url, file, role] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: config REDIS_URL DATABASE_FILE read|write");
    };
    let db = SqlitePool::connect(&format!("sqlite://{file}?mode=rwc")).await?;
    sqlx::raw_sql(SCHEMA).execute(&db).await?;

    // In an outage a cache serves stale values, so a Redis that is only slow must not count as one.
    let patient = Seawall::builder().timeout(Duration::from_secs(5));
    let wall = patient.connect(url).await?;
    let lock = wall.locks().rwlock("settings");
    let settings: Settings = wall.cache("settings").build_with(db.clone(), load)?;
    let outcome = match role.as_str() {
        "read" => read(&lock, &settings).await,
        "write" => write(&wall, &lock, &settings, &db).await,
        _ => bail!("the role is `read` or `write`"),
    };
    wall.shutdown().await?;
    outcome
}

async fn load(db: SqlitePool, name: String) -> sqlx::Result<Option<i64>> {
    let select = sqlx::query_scalar("SELECT value FROM setting WHERE name = ?");
    select.bind(name).fetch_optional(&db).await
}

async fn read(lock: &RwLock, settings: &Settings) -> anyhow::Result<()> {
    let get = async |name: &str| settings.get(name).await?.context("a setting is missing");
    let mut seen = None;
    while seen != Some(LAST_DISCOUNT) {
        let guard = lock.read().await?;
        let both = async { anyhow::Ok((*get("price").await?, *get("discount").await?)) };
        let (price, discount) = guard.run(both).await??;
        guard.unlock().await?;

        ensure!(price + discount == 100, "saw {price} with {discount}");
        if seen.replace(discount) != Some(discount) {
            println!("price {price}, discount {discount}");
        }
        sleep(Duration::from_millis(1)).await;
    }
    Ok(())
}

async fn write(
    wall: &Seawall,
    lock: &RwLock,
    settings: &Settings,
    db: &SqlitePool,
) -> anyhow::Result<()> {
    let set = async |name: &str, value: i64| {
        let update = sqlx::query("UPDATE setting SET value = ? WHERE name = ?");
        update.bind(value).bind(name).execute(db).await?;
        settings
            .invalidate(name)
            .await
            .or_else(Error::accept_deferred)?;
        anyhow::Ok(())
    };
    for discount in 1..=LAST_DISCOUNT {
        let guard = lock.write().await?;
        let both = async {
            set("price", 100 - discount).await?;
            set("discount", discount).await?;
            // Readers must not get the lock while an invalidation still waits for Redis.
            anyhow::Ok(wall.flush().await?)
        };
        guard.run(both).await??;
        guard.unlock().await?;
    }
    Ok(())
}
