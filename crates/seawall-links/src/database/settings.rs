//! From the `--database` URL to pools of connections.

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;
use sqlx::mysql::MySqlConnectOptions;
use sqlx::pool::PoolOptions;
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, Executor, SqliteConnection};
use url::Url;

use super::ROWS_PER_STATEMENT;
use super::backend::{Backend, Pool, with_backend};

pub const CONNECTIONS_PER_POOL: u32 = 8;
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
const SQLITE_BUSY_TIMEOUT: Duration = Duration::from_secs(20);
const SQLITE_BUSY: &str = "5";

/// What a pool's connections are set up for.
#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    General,
    /// One connection that writes many rows.
    Bulk,
}

#[derive(Clone)]
pub struct Settings {
    /// It may hold a password, so no message repeats it.
    pub url: Url,
    options: Backend<PgConnectOptions, MySqlConnectOptions, SqliteConnectOptions>,
}

impl Settings {
    /// `may_create` says whether a SQLite file that doesn't exist is acceptable.
    pub fn parse(text: &str, may_create: bool) -> anyhow::Result<Self> {
        const FORMS: &str = "postgres://HOST/NAME, mysql://HOST/NAME or sqlite://FILE";
        let url = match text.strip_prefix("sqlite:") {
            Some(file) => sqlite_url(file, may_create)?,
            None => (seawall::sqlx_url(text)
                .ok()
                .and_then(|url| url.parse().ok()))
            .with_context(|| format!("--database must be {FORMS}"))?,
        };
        let options = match url.scheme() {
            // PgBouncer turns away a client that asks for extra float digits.
            "postgres" | "postgresql" => {
                Backend::Postgres(PgConnectOptions::from_url(&url)?.extra_float_digits(None))
            }
            "mysql" | "mariadb" => Backend::MySql(MySqlConnectOptions::from_url(&url)?),
            "sqlite" => Backend::Sqlite(SqliteConnectOptions::from_url(&url)?),
            _ => bail!("--database must be {FORMS}"),
        };
        Ok(Self { url, options })
    }

    /// Connects once. A pool would try until its time was up, and then not say why it failed.
    pub async fn check_connection(&self) -> anyhow::Result<()> {
        const FAILED: &str = "cannot connect to the database";
        match &self.options {
            Backend::Sqlite(options) => {
                use_write_ahead_log(options.connect().await.context(FAILED)?).await
            }
            server => with_backend!(server, options => {
                Ok(options.connect().await.context(FAILED)?.close().await?)
            }),
        }
    }

    pub fn pool(&self, workload: Workload) -> Pool {
        match self.options.clone() {
            Backend::Postgres(options) => {
                Backend::Postgres(pool_options(workload).connect_lazy_with(options))
            }
            Backend::MySql(options) => {
                let pool = pool_options::<sqlx::MySql>(workload).after_connect(|connection, _| {
                    // This ends the transaction of a process that freezes.
                    let limit = connection.execute("SET SESSION wait_timeout = 60");
                    Box::pin(async { limit.await.map(drop) })
                });
                Backend::MySql(pool.connect_lazy_with(options))
            }
            Backend::Sqlite(options) => {
                let options = tune_sqlite(options, workload);
                Backend::Sqlite(pool_options(workload).connect_lazy_with(options))
            }
        }
    }
}

fn pool_options<DB: sqlx::Database>(workload: Workload) -> PoolOptions<DB> {
    let connections = match workload {
        Workload::General => CONNECTIONS_PER_POOL,
        Workload::Bulk => 1,
    };
    PoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(ACQUIRE_TIMEOUT)
        .idle_timeout(IDLE_TIMEOUT)
}

fn tune_sqlite(options: SqliteConnectOptions, workload: Workload) -> SqliteConnectOptions {
    // Without `temp_store`, each statement of many rows writes its own journal to a file.
    let options = (options.busy_timeout(SQLITE_BUSY_TIMEOUT)).pragma("temp_store", "MEMORY");
    let options = options.row_buffer_size(ROWS_PER_STATEMENT);
    match workload {
        Workload::General => options.pragma("journal_size_limit", "67108864"),
        // Each transaction touches most pages of the index of slugs. So those stay in memory, and
        // several transactions share a checkpoint.
        Workload::Bulk => options
            .pragma("cache_size", "-80000")
            .pragma("wal_autocheckpoint", "50000"),
    }
}

fn sqlite_url(rest: &str, may_create: bool) -> anyhow::Result<Url> {
    let rest = rest.strip_prefix("//").unwrap_or(rest);
    let (file, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_file = !(file.is_empty() || file == ":memory:" || query.contains("mode=memory"));
    ensure!(is_file, "SQLite needs a file, as in sqlite://links.db");
    // In a URL, the start of a relative path would be read as a host.
    let file = std::path::absolute(&*percent_decode_str(file).decode_utf8_lossy())?;
    if !file.exists() {
        ensure!(
            may_create,
            "there is no database at {file:?}: see --database"
        );
        tracing::info!("creating the database {file:?}");
    }
    let path = Url::from_file_path(file)
        .ok()
        .context("the file's path is no URL")?;
    let mut url = Url::parse(&format!("sqlite://{}?{query}", path.path()))?;
    if !query.contains("mode=") {
        url.query_pairs_mut().append_pair("mode", "rwc");
    }
    Ok(url)
}

/// The write-ahead log lets redirects read while others write. SQLite doesn't wait for the lock
/// that switching to it needs, so this tries again while the file is busy.
async fn use_write_ahead_log(mut connection: SqliteConnection) -> anyhow::Result<()> {
    let began = Instant::now();
    while let Err(error) = connection.execute("PRAGMA journal_mode = WAL").await {
        let code = error.as_database_error().and_then(|error| error.code());
        if code.is_none_or(|code| code != SQLITE_BUSY) || began.elapsed() > ACQUIRE_TIMEOUT {
            return Err(error).context("cannot use the SQLite file");
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(connection.close().await?)
}
