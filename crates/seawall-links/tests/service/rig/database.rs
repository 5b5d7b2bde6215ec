use std::fs;
use std::process::Command;

use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use tempfile::TempDir;
use testkit::{MariaDb, Postgres};

pub enum Engine {
    Sqlite,
    Postgres,
    MySql,
}

pub struct Database {
    pub url: String,
    pub postgres: Option<Postgres>,
    mysql: Option<MariaDb>,
    pub directory: TempDir,
}

/// What a command did.
#[derive(Debug)]
pub struct Run {
    pub succeeded: bool,
    pub out: String,
    pub err: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            succeeded: output.status.success(),
            out: String::from_utf8(output.stdout).unwrap(),
            err: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.succeeded, "{self:?}");
        self.out
    }

    #[track_caller]
    pub fn fails_with(&self, cause: &str) {
        assert!(!self.succeeded && self.err.contains(cause), "{self:?}");
    }
}

pub fn program(database_url: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_seawall-links"));
    command
        .env_clear()
        .env("SEAWALL_LINKS_DATABASE", database_url);
    command
}

impl Database {
    pub fn start(engine: Engine) -> Self {
        let directory = TempDir::new().unwrap();
        let postgres = matches!(engine, Engine::Postgres).then(Postgres::start);
        let mysql = matches!(engine, Engine::MySql).then(MariaDb::start);
        let url = (postgres.as_ref().map(Postgres::url))
            .or(mysql.as_ref().map(MariaDb::url))
            .unwrap_or(format!("sqlite://{}/links.db", directory.path().display()));
        Self {
            url,
            postgres,
            mysql,
            directory,
        }
    }

    /// Runs `seawall-links` on this database.
    pub fn run(&self, args: &[&str]) -> Run {
        Run::of(program(&self.url).current_dir(&self.directory).args(args))
    }

    pub fn import(&self, contents: impl AsRef<[u8]>, options: &[&str]) -> Run {
        fs::write(self.directory.path().join("input"), contents).unwrap();
        self.run(&[&["import", "input"], options].concat())
    }

    pub async fn connect(&self) -> AnyConnection {
        sqlx::any::install_default_drivers();
        AnyConnection::connect(&self.url).await.unwrap()
    }

    /// Returns the connection, which may be within a transaction.
    pub async fn execute(&self, sql: &'static str) -> AnyConnection {
        let mut connection = self.connect().await;
        sqlx::raw_sql(sql).execute(&mut connection).await.unwrap();
        connection
    }

    pub async fn count(&self, rows: &str) -> i64 {
        let count = sqlx::query_scalar(AssertSqlSafe(format!("SELECT COUNT(*) FROM {rows}")));
        count.fetch_one(&mut self.connect().await).await.unwrap()
    }

    /// Stops the server. SQLite, which has none, loses its table of links.
    pub async fn fail(&mut self) {
        match (&mut self.postgres, &mut self.mysql) {
            (Some(postgres), _) => postgres.stop(),
            (_, Some(mysql)) => mysql.stop(),
            _ => _ = self.execute("ALTER TABLE links RENAME TO away").await,
        }
    }

    pub async fn recover(&mut self) {
        match (&mut self.postgres, &mut self.mysql) {
            (Some(postgres), _) => postgres.restart(),
            (_, Some(mysql)) => mysql.restart(),
            _ => _ = self.execute("ALTER TABLE away RENAME TO links").await,
        }
    }
}
