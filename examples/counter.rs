//! Read, add one, write: the smallest race there is, and the mutex that ends it.
//!
//! ```text
//! for i in 1 2 3 4; do cargo run --bin counter -- redis://127.0.0.1 & done; wait
//! redis-cli get counter    # 4000
//! ```
//!
//! A second URL keeps the lock somewhere else than the counter.

use anyhow::Context;
use redis::{AsyncConnectionConfig, AsyncTypedCommands};
use seawall::Locks;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut urls = std::env::args().skip(1);
    let data_url = urls.next().context("usage: counter REDIS_URL [LOCK_URL]")?;
    let locks = Locks::connect(&urls.next().unwrap_or(data_url.clone())).await?;
    let unhurried = AsyncConnectionConfig::new().set_response_timeout(None);
    let mut redis = redis::Client::open(data_url)?
        .get_multiplexed_async_connection_with_config(&unhurried)
        .await?;

    for _ in 0..1000 {
        let guard = locks.mutex("counter-lock").lock().await?;
        let add_one = async {
            let count = redis.get_int("counter").await?.unwrap_or(0);
            redis.set("counter", count + 1).await
        };
        guard.run(add_one).await??;
        guard.unlock().await?;
    }
    Ok(())
}
