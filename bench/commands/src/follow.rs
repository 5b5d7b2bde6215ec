//! `seawall follow` on each kind of source, with 10 tables and with 100.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Instant;

use harness::programs::{output, seconds};
use harness::{Sheet, Size, Target, Unit};
use tempfile::TempDir;
use testkit::{Daemon, MariaDb, Postgres, Redis};

use crate::seawall;

const TABLES: usize = 10;
/// Ten times as many are still too few for the follower to clear the cache instead.
const ROWS: usize = 5000;

enum Database {
    Postgres(Postgres),
    MariaDb(MariaDb),
    Sqlite(TempDir),
}

pub async fn round(sheet: &mut Sheet) {
    for size in [Size::Usual, Size::Tenfold] {
        let mut record = |label: &str, seconds| {
            let row = sheet.row(label, Unit::Seconds, Target::None);
            row.record_at(size, seconds);
        };
        let sources: [(_, fn() -> _, _); 4] = [
            ("PostgreSQL's log", Database::postgres, false),
            ("MariaDB's binlog", Database::mariadb, false),
            ("PostgreSQL's triggers", Database::postgres, true),
            ("SQLite's triggers", Database::sqlite, true),
        ];
        for (source, start, has_triggers) in sources {
            measure(source, &start(), has_triggers, size, &mut record);
        }
    }
}

fn measure(
    source: &str,
    database: &Database,
    has_triggers: bool,
    size: Size,
    record: &mut impl FnMut(&str, f64),
) {
    let (redis, tables) = (Redis::start(), 0..TABLES * size as usize);
    let create = |n| format!("CREATE TABLE t{n} (id BIGINT PRIMARY KEY, version BIGINT);");
    let rows = Vec::from_iter((0..ROWS * size as usize).map(|id| format!("({id},0)")));
    database.run(&String::from_iter(tables.clone().map(create)));
    for rows in rows.chunks(ROWS) {
        database.run(&format!("INSERT INTO t0 VALUES {}", rows.join(",")));
    }
    let mut options = format!("--url {} --database {}", redis.url(), database.url());
    options.extend(tables.map(|n| format!(" --key cache-{n}=t{n}:id")));
    options.extend(has_triggers.then_some(" --triggers"));
    let wait = || seconds(&mut seawall(&format!("follow wait {options}")));

    let sql_seconds = has_triggers.then(|| {
        let began = Instant::now();
        let sql = output(&mut seawall(&format!("follow sql {options}")));
        let seconds = began.elapsed().as_secs_f64();
        database.run(&sql);
        seconds
    });
    let (words, began) = (format!("follow {options}"), Instant::now());
    let _follower = Daemon::start("caught up", move |_, _| seawall(&words));
    let label = format!("`follow` on {source}, until it has caught up");
    record(&label, began.elapsed().as_secs_f64());
    record("… `follow wait`", wait());
    database.run("UPDATE t0 SET version = 1");
    record("… the same after an update of 5,000 rows", wait());
    if let Some(seconds) = sql_seconds {
        record("… `follow sql`", seconds);
    }
}

impl Database {
    fn postgres() -> Self {
        let mut postgres = Postgres::start();
        postgres.query("ALTER SYSTEM SET wal_level = logical");
        postgres.restart();
        Self::Postgres(postgres)
    }

    fn mariadb() -> Self {
        let options = "--log-bin=binlog --binlog-format=ROW --binlog-row-metadata=FULL";
        Self::MariaDb(MariaDb::start_with(
            options.split(' ').map(str::to_owned).collect(),
        ))
    }

    fn sqlite() -> Self {
        let database = Self::Sqlite(TempDir::new().unwrap());
        database.run("PRAGMA journal_mode = WAL");
        database
    }

    fn url(&self) -> String {
        match self {
            Self::Postgres(server) => server.url(),
            Self::MariaDb(server) => server.url(),
            Self::Sqlite(directory) => format!("sqlite://{}/shop.db", directory.path().display()),
        }
    }

    /// The triggers' SQL is too long for an argument, so it goes through a pipe.
    fn run(&self, sql: &str) {
        let mut client: Command;
        match self {
            Self::MariaDb(server) => return drop(server.query(sql)),
            Self::Postgres(server) => {
                client = testkit::program("psql", "postgresql");
                client.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", &server.url()]);
            }
            Self::Sqlite(directory) => {
                client = testkit::program("sqlite3", "sqlite3");
                client.arg("-bail").arg(directory.path().join("shop.db"));
            }
        }
        let client = client.stdin(Stdio::piped()).stdout(Stdio::null());
        let mut client = client.spawn().unwrap();
        write!(client.stdin.take().unwrap(), "{sql}").unwrap();
        assert!(client.wait().unwrap().success());
    }
}
