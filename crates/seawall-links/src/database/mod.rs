//! One way to talk to PostgreSQL, MySQL and SQLite.

mod schema;
mod sql;

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;
use seawall::Locks;
use sqlx::any::AnyPoolOptions;
use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyConnection, AnyPool, Connection, Executor};
use url::Url;

pub use self::sql::{ROWS_A_STATEMENT, Sql};

pub type Transaction = sqlx::Transaction<'static, Any>;

/// How long a process that is killed keeps its locks.
const LEASE: Duration = Duration::from_secs(5);
pub const CONNECTIONS_A_POOL: u32 = 8;
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);

/// Without `temp_store`, each statement of many rows writes its own journal to a file.
const SQLITE: &str = "PRAGMA busy_timeout = 20000; PRAGMA temp_store = MEMORY; \
                      PRAGMA journal_size_limit = 67108864";
/// Each transaction touches most pages of the index of slugs. So they stay in memory, and several
/// transactions share a checkpoint.
const SQLITE_BULK: &str = "PRAGMA busy_timeout = 20000; PRAGMA temp_store = MEMORY; \
                           PRAGMA cache_size = -80000; PRAGMA wal_autocheckpoint = 50000";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Dialect {
    Postgres,
    MySql,
    Sqlite,
}

impl Dialect {
    pub fn of(connection: &AnyConnection) -> Self {
        match connection.backend_name() {
            "PostgreSQL" => Self::Postgres,
            "MySQL" => Self::MySql,
            _ => Self::Sqlite,
        }
    }
}

#[derive(Clone)]
pub struct Database {
    pub pool: AnyPool,
    pub locks: Locks,
    pub dialect: Dialect,
}

impl Database {
    /// Connects, and brings the schema up to date. `may_create` is for a SQLite file.
    pub async fn open(url: &str, may_create: bool) -> anyhow::Result<Self> {
        sqlx::any::install_default_drivers();
        let (url, dialect) = read_url(url, may_create)?;
        let pool = pool_options(SQLITE).connect_lazy(url.as_str())?;
        // Unlike the pool, which tries until its time is up, this says why it fails.
        let mut first = AnyConnection::connect(url.as_str())
            .await
            .context("cannot connect to the database")?;
        if dialect == Dialect::Sqlite {
            use_write_ahead_log(&mut first).await?;
        }
        first.close().await?;
        let locks = Locks::builder().namespace("links").lease(LEASE);
        let locks = locks.connect(url.as_str()).await?;
        let database = Self {
            pool,
            locks,
            dialect,
        };
        schema::migrate(&database).await?;
        Ok(database)
    }

    /// Another pool, for work that must not wait behind the rest.
    pub fn separate_pool(&self) -> AnyPool {
        pool_options(SQLITE).connect_lazy_with((*self.pool.connect_options()).clone())
    }

    /// The same database, by one connection that is set up for writing many rows.
    pub fn for_bulk(&self) -> Self {
        let options = pool_options(SQLITE_BULK).max_connections(1);
        Self {
            pool: options.connect_lazy_with((*self.pool.connect_options()).clone()),
            ..self.clone()
        }
    }

    /// Gives back the room that SQLite's log took. If that fails, a later checkpoint does.
    pub async fn end_bulk(self) {
        if self.dialect == Dialect::Sqlite {
            let _ = self.pool.execute("PRAGMA wal_checkpoint(TRUNCATE)").await;
        }
        self.pool.close().await;
    }

    pub async fn connection(&self) -> sqlx::Result<PoolConnection<Any>> {
        self.pool.acquire().await
    }

    /// Begins a transaction once all others on the one-row `table` have ended, in every process.
    /// It then sees all that they wrote, at each database's default isolation level.
    pub async fn take_turn(&self, table: &'static str) -> sqlx::Result<Transaction> {
        let mut transaction = self.pool.begin().await?;
        if self.dialect == Dialect::Postgres {
            // A process that freezes must not keep the turn.
            let limit = "SET LOCAL idle_in_transaction_session_timeout = '30s'";
            transaction.execute(limit).await?;
        }
        let take = Sql::new("UPDATE ").push(table).push(" SET turn = turn + 1");
        take.run(&mut transaction).await?;
        Ok(transaction)
    }

    /// What this database's keys in Redis and rows in the outbox go by.
    pub async fn namespace(&self) -> sqlx::Result<String> {
        let read = Sql::new("SELECT namespace FROM link_state");
        let (namespace,) = read.one(&mut *self.connection().await?).await?;
        Ok(namespace)
    }

    /// Gives the locks back, unless the database is away.
    pub async fn close(&self) {
        let closing = async {
            self.locks.shutdown().await;
            self.pool.close().await;
        };
        let _ = tokio::time::timeout(LEASE, closing).await;
    }
}

fn read_url(text: &str, may_create: bool) -> anyhow::Result<(Url, Dialect)> {
    const FORMS: &str = "postgres://HOST/NAME, mysql://HOST/NAME or sqlite://FILE";
    // No message repeats the text: it may hold a password.
    if let Some(file) = text.strip_prefix("sqlite:") {
        return Ok((sqlite_url(file, may_create)?, Dialect::Sqlite));
    }
    let url = Url::parse(text).with_context(|| format!("--database must be {FORMS}"))?;
    let dialect = match url.scheme() {
        "postgres" | "postgresql" => Dialect::Postgres,
        "mysql" | "mariadb" => Dialect::MySql,
        _ => bail!("--database must be {FORMS}"),
    };
    Ok((seawall::sqlx_url(text)?.parse()?, dialect))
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

fn pool_options(for_sqlite: &'static str) -> AnyPoolOptions {
    AnyPoolOptions::new()
        .max_connections(CONNECTIONS_A_POOL)
        .acquire_timeout(ACQUIRE_TIMEOUT)
        .idle_timeout(Duration::from_secs(20))
        .after_connect(move |connection, _| {
            Box::pin(async move {
                let settings = match Dialect::of(connection) {
                    Dialect::Postgres => return Ok(()),
                    // This ends the transaction of a process that freezes.
                    Dialect::MySql => "SET SESSION wait_timeout = 60",
                    Dialect::Sqlite => for_sqlite,
                };
                connection.execute(settings).await.map(drop)
            })
        })
}

/// Lets redirects read while others write. SQLite doesn't wait for the lock that the switch needs.
async fn use_write_ahead_log(connection: &mut AnyConnection) -> anyhow::Result<()> {
    let began = Instant::now();
    while let Err(error) = connection.execute("PRAGMA journal_mode = WAL").await {
        let code = error.as_database_error().and_then(|error| error.code());
        if code.is_none_or(|code| code != "5") || began.elapsed() > ACQUIRE_TIMEOUT {
            return Err(error).context("cannot use the SQLite file");
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}
