//! Starting the service, and talking to it.

pub mod browser;
mod client;
mod database;

use std::ops::Deref;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;

use testkit::{Daemon, Proxy, Redis};

pub use self::client::{Client, FIREFOX};
pub use self::database::{Database, Engine, Run, program};

/// One `seawall-links serve`, and a client of it with an admin's key.
pub struct Service {
    pub process: Daemon,
    pub client: Client,
}

impl Service {
    pub fn start(database: &Database, options: &[&str]) -> Self {
        Self::sign_in(database, serve(&database.url, options))
    }

    fn sign_in(database: &Database, process: Daemon) -> Self {
        static KEYS: AtomicU32 = AtomicU32::new(0);
        let name = format!("ops-{}", KEYS.fetch_add(1, Relaxed));
        let key = database.run(&["key", "create", &name]).ok();
        let client = Client::new(process.port(), key.trim_end());
        Self { process, client }
    }
}

impl Deref for Service {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("The log of port {}:\n{}", self.port, self.process.log());
        }
    }
}

fn serve(database_url: &str, options: &[&str]) -> Daemon {
    let database_url = database_url.to_owned();
    let options: Vec<String> = options.iter().map(|option| option.to_string()).collect();
    Daemon::start("listening on", move |_, port| {
        let mut command = database::program(&database_url);
        command.args(["serve", "--listen", &format!("127.0.0.1:{port}")]);
        // So that a busy machine is not taken for an outage.
        command.args(["--redis-timeout-ms", "10000"]).args(&options);
        command
    })
}

/// Two processes on one database and one Redis.
pub struct Fleet {
    pub a: Service,
    pub b: Service,
    /// Between `b` and Redis.
    pub b_to_redis: Proxy,
    pub redis: Redis,
    pub database: Database,
}

impl Fleet {
    /// Starts both at once on an empty database, so that they race to create its tables.
    pub fn start(engine: Engine) -> Self {
        let (database, redis) = (Database::start(engine), Redis::start());
        let b_to_redis = redis.proxy();
        let (url, redis_urls) = (&database.url, [redis.url(), redis.url_via(&b_to_redis)]);
        let [a, b] = thread::scope(|scope| {
            let starting = redis_urls.map(|redis| {
                scope.spawn(move || serve(url, &["--redis", &redis, "--trusted-proxies=127.0.0.1"]))
            });
            starting.map(|thread| Service::sign_in(&database, thread.join().unwrap()))
        });
        Self {
            a,
            b,
            b_to_redis,
            redis,
            database,
        }
    }

    pub fn either(&self, number: usize) -> &Service {
        [&self.a, &self.b][number % 2]
    }
}
