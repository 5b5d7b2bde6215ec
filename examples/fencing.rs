//! The other half of fencing: a database that refuses the write of a holder who was too slow.
//!
//! ```text
//! cargo run --bin fencing -- redis://127.0.0.1 bank.db
//! ```
//!
//! It takes the lock, reads a balance, and asks how much to add. Suspend it there with Ctrl-Z, run
//! a second one to its end, and let the first go on with `fg`: its write is refused.

use std::time::Duration;

use anyhow::{bail, ensure};
use seawall::Locks;
use sqlx::SqlitePool;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS account (id INTEGER PRIMARY KEY, balance BIGINT, fence BIGINT);
    INSERT OR IGNORE INTO account VALUES (1, 0, 0);
";

/// The read raises the fence too, so that an older holder cannot write between it and our write.
const READ: &str = "UPDATE account SET fence = $1 WHERE id = 1 AND fence <= $1 RETURNING balance";
const WRITE: &str = "UPDATE account SET balance = $2 WHERE id = 1 AND fence = $1";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let [_, lock_url, file] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: fencing LOCK_URL DATABASE_FILE");
    };
    let locks = Locks::builder()
        .lease(Duration::from_secs(5))
        .connect(lock_url)
        .await?;
    let db = SqlitePool::connect(&format!("sqlite://{file}?mode=rwc")).await?;
    sqlx::raw_sql(SCHEMA).execute(&db).await?;

    let guard = locks.mutex("account:1").lock().await?;
    let token = i64::try_from(guard.token())?;
    let Some(&balance) = sqlx::query_scalar::<_, i64>(READ)
        .bind(token)
        .fetch_all(&db)
        .await?
        .first()
    else {
        bail!("refused: a later holder has been here");
    };

    println!("The balance is {balance}. Add how much?");
    let answer = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?;
    let balance = balance
        + answer
            .transpose()?
            .unwrap_or_default()
            .trim()
            .parse::<i64>()?;

    // Checking `guard.is_valid()` here would not do: the pause could come just after the check.
    let written = sqlx::query(WRITE)
        .bind(token)
        .bind(balance)
        .execute(&db)
        .await?;
    ensure!(
        written.rows_affected() == 1,
        "refused: a later holder has been here"
    );
    println!("The balance is now {balance}.");
    Ok(guard.unlock().await?)
}
