//! A flash sale: many buyers in many processes, and exactly the stock is sold.
//!
//! ```text
//! for i in 1 2 3 4; do cargo run --bin tickets -- redis://127.0.0.1 sale.db & done; wait
//! ```
//!
//! Each process prints the seats that it sold. Together they are 1 to 200, each once.

use anyhow::bail;
use seawall::{Locks, Mutex};
use sqlx::SqlitePool;
use tokio::task::JoinSet;

const STOCK: i64 = 200;
const BUYERS: usize = 8;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let [_, lock_url, file] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: tickets LOCK_URL DATABASE_FILE");
    };
    let locks = Locks::connect(lock_url).await?;
    let db = SqlitePool::connect(&format!("sqlite://{file}?mode=rwc")).await?;
    let schema = "CREATE TABLE IF NOT EXISTS sale (seat INTEGER NOT NULL)";
    sqlx::query(schema).execute(&db).await?;

    let buyers = (0..BUYERS).map(|_| buy_until_sold_out(locks.mutex("tickets"), db.clone()));
    let outcomes = JoinSet::from_iter(buyers).join_all().await;
    outcomes.into_iter().collect()
}

async fn buy_until_sold_out(mutex: Mutex, db: SqlitePool) -> anyhow::Result<()> {
    loop {
        let guard = mutex.lock().await?;
        let sold = guard.run(sell_next_seat(&db)).await??;
        guard.unlock().await?;
        match sold {
            Some(seat) => println!("sold seat {seat}"),
            None => return Ok(()),
        }
    }
}

/// Checks, then acts. Without the lock, two buyers would get one seat.
async fn sell_next_seat(db: &SqlitePool) -> sqlx::Result<Option<i64>> {
    let count = sqlx::query_scalar("SELECT count(*) FROM sale");
    let sold: i64 = count.fetch_one(db).await?;
    if sold >= STOCK {
        return Ok(None);
    }
    let insert = sqlx::query("INSERT INTO sale VALUES (?)");
    insert.bind(sold + 1).execute(db).await?;
    Ok(Some(sold + 1))
}
