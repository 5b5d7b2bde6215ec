//! Servers that lack or forbid commands.

use std::cell::RefCell;
use std::io;

use seawall::{Locks, Seawall};
use testkit::{Access, Deployment, Redis, Topology, eventually};

use crate::shop::Shop;
use crate::{assert_has, works};

/// The rules after `ACL SETUSER` in the manual.
fn documented_user() -> Vec<&'static str> {
    let manual = include_str!("../../../../docs/redis.md");
    let (_, rest) = manual.split_once("\nACL SETUSER ").unwrap();
    let (rules, _) = rest.split_once("```").unwrap();
    ["ACL", "SETUSER"]
        .into_iter()
        .chain(rules.split_whitespace())
        .collect()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_documented_user_is_refused_nothing() {
    for topology in [Topology::Sentinel, Topology::Cluster] {
        let deployment = Deployment::start(topology, Access::Direct).steady();
        for node in &deployment.nodes {
            node.redis.run(&documented_user());
        }
        works(&deployment.url().replace("://", "://app:PASSWORD@")).await;
        for node in &deployment.nodes {
            assert_eq!(node.redis.query::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
        }
    }
}

#[test]
fn the_documented_user_has_every_command_of_every_script() {
    let (rules, mut calls) = (documented_user(), 0);
    let mut paths = vec![std::path::PathBuf::from(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/src"
    ))];
    while let Some(path) = paths.pop() {
        if let Ok(directory) = path.read_dir() {
            paths.extend(directory.map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "lua") {
            for call in std::fs::read_to_string(&path)
                .unwrap()
                .split("call('")
                .skip(1)
            {
                let rule = format!("+{}", call.split('\'').next().unwrap().to_lowercase());
                // Redis 6.2 refuses a rule for this one, which the manual names apart.
                assert!(
                    rules.contains(&&*rule) || rule == "+spublish",
                    "{path:?} needs {rule}"
                );
                calls += 1;
            }
        }
    }
    assert!(calls > 50);
}

/// One server that lacks the command, and one that forbids it.
fn servers_without(command: &str) -> Vec<Redis> {
    let mut servers = vec![Redis::start_with(&["--rename-command", command, ""])];
    // No rule can forbid HELLO.
    if command != "hello" {
        servers.push(Redis::start());
        servers[1].run(&["ACL", "SETUSER", "default", &format!("-{command}")]);
    }
    servers
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn locks_name_the_command_that_they_miss() {
    for command in [
        "hello",
        "info",
        "subscribe",
        "evalsha",
        "eval",
        "time",
        "hmget",
        "hset",
    ] {
        for redis in servers_without(command) {
            let failure = match Locks::connect(&testkit::without_restart_wait(&redis.url())).await {
                Ok(locks) => format!("{:?}", locks.mutex("m").lock().await.unwrap_err()),
                Err(error) => error.to_string(),
            };
            assert_has(&failure.to_lowercase(), command);
        }
    }
}

thread_local! {
    /// What this thread has logged. A test's runtime runs all its tasks there.
    static LOG: RefCell<String> = RefCell::default();
}

struct Log;

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| *log += &String::from_utf8_lossy(bytes).to_lowercase());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cache_goes_on_and_warns_of_the_command_that_it_misses() {
    let warnings = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    warnings.with_writer(|| Log).init();
    for command in [
        "evalsha", "mget", "zadd", "hdel", "pexpire", "publish", "hincrby",
    ] {
        for redis in servers_without(command) {
            LOG.take();
            let shop = Shop::with_rows(3);
            let wall = Seawall::builder().timeout(testkit::PATIENCE);
            let wall = wall.connect(&redis.url()).await.unwrap();
            let cache = shop.cache(&wall);
            shop.assert_current(&cache).await;
            let _ = shop.write(&cache, 0).await;
            shop.assert_current(&cache).await;
            let is_named = async || LOG.with_borrow(|log| log.contains(command));
            eventually(&format!("a warning names {command}"), is_named).await;
        }
    }
}
