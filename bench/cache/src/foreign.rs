//! The peers in Java and Go. Each has one process for the whole run, which so stays warm.
//!
//! | Order | Work | Answer |
//! |---|---|---|
//! | `connect URL FILE` | makes a client, whose loader gives the JSON value in the file | `done` |
//! | `read FILE CALLERS` | [`Entrant::read`], of the keys in the file | the seconds; the loads |
//! | `hit FILE THREADS` | [`Entrant::hit`] | the seconds of one read |
//! | `close` | closes the client | `done` |

use std::collections::BTreeMap;
use std::fs;
use std::sync::Mutex;

use harness::programs::{go, java};
use tempfile::NamedTempFile;
use testkit::{Child, Redis};

use crate::contenders::{Named, Setup};
use crate::database::Database;
use crate::entrant::Entrant;
use crate::fleet::number;
use crate::keys::Keys;
use crate::product::Size;

/// A local tier only, with a bound and an expiry.
pub type Caffeine = Foreign<0>;
/// `RLocalCachedMap`.
pub type Redisson = Foreign<1>;
pub type Rueidisaside = Foreign<2>;

type Start = fn() -> Child;

const PEERS: [(&str, Start); 3] = [
    ("Caffeine", || java("CacheWorker", &["caffeine"])),
    ("Redisson", || java("CacheWorker", &["redisson"])),
    ("rueidisaside", || go("cache", &[])),
];

static IDLE: Mutex<BTreeMap<usize, Child>> = Mutex::new(BTreeMap::new());

pub struct Foreign<const PEER: usize> {
    process: Child,
    file: NamedTempFile,
}

impl<const PEER: usize> Named for Foreign<PEER> {
    const NAME: &str = PEERS[PEER].0;
}

impl<const PEER: usize> Entrant for Foreign<PEER> {
    async fn enter(setup: &Setup) -> Self {
        let idle = IDLE.lock().unwrap().remove(&PEER);
        let is_new = idle.is_none();
        let mut peer = Self {
            process: idle.unwrap_or_else(PEERS[PEER].1),
            file: NamedTempFile::new().unwrap(),
        };
        if is_new {
            peer.warm_up().await;
        }
        peer.connect(setup).await;
        peer
    }

    async fn read(&mut self, _: &Setup, keys: &Keys, callers: usize) -> (f64, u64) {
        let file = self.write(&Vec::from_iter(keys.iter()).join("\n"));
        self.process.say(format!("read {file} {callers}"));
        let seconds = number(&mut self.process).await;
        (seconds, number(&mut self.process).await as u64)
    }

    async fn hit(&mut self, reads: &[String], threads: usize) -> f64 {
        let file = self.write(&reads.join("\n"));
        self.process.say(format!("hit {file} {threads}"));
        number(&mut self.process).await
    }

    async fn leave(mut self) {
        self.order("close").await;
        IDLE.lock().unwrap().insert(PEER, self.process);
    }
}

impl<const PEER: usize> Foreign<PEER> {
    /// A JVM needs tens of thousands of calls to reach its best code.
    async fn warm_up(&mut self) {
        let (redis, keys) = (Redis::start(), Keys::from(0..1 << 15));
        let setup = Setup::new(&redis.url(), Database::instant(Size::SMALL));
        for _ in 0..5 {
            self.connect(&setup).await;
            self.read(&setup, &keys, 64).await;
            self.hit(&Vec::from_iter(keys.iter()), 1).await;
            self.order("close").await;
        }
    }

    async fn connect(&mut self, setup: &Setup) {
        let file = self.write(&setup.database.size.sample_json());
        self.order(&format!("connect {} {file}", setup.url)).await;
    }

    async fn order(&mut self, order: &str) {
        self.process.say(order);
        self.process.expect("done").await;
    }

    /// Gives the file's path.
    fn write(&self, text: &str) -> String {
        fs::write(&self.file, text).unwrap();
        self.file.path().display().to_string()
    }
}
