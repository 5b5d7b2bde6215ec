use std::net::TcpStream;
use std::time::Duration;

use testkit::{MariaDb, Postgres, Redis};

const CREATE: &str = "CREATE TABLE t (a INT, b INT); INSERT INTO t VALUES (1, 2)";

#[test]
#[ignore = "needs redis-server"]
fn redis_restarts_from_its_snapshot_or_empty() {
    let mut redis = Redis::start_with(&["--requirepass", "secret"]);
    redis.run(&["SET", "saved", "1"]);
    redis.run(&["SAVE"]);
    redis.run(&["SET", "unsaved", "1"]);
    assert_eq!(redis.calls("SET"), 2);
    redis.stop();
    assert!(TcpStream::connect(("127.0.0.1", redis.port())).is_err());
    redis.restart_from_snapshot();
    assert_eq!(redis.keys(), ["saved"]);
    redis.restart();
    assert!(redis.keys().is_empty());
}

#[test]
#[ignore = "needs redis-server"]
fn a_frozen_redis_is_silent_until_thawed() {
    let redis = Redis::start();
    let mut connection = redis.connection();
    let moment = Duration::from_millis(50);
    connection.set_read_timeout(Some(moment)).unwrap();
    redis.freeze();
    let error = redis::cmd("PING").exec(&mut connection).unwrap_err();
    assert!(error.is_timeout());
    redis.thaw();
    assert_eq!(redis.query::<String>(&["PING"]), "PONG");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_keeps_its_commits_through_a_restart() {
    let mut postgres = Postgres::start();
    postgres.query(CREATE);
    postgres.restart();
    assert_eq!(postgres.query("SELECT a, b FROM t"), "1\t2");
}

#[test]
#[ignore = "needs MariaDB"]
fn mariadb_keeps_its_commits_through_a_restart() {
    let mut mariadb = MariaDb::start();
    mariadb.query(CREATE);
    mariadb.restart();
    assert_eq!(mariadb.query("SELECT a, b FROM t"), "1\t2");
}
