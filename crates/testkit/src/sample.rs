//! Saved samples of stored formats, as text that each server's own client can load.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::path::Path;

use crate::{Redis, program};

/// The text of the sample at `path`, from the package's folder.
///
/// A missing sample is made by `make`, and the test fails this once, so that it gets committed.
pub async fn saved(path: &str, make: impl AsyncFnOnce() -> String) -> String {
    if Path::new(path).exists() {
        return fs::read_to_string(path).unwrap();
    }
    fs::write(path, make().await).unwrap();
    panic!("{path} was missing and has been written: read it, commit it, and run the test again");
}

/// All that `redis` holds, without TTLs, as commands for `redis-cli`.
pub fn dump_redis(redis: &Redis) -> String {
    let mut keys = redis.keys();
    keys.sort();
    let mut dump = String::new();
    for key in &keys {
        let (write, width, read): (_, _, &[&str]) = match &*redis.query::<String>(&["TYPE", key]) {
            "string" => ("SET", 1, &["MGET", key]),
            "hash" => ("HSET", 2, &["HGETALL", key]),
            "list" => ("RPUSH", 1, &["LRANGE", key, "0", "-1"]),
            "zset" => ("ZADD", 2, &["ZRANGE", key, "0", "-1", "WITHSCORES"]),
            other => panic!("{key} is a {other}"),
        };
        for words in redis.query::<Vec<Vec<u8>>>(read).chunks_mut(width) {
            if write == "ZADD" {
                words.reverse();
            }
            write!(dump, "{write} {key:?}").unwrap();
            for word in words {
                write!(dump, " \"{}\"", word.escape_ascii()).unwrap();
            }
            dump.push('\n');
        }
    }
    dump
}

/// Runs the commands that [`dump_redis`] gave.
pub fn load_redis(redis: &Redis, dump: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, dump).unwrap();
    let replies = program::output(
        program::find("redis-cli", "redis-tools")
            .args(["-h", "127.0.0.1", "-p", &redis.port().to_string()])
            .stdin(File::open(&file).unwrap()),
    );
    let is_fine = |reply: &str| reply == "OK" || reply.parse::<u64>().is_ok();
    assert!(replies.lines().all(is_fine), "{replies}");
}

/// The tables and rows of a test's database, as its own dump program writes them.
pub fn dump_sql(url: &str) -> String {
    let dump = match url.split_once("://").unwrap() {
        ("sqlite", file) => {
            program::output(program::find("sqlite3", "sqlite3").args([file, ".dump"]))
        }
        ("postgres", _) => program::output(program::find("pg_dump", "postgresql").args([
            "--inserts",
            "--no-owner",
            url,
        ])),
        (_, place) => program::output(
            program::find("mariadb-dump", "mariadb-client")
                .args(["--no-defaults", "--compact", "--hex-blob", "--user=root"])
                .args(["--host=127.0.0.1", "--port"])
                .args(place.rsplit_once(':').unwrap().1.split('/')),
        ),
    };
    let preambles = ["--", "/*", "\\", "SET ", "SELECT ", "PRAGMA "];
    let is_data = |line: &&str| !line.is_empty() && !preambles.iter().any(|p| line.starts_with(p));
    dump.lines()
        .filter(is_data)
        .flat_map(|line| [line, "\n"])
        .collect()
}
