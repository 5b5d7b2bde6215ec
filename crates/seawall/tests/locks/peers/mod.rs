//! Locks shared with real clients: Redisson, Curator and redis-py.
//!
//! | Order | The peer | Answer |
//! |---|---|---|
//! | `use NAME` | turns to this lock | `done` |
//! | `take MODE` | waits for it as `mutex`, `write` or `read` | `done` |
//! | `give` | releases its oldest hold | `done` |
//! | `probe MODE` | tries it, and releases it | `free` or `busy` |
//! | `count MODE FILE` | has threads add one to the file under it; writers read in between | `done` |
//! | `stop` | ends those | how much they added |

mod scenarios;

use std::process::Command;
use std::sync::LazyLock;

use testkit::{Access, Child, Deployment, PATIENCE, Redis, Role, Topology};

use crate::fixture::Fixture;
use crate::layouts::with_layout;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/locks/peers");

static NEWEST: LazyLock<String> = LazyLock::new(|| build("4.9.0"));
static OLDER: LazyLock<String> = LazyLock::new(|| build("3.52.0"));

/// Returns the class path.
fn build(redisson: &str) -> String {
    // Two Mavens that fill one repository get in each other's way.
    static ONE_AT_A_TIME: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let out = format!("{}/peer-{redisson}", env!("CARGO_TARGET_TMPDIR"));
    let mut log = String::new();
    // A download can break off. Each try keeps what it got, and asks again for what it missed.
    for _ in 0..4 {
        let built = Command::new("mvn")
            .args(["--quiet", "--batch-mode", "--update-snapshots", "compile"])
            .args([format!("-Dredisson={redisson}"), format!("-Dout={out}")])
            .current_dir(SOURCES)
            .output()
            .expect("Maven is not installed: run scripts/test");
        if built.status.success() {
            return format!("{out}/classes:{out}/dependency/*");
        }
        log += &String::from_utf8_lossy(&built.stdout);
    }
    panic!("{log}");
}

pub struct Peer(Child);

impl Peer {
    fn java(class_path: &str, url: &str) -> Self {
        let mut command = Command::new("java");
        command.args([
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-XX:-UsePerfData",
        ]);
        command.args(["-cp", class_path, "Peer", url]);
        Self(Child::spawn_command(command, "peer", &[]))
    }

    fn python(url: &str) -> Self {
        // Debian's package is for Debian's Python, which may not be the first on the PATH.
        let has_redis = |python: &&str| {
            let import = Command::new(python).args(["-c", "import redis"]).output();
            import.is_ok_and(|import| import.status.success())
        };
        let python = ["python3", "/usr/bin/python3"].into_iter().find(has_redis);
        let mut command =
            Command::new(python.expect("redis-py is not installed: run scripts/test"));
        command.args([&format!("{SOURCES}/peer.py"), url]);
        Self(Child::spawn_command(command, "peer", &[]))
    }

    async fn ask(&mut self, order: &str) -> String {
        self.0.say(order);
        self.0.hear().await
    }

    async fn use_lock(&mut self, url: &str, name: &str) -> Fixture {
        self.ask(&format!("use {name}")).await;
        Fixture::new(url, name)
    }
}

/// One peer serves all scenarios, since it is slow to start. The last scenario kills it.
async fn share_everything(url: &str, peer: &mut Peer, modes: &[&str]) {
    // On a busy machine, Java may need more than the usual patience to start.
    peer.0.say("use nothing");
    let started = tokio::time::timeout(4 * PATIENCE, peer.0.next_line()).await;
    assert_eq!(started.unwrap().as_deref(), Some("done"));
    for mode in modes {
        let name = |scenario| format!("{scenario} {mode}");
        scenarios::hand_over(&peer.use_lock(url, &name("over")).await, peer, mode).await;
        scenarios::count(&peer.use_lock(url, &name("{count}")).await, peer, mode).await;
    }
    if modes.contains(&"write") {
        scenarios::read_together(&peer.use_lock(url, "read").await, peer).await;
        scenarios::downgrade(&peer.use_lock(url, "downgrade").await, peer).await;
    }
    scenarios::kill_ours(&peer.use_lock(url, "ours killed").await, peer).await;
    scenarios::kill_theirs(&peer.use_lock(url, "theirs killed").await, peer).await;
}

macro_rules! peer_test {
    ($name:ident, $needs:literal, $body:block) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = $needs]
        async fn $name() {
            match Role::current() {
                Some(role) => crate::child_client::run(role).await,
                None => $body,
            }
        }
    };
}

async fn share_with_redisson(class_path: &str, url: String) {
    let url = with_layout(url, "redisson");
    share_everything(&url, &mut Peer::java(class_path, &url), &["mutex", "write"]).await;
}

peer_test!(redisson_4, "needs redis-server and maven", {
    let redis = Redis::start();
    share_with_redisson(&NEWEST, redis.url()).await;
});

peer_test!(redisson_3, "needs redis-server and maven", {
    let redis = Redis::start();
    share_with_redisson(&OLDER, redis.url()).await;
});

peer_test!(redisson_4_on_a_cluster, "needs redis-server and maven", {
    let cluster = Deployment::start(Topology::Cluster, Access::Direct).steady();
    share_with_redisson(&NEWEST, cluster.url()).await;
});

#[cfg(feature = "zookeeper")]
peer_test!(curator, "needs zookeeper and maven", {
    let url = crate::zookeeper::SHARED.url();
    share_everything(&url, &mut Peer::java(&NEWEST, &url), &["mutex", "write"]).await;
});

peer_test!(redis_py, "needs redis-server and python3-redis", {
    let redis = Redis::start();
    let url = with_layout(redis.url(), "plain");
    share_everything(&url, &mut Peer::python(&url), &["mutex"]).await;
});
