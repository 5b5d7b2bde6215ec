//! `seawall cache`, `top`, `doctor` and `completions`, against a running fleet.

mod input;
mod views;

use std::convert::Infallible;
use std::process::{Output, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use seawall::{Cache, Seawall};
use serde_json::Value;
use testkit::{
    Access, Deployment, PATIENCE, Profile, Redis, SecureDatabase, Service, Topology, eventually,
    in_time,
};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

const SEAWALL: &str = env!("CARGO_BIN_EXE_seawall");
/// Would turn a terminal red.
const HOT_KEY: &str = "hot\x1b[31m";

fn start(url: &str, args: &[&str]) -> Child {
    let mut command = Command::new(SEAWALL);
    command
        .args(args)
        .env("SEAWALL_URL", url)
        .kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    command.stderr(Stdio::piped()).spawn().unwrap()
}

async fn finish(child: Child) -> (i32, String) {
    let Output {
        status,
        stdout,
        stderr,
    } = in_time("its end", child.wait_with_output()).await.unwrap();
    (
        status.code().unwrap(),
        String::from_utf8([stdout, stderr].concat()).unwrap(),
    )
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// A process whose cache gives each key the version at the time of its load.
struct Shop {
    redis: Redis,
    wall: Seawall,
    cache: Cache<String, u64>,
    version: Arc<AtomicU64>,
}

impl Shop {
    async fn open() -> Self {
        let (redis, version) = (Redis::start(), Arc::new(AtomicU64::new(0)));
        let wall = Seawall::builder().timeout(PATIENCE);
        let wall = wall
            .connect(&testkit::without_restart_wait(&redis.url()))
            .await
            .unwrap();
        let current = version.clone();
        let loader = move |key: String| {
            let found = (key != "unknown").then(|| current.load(SeqCst));
            async move { Ok::<_, Infallible>(found) }
        };
        let settings = wall
            .cache("goods")
            .tags(|key: &String, _| [format!("tag-{key}")]);
        let cache = settings.build(loader).unwrap();
        Self {
            redis,
            wall,
            cache,
            version,
        }
    }

    async fn get(&self, key: &str) -> u64 {
        *self.cache.get(key).await.unwrap().unwrap()
    }

    async fn run(&self, args: &[&str]) -> String {
        let (status, printed) = finish(start(&self.redis.url(), args)).await;
        assert_eq!(status, 0, "{printed}");
        printed
    }

    async fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[args, &["--json"]].concat()).await).unwrap()
    }

    async fn make_traffic(&self) {
        self.cache
            .get_many([HOT_KEY, HOT_KEY, HOT_KEY, "unknown"].map(String::from))
            .await;
    }

    async fn until_reported(&self) {
        eventually("a report", async || {
            self.make_traffic().await;
            let caches = self.wall.fleet().await.unwrap().caches();
            caches.iter().any(|cache| cache.most_read.len() == 2)
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn each_way_to_invalidate_holds_once_the_command_has_ended() {
    let shop = Shop::open().await;
    let ways: [(&[&str], bool); 3] = [
        (&["cache", "invalidate", "goods", "other", "-1"], false),
        (
            &["cache", "invalidate-tag", "goods", "other", "tag--1"],
            false,
        ),
        (&["cache", "clear", "goods"], true),
    ];
    for (args, is_for_all) in ways {
        let (_, spared) = (shop.get("-1").await, shop.get("spared").await);
        let version = shop.version.fetch_add(1, SeqCst) + 1;
        assert_eq!(shop.run(args).await, "");
        assert_eq!(shop.get("-1").await, version);
        assert_eq!(
            shop.get("spared").await,
            if is_for_all { version } else { spared }
        );
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn piped_keys_are_invalidated_as_they_come() {
    let shop = Shop::open().await;
    for key in ["first", " padded ", "last"] {
        shop.get(key).await;
    }
    shop.version.store(1, SeqCst);
    let mut feed = start(&shop.redis.url(), &["cache", "invalidate", "goods"]);
    let mut input = feed.stdin.take().unwrap();
    input
        .write_all("\u{feff}first\r\n\r\n".as_bytes())
        .await
        .unwrap();
    eventually("the first", async || shop.get("first").await == 1).await;

    let rest = format!(
        "{}\n padded \n\n{}last",
        "k".repeat(100_000),
        "other\n".repeat(20_000)
    );
    input.write_all(rest.as_bytes()).await.unwrap();
    drop(input);
    let (status, printed) = finish(feed).await;
    assert_eq!(
        (status, shop.get(" padded ").await, shop.get("last").await),
        (1, 1, 1)
    );
    assert_has(&printed, "line 3 has over 16384 bytes");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_feed_rides_out_an_outage_or_says_where_it_stopped() {
    let shop = Shop::open().await;
    for patience in ["1h", "0s"] {
        let proxy = shop.redis.proxy();
        let args = ["cache", "invalidate", "goods", "--patience", patience];
        let mut feed = start(&shop.redis.url_via(&proxy), &args);
        let mut input = feed.stdin.take().unwrap();
        shop.cache.get_many(["a", "b"].map(String::from)).await;
        let version = shop.version.fetch_add(1, SeqCst) + 1;
        input.write_all(b"a\n").await.unwrap();
        eventually("the first", async || shop.get("a").await == version).await;

        proxy.refuse();
        proxy.cut();
        // With no patience, the feed may have ended already.
        _ = input.write_all(b"b\n").await;
        drop(input);
        if patience == "0s" {
            let (status, printed) = finish(feed).await;
            assert_eq!(status, 1);
            return assert_has(&printed, "stopped at line");
        }
        tokio::time::sleep(std::time::Duration::from_millis(700)).await;
        proxy.heal();
        assert_eq!((finish(feed).await.0, shop.get("b").await), (0, version));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn caches_and_entries_can_be_looked_at() {
    let shop = Shop::open().await;
    assert_has(
        &shop.run(&["cache", "list", "--namespace", "other"]).await,
        "No running process",
    );
    shop.version.store(7, SeqCst);
    shop.until_reported().await;

    assert_has(&shop.run(&["cache", "list"]).await, "goods");
    assert_eq!(shop.json(&["cache", "list"]).await[0]["total"]["loads"], 2);
    assert_has(
        &shop.run(&["cache", "inspect", "goods"]).await,
        r"goods hot\u{1b}[31m",
    );
    let entry = shop.json(&["cache", "inspect", "goods", HOT_KEY]).await;
    assert_eq!(
        (&entry["state"], &entry["value"]),
        (&"fresh".into(), &7.into())
    );
    assert_has(
        &shop.run(&["cache", "inspect", "goods", "unknown"]).await,
        "doesn't exist",
    );
    assert_eq!(
        shop.json(&["cache", "inspect", "goods", "cold"]).await,
        Value::Null
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn top_prints_the_fleet_once_and_is_no_member() {
    let shop = Shop::open().await;
    let _guard = shop.wall.locks().mutex("stock").lock().await.unwrap();
    shop.until_reported().await;

    let tables = shop.run(&["top", "--once"]).await;
    for part in [
        "goods unknown",
        r"goods hot\u{1b}",
        "default  0/16",
        "stock",
    ] {
        assert_has(&tables, part);
    }
    assert!(!tables.contains('\x1b'));
    let all = shop.json(&["top"]).await;
    assert_eq!(all["caches"][0]["most_read"][0]["key"], HOT_KEY);
    assert_eq!(all["locks"][0]["name"], "stock");
    let own = shop.wall.snapshot().process;
    let members = all["members"].as_array().unwrap();
    assert!(members.iter().all(|member| member["process"] == *own));
}

struct Terminal(tempfile::TempDir);

impl Terminal {
    fn tmux(&self, args: &[&str]) -> Option<String> {
        let mut tmux = testkit::program("tmux", "tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path().join("socket"));
        let output = tmux.args(args).output().unwrap();
        output
            .status
            .success()
            .then(|| String::from_utf8(output.stdout).unwrap())
    }

    fn shows(&self, parts: &[&str]) -> bool {
        let screen = self.tmux(&["capture-pane", "-p"]).unwrap();
        parts.iter().all(|part| screen.contains(part))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[tokio::test]
#[ignore = "needs redis-server and tmux"]
async fn top_is_live_in_a_small_terminal_and_outlasts_an_outage() {
    let shop = Shop::open().await;
    let (proxy, terminal) = (shop.redis.proxy(), Terminal(tempfile::tempdir().unwrap()));
    let url = shop.redis.url_via(&proxy);
    let _guard = shop.wall.locks().mutex("stock").lock().await.unwrap();
    terminal
        .tmux(&[
            "new-session",
            "-d",
            "-x80",
            "-y24",
            SEAWALL,
            "top",
            "--url",
            &url,
        ])
        .unwrap();
    let until = async |parts: &[&str]| {
        eventually(&format!("{parts:?}"), async || {
            shop.make_traffic().await;
            terminal.shows(parts)
        })
        .await;
    };

    until(&["1 members", "goods unknown", "█", "stock", "ALARM"]).await;
    proxy.refuse();
    proxy.cut();
    until(&["cannot ask Redis", "goods unknown"]).await;
    assert!(!terminal.shows(&["stock"]));
    proxy.heal();
    terminal
        .tmux(&["send-keys", "Tab", "Tab", "PageDown"])
        .unwrap();
    until(&["esc back", r"goods hot\u{1b}[31m"]).await;

    terminal.tmux(&["resize-window", "-x5", "-y2"]).unwrap();
    terminal.tmux(&["resize-window", "-x80", "-y24"]).unwrap();
    // crossterm may leave a key that comes with a resize unread until the next one.
    eventually("the overview", async || {
        terminal.tmux(&["send-keys", "Escape"]);
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        terminal.shows(&["tab zoom", "ORIGIN"])
    })
    .await;
    eventually("its end", async || {
        terminal.tmux(&["send-keys", "q"]);
        terminal.tmux(&["has-session"]).is_none()
    })
    .await;
}

/// The exit status, and what the first primary's finding on `topic` says.
async fn doctor(url: &str, topic: &str) -> (i32, String) {
    let (status, printed) = finish(start(url, &["doctor", "--json"])).await;
    let primaries: Value = serde_json::from_str(&printed).expect(&printed);
    let mut findings = primaries[0]["findings"].as_array().unwrap().iter();
    (
        status,
        findings
            .find(|finding| finding["topic"] == topic)
            .unwrap()
            .to_string(),
    )
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_doctors_status_follows_the_worst_finding() {
    let redis = Redis::start();
    let (status, printed) = finish(start(&redis.url(), &["doctor"])).await;
    assert_eq!(status, 0, "{printed}");
    assert_has(&printed, "every command that Seawall needs");
    for promise in ["C1 holds", "C2 holds", "L1 and L2 hold"] {
        assert_has(&printed, promise);
    }
    assert_eq!(redis.keys(), [""; 0]);

    let slow = redis.proxy();
    slow.delay_replies(std::time::Duration::from_millis(55));
    let (status, finding) = doctor(&redis.url_via(&slow), "latency").await;
    assert!(status == 3 && finding.contains("warning"), "{finding}");

    redis.run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    let (status, finding) = doctor(&redis.url(), "eviction").await;
    assert!(status == 3 && finding.contains("volatile-lru"), "{finding}");

    redis.run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-random"]);
    redis.run(&["CONFIG", "SET", "maxmemory", "1gb"]);
    let (status, finding) = doctor(&redis.url(), "eviction").await;
    assert!(status == 1 && finding.contains("starts cold"), "{finding}");

    redis.run(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
    let (status, finding) = doctor(&redis.url(), "writes").await;
    assert!(
        status == 1 && finding.contains("good replicas"),
        "{finding}"
    );

    let primary = Redis::start();
    redis.run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
    let (status, printed) = finish(start(&redis.url(), &["doctor"])).await;
    assert_eq!(status, 1);
    assert_has(&printed, "replica");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_doctor_says_which_promises_hold_on_each_service_and_cleans_up() {
    for (profile, cache, lock) in [
        (Profile::RedisEnterprise, "C2 holds", "L1 and L2 hold"),
        (Profile::Dragonfly, "C2 holds", "L1 and L2 hold"),
        (Profile::Upstash, "No cache works", "optimistic-volatile"),
        (Profile::ElastiCacheServerless, "C2 holds", "allow_eviction"),
        (Profile::TairProxy, "No cache works", "L1 to L4 fail"),
    ] {
        let service = Service::start(profile);
        let (status, printed) = finish(start(&service.url(), &["doctor"])).await;
        assert_has(&printed, cache);
        assert_has(&printed, lock);
        assert_eq!(status == 1, cache != "C2 holds", "{printed}");
        assert_eq!(service.primary.keys(), [""; 0], "{profile:?}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server and faketime"]
async fn the_doctor_sees_a_clock_that_is_off() {
    let redis = Redis::start();
    let mut faked = testkit::program("faketime", "faketime");
    faked.args(["-f", "+3m", SEAWALL, "doctor", "--url", &redis.url()]);
    let output = faked.env("DONT_FAKE_MONOTONIC", "1").output().unwrap();
    assert_has(
        &String::from_utf8_lossy(&output.stdout),
        "s behind this machine's",
    );
    assert_eq!(output.status.code(), Some(3));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_doctor_names_each_documented_command_that_is_forbidden() {
    let manual = include_str!("../../../../docs/redis.md");
    let rules = manual
        .split("\nACL SETUSER ")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let for_connecting = [
        "info",
        "select",
        "unsubscribe",
        "asking",
        "cluster|slots",
        "cluster|nodes",
    ];
    let commands = rules
        .split_whitespace()
        .filter_map(|rule| rule.strip_prefix('+'));
    let commands: Vec<_> = commands.filter(|c| !for_connecting.contains(c)).collect();
    assert!(commands.len() > 30);

    let redis = Redis::start();
    redis.run(&["ACL", "SETUSER", "app", "on", ">s3cret", "+info"]);
    let url = redis.url().replace("://", "://app:s3cret@");
    let (status, finding) = doctor(&url, "rights").await;
    assert_eq!(status, 1);
    let words: Vec<_> = finding.split([' ', '"']).collect();
    for command in commands {
        assert!(
            words.contains(&&*format!("+{command}")),
            "{command}: {finding}"
        );
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_doctor_examines_each_primary_of_a_cluster() {
    let cluster = Deployment::start(Topology::Cluster, Access::Direct).steady();
    let (status, printed) = finish(start(&cluster.url(), &["doctor"])).await;
    assert_ne!(status, 1, "{printed}");
    assert_eq!(
        printed.matches("every command").count(),
        cluster.primaries().len()
    );
    assert_has(&printed, "C1 and C2 hold for keys across the slots");
    for primary in cluster.primaries() {
        assert_eq!(cluster.nodes[primary].redis.keys(), [""; 0]);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_primarys_own_address_and_its_sentinels_reach_the_same_entries() {
    let deployment = Deployment::start(Topology::Sentinel, Access::Direct).steady();
    let wall = Seawall::builder().timeout(PATIENCE);
    let wall = wall.connect(&deployment.url()).await.unwrap();
    let loader = async |id: u64| Ok::<_, Infallible>(Some(id));
    let cache = wall.cache("goods").build(loader).unwrap();
    cache.get(&1).await.unwrap();

    let direct = deployment.nodes[deployment.primaries()[0]].redis.url();
    let (_, printed) = finish(start(&direct, &["cache", "inspect", "goods", "1"])).await;
    assert_has(&printed, "fresh");
}

#[tokio::test]
#[ignore = "needs postgresql, mariadb-server and openssl"]
async fn the_command_connects_in_every_ssl_mode() {
    for database in [SecureDatabase::postgres(), SecureDatabase::mariadb()] {
        for url in database.good_urls() {
            let (status, printed) = finish(start(&url, &["lock", "list"])).await;
            assert_eq!(status, 0, "{url}: {printed}");
        }
    }
}

#[tokio::test]
async fn completions_know_the_commands_and_memory_is_refused() {
    for shell in ["bash", "zsh", "fish"] {
        let (status, script) = finish(start("", &["completions", shell])).await;
        assert_eq!(status, 0);
        assert_has(&script, "invalidate-tag");
    }
    let (status, printed) = finish(start("memory://", &["top"])).await;
    assert_eq!(status, 1);
    assert_has(&printed, "no other process");
}
