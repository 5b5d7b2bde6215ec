//! The drill's own table, from its creation to its removal.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor};
use tempfile::TempDir;
use tokio::time::timeout;

use super::retry_briefly;

/// Ids `0..ROWS` exist.
pub const ROWS: u64 = 10_000;
const TIME_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone, Serialize, Deserialize)]
pub struct Location {
    pub url: String,
    /// Made of letters, digits and `_` by the drill, so safe in SQL.
    pub name: String,
}

pub struct Table {
    pub location: Location,
    pub engine: &'static str,
    /// Holds the SQLite file, if no database was named.
    _directory: Option<TempDir>,
}

impl Table {
    /// Creates the table, empty, at `url` or else in a temporary SQLite file.
    pub async fn create(url: Option<&str>, id: &str) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let name = format!("seawall_drill_{id}");
        let (url, engine, directory) = match url {
            Some(url) => {
                let engine = engine_of(url)?;
                (seawall::sqlx_url(url)?, engine, None)
            }
            None => {
                let directory = TempDir::with_prefix("seawall-drill-")
                    .context("cannot make a directory for the SQLite file")?;
                let file = std::path::absolute(directory.path())?.join("shop.db");
                let file = url::Url::from_file_path(file).expect("an absolute path");
                (
                    format!("sqlite://{}?mode=rwc", file.path()),
                    "SQLite",
                    Some(directory),
                )
            }
        };
        // With a write-ahead log, a write doesn't block the readers.
        let journal = if directory.is_some() {
            "PRAGMA journal_mode = WAL;"
        } else {
            ""
        };
        let create = format!(
            "{journal} CREATE TABLE {name} \
             (id BIGINT PRIMARY KEY, name VARCHAR(40) NOT NULL, version BIGINT NOT NULL)"
        );
        let table = Self {
            location: Location { url, name },
            engine,
            _directory: directory,
        };
        let created = table.execute(create).await;
        created.with_context(|| format!("cannot create the drill's table in {engine}"))?;
        Ok(table)
    }

    pub async fn fill(&self) -> Result<()> {
        let row = |id| format!("({id}, 'Product {id}', 0)");
        let rows = (0..ROWS).map(row).collect::<Vec<_>>().join(", ");
        let insert = format!("INSERT INTO {} VALUES {rows}", self.location.name);
        self.execute(insert)
            .await
            .context("cannot fill the drill's table")
    }

    pub async fn remove(self) -> Result<()> {
        let name = &self.location.name;
        // The database may go on counting the drill's connections for a moment, and refuse another.
        let dropped = retry_briefly(|| self.execute(format!("DROP TABLE IF EXISTS {name}"))).await;
        dropped.with_context(|| format!("the table {name} is left behind"))
    }

    /// A pool that is refused connections would try for half a minute, and not say why.
    pub async fn check_room_for(&self, connections: u32) -> Result<()> {
        let open = (0..connections).map(|_| AnyConnection::connect(&self.location.url));
        let open_and_close = async {
            let opened = try_join_all(open).await?;
            try_join_all(opened.into_iter().map(Connection::close)).await
        };
        let checked = in_time(open_and_close).await.map(drop);
        checked.with_context(|| format!("cannot open {connections} connections to the database"))
    }

    /// Runs `sql` on a new connection, which no earlier failure can have broken.
    async fn execute(&self, sql: String) -> Result<()> {
        in_time(async {
            let mut connection = AnyConnection::connect(&self.location.url).await?;
            connection.execute(AssertSqlSafe(sql)).await?;
            connection.close().await
        })
        .await
    }
}

async fn in_time<T>(work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    let done = timeout(TIME_LIMIT, work).await;
    // sqlx's messages already end with their causes.
    done.map_err(|_| anyhow!("no answer within {TIME_LIMIT:?}"))?
        .map_err(|error| anyhow!("{error}"))
}

fn engine_of(url: &str) -> Result<&'static str> {
    // The text is never quoted: in a malformed URL the password could be anywhere.
    let url = url::Url::parse(url).context("--database is not a URL")?;
    match url.scheme() {
        _ if url.path().contains('@') => {
            bail!("--database has an @ after the host: percent-encode the password")
        }
        "postgres" | "postgresql" => Ok("PostgreSQL"),
        "mysql" | "mariadb" => Ok("MySQL"),
        _ => bail!("--database must begin with postgres:// or mysql://"),
    }
}
