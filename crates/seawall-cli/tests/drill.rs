//! Runs `seawall drill` as a user would, but at a low rate, which a busy machine can keep up.

use std::process::{Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use testkit::{MariaDb, Postgres, Redis, eventually};
use tokio::process::{Child, Command};

const DRILL_TABLES: &str =
    "SELECT count(*) FROM information_schema.tables WHERE table_name LIKE 'seawall%'";

struct Drill {
    process: Child,
    temporary_files: TempDir,
}

impl Drill {
    fn start(args: &[&str]) -> Self {
        let temporary_files = TempDir::with_prefix("odd name?#%").unwrap();
        let process = Command::new(env!("CARGO_BIN_EXE_seawall"))
            .args(["drill", "--rate=400"])
            .args(args)
            .env_remove("SEAWALL_DRILL_REDIS")
            .env_remove("SEAWALL_DRILL_DATABASE")
            .env("TMPDIR", temporary_files.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self {
            process,
            temporary_files,
        }
    }

    /// Workers share the drill's stderr, so this returns only when they are gone too.
    async fn finish(self) -> Output {
        let output = self.process.wait_with_output().await.unwrap();
        assert_eq!(self.temporary_files.path().read_dir().unwrap().count(), 0);
        output
    }

    async fn printed(self) -> String {
        let output = self.finish().await;
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    async fn error_output(self) -> String {
        let output = self.finish().await;
        assert!(
            !output.status.success() && output.stdout.is_empty(),
            "{output:?}"
        );
        String::from_utf8(output.stderr).unwrap()
    }
}

struct Report(Value);

impl Report {
    async fn of(args: &[&str]) -> Self {
        let json = Drill::start(&[args, &["--json"]].concat()).printed().await;
        println!("{json}");
        Self(serde_json::from_str(&json).unwrap())
    }

    fn attacks(&self) -> Vec<&str> {
        let attacks = self.0["attacks"].as_array().unwrap().iter();
        attacks.map(|row| row["attack"].as_str().unwrap()).collect()
    }

    /// Cache-aside's figure, and Seawall's.
    fn figure(&self, attack: &str, figure: &str) -> (u64, u64) {
        let index = self.attacks().iter().position(|name| *name == attack);
        let of = |defence| {
            self.0["attacks"][index.unwrap()][defence][figure]
                .as_u64()
                .unwrap()
        };
        (of("cache_aside"), of("seawall"))
    }

    fn assert_promises_kept(&self) {
        let connections = self.0["connections"].as_u64().unwrap();
        for attack in self.attacks() {
            let (plain_reads, reads) = self.figure(attack, "reads");
            assert!(reads >= 600 && reads == plain_reads, "{attack}");
            assert_eq!(self.figure(attack, "old_values").1, 0, "{attack}");
            assert!(
                self.figure(attack, "peak_queries").1 <= connections,
                "{attack}"
            );
        }
    }
}

#[tokio::test]
async fn with_nothing_installed_seawall_stops_what_cache_aside_lets_through() {
    let report = Report::of(&[]).await;
    assert_eq!(
        report.attacks(),
        ["penetration", "breakdown", "avalanche", "race", "bypass"]
    );
    report.assert_promises_kept();
    assert!(report.figure("bypass", "old_values").0 > 0);
    assert!(report.figure("bypass", "writes").1 > 0 && report.figure("bypass", "errors").1 == 0);
    let (plain, seawall) = report.figure("penetration", "keys_queried");
    assert!(plain > 500 && seawall < 100);
    let (plain, seawall) = report.figure("breakdown", "peak_queries");
    assert!(plain > 1 && seawall == 1);
    assert!(report.figure("avalanche", "keys_queried").0 > 0);
    assert!(report.figure("race", "writes").1 > 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_failover_to_a_lagging_replica_brings_no_old_value_no_error_and_no_flood() {
    let report = Report::of(&["failover"]).await;
    report.assert_promises_kept();
    assert_eq!(report.figure("failover", "errors").1, 0);
    // A new epoch would have about 550 of the keys loaded again, beside those that are written.
    let written = report.figure("failover", "writes").1;
    assert!(report.figure("failover", "keys_queried").1 <= written + 200);
}

#[tokio::test]
async fn the_table_fits_80_columns() {
    let table = Drill::start(&["breakdown"]).printed().await;
    assert!(
        table.lines().all(|line| line.chars().count() <= 80),
        "{table}"
    );
    for word in ["Breakdown", "cache-aside", "Seawall", "p99", "Errors"] {
        assert!(table.contains(word), "{table}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn on_redis_it_touches_only_its_own_keys_and_connections() {
    let redis = Redis::start_with(&["--requirepass", "hunter2"]);
    redis.run(&["SET", "seawall-drill-notes", "mine"]);
    redis.run(&["SET", "shop:notes", "mine"]);
    let mut bystander = redis.connection();
    for (name, cause) in [
        ("--namespace=shop", "has keys"),
        ("--namespace=*", "namespace"),
    ] {
        let error_output = Drill::start(&["--redis", &redis.url(), name])
            .error_output()
            .await;
        assert!(error_output.contains(cause), "{error_output}");
    }

    let report = Report::of(&[
        "--redis",
        &redis.url(),
        "--processes=3",
        "--namespace=seawall-drill",
        "penetration",
        "race",
        "outage",
    ])
    .await;
    report.assert_promises_kept();
    assert_eq!(report.0["processes"], 3);
    assert!(
        report.figure("outage", "queries").0 > 0,
        "Redis was never cut off"
    );

    assert_eq!(
        redis.calls("KEYS") + redis.calls("FLUSHDB") + redis.calls("FLUSHALL"),
        0
    );
    assert_eq!(redis.keys(), ["seawall-drill-notes", "shop:notes"]);
    redis::cmd("PING").exec(&mut bystander).unwrap();
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn the_queries_it_reports_are_those_that_the_server_logged() {
    let mariadb = MariaDb::start();
    mariadb.query("SET GLOBAL log_output = 'TABLE', GLOBAL general_log = 1");
    let report = Report::of(&["--database", &mariadb.url(), "breakdown"]).await;
    let reported = ["queries", "warm_up_queries"].map(|figure| report.figure("breakdown", figure));
    let reported: u64 = reported
        .iter()
        .map(|(plain, seawall)| plain + seawall)
        .sum();
    let logged = "SELECT count(*) FROM mysql.general_log WHERE argument LIKE 'SELECT id, name%'";
    assert_eq!(mariadb.query(logged), reported.to_string());
    assert_eq!(mariadb.query(DRILL_TABLES), "0");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn on_postgres_it_removes_its_table() {
    let postgres = Postgres::start();
    let report = Report::of(&["--database", &postgres.url(), "race"]).await;
    report.assert_promises_kept();
    assert_eq!(report.0["database"], "PostgreSQL");
    assert_eq!(report.figure("race", "errors").1, 0);
    assert_eq!(postgres.query(DRILL_TABLES), "0");
}

#[tokio::test]
#[ignore = "needs redis-server and PostgreSQL"]
async fn ctrl_c_leaves_nothing_behind() {
    let (redis, postgres) = (Redis::start(), Postgres::start());
    let drill = Drill::start(&["--redis", &redis.url(), "--database", &postgres.url()]);
    eventually("the attack is under way", async || redis.keys().len() > 200).await;
    assert_eq!(postgres.query(DRILL_TABLES), "1");

    let pid = Pid::from_raw(drill.process.id().unwrap().cast_signed()).unwrap();
    kill_process(pid, Signal::INT).unwrap();
    assert_eq!(drill.finish().await.status.code(), Some(130));
    assert!(redis.keys().is_empty());
    assert_eq!(postgres.query(DRILL_TABLES), "0");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_failed_drill_says_why_and_removes_its_table() {
    let postgres = Postgres::start();
    postgres.query("CREATE ROLE shop LOGIN CONNECTION LIMIT 8; GRANT ALL ON SCHEMA public TO shop");
    let url = postgres.url().replace("postgres@", "shop:hunter2@");
    let error_output = Drill::start(&["--database", &url]).error_output().await;
    assert!(
        error_output.contains("too many connections"),
        "{error_output}"
    );
    assert!(!error_output.contains("hunter2"), "{error_output}");
    assert_eq!(postgres.query(DRILL_TABLES), "0");
}

#[tokio::test]
async fn bad_input_is_named_and_passwords_are_not() {
    let nobody = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = testkit::Proxy::start(&nobody.local_addr().unwrap().to_string()).unwrap();
    proxy.refuse();
    let refusing = proxy.address();
    for (arg, cause) in [
        ("outage".to_owned(), "pass --redis"),
        ("--processes=2".to_owned(), "--redis"),
        ("--redis=hunter2@127.0.0.1".to_owned(), "redis://"),
        (format!("--redis=redis://:hunter2@{refusing}"), "127.0.0.1"),
        ("--database=hunter2".to_owned(), "not a URL"),
        (
            "--database=oracle://me:hunter2@127.0.0.1".to_owned(),
            "postgres:// or mysql://",
        ),
        (
            "--database=mysql://127.0.0.1:1/hunter2@127.0.0.1".to_owned(),
            "percent-encode",
        ),
        (
            format!("--database=postgres://me:hunter2@{refusing}"),
            "PostgreSQL",
        ),
    ] {
        let error_output = Drill::start(&[&arg]).error_output().await;
        assert!(
            error_output.contains(cause) && !error_output.contains("hunter2"),
            "{error_output}"
        );
    }
}
