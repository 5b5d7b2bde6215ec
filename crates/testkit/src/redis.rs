use std::fs;

use redis::{Connection, FromRedisValue};
use rustix::process::Signal;

use crate::clock::Environment;
use crate::port::Port;
use crate::process::Scratch;
use crate::server::{LaunchConfig, Server};
use crate::{Clock, Profile, Proxy, program};

/// A `redis-server` of the test's own. It saves nothing unless it is sent `SAVE`.
pub struct Redis {
    server: Server,
    password: Option<String>,
}

impl Redis {
    /// Starts an empty server.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts an empty server with more options, such as `["--maxmemory", "2mb"]`.
    pub fn start_with(options: &[&str]) -> Self {
        Self::launch(Port::reserve(), "", options, Vec::new())
    }

    /// Starts an empty server that takes the time from `clock`.
    pub fn start_on(clock: &Clock) -> Self {
        Self::launch(Port::reserve(), "", &[], clock.environment())
    }

    /// `settings` go into a file, where the server can keep its role across a restart.
    pub(crate) fn launch(
        port: Port,
        settings: &str,
        options: &[&str],
        environment: Environment,
    ) -> Self {
        let scratch = Scratch::new();
        fs::write(scratch.path().join("redis.conf"), settings).expect("cannot write the settings");
        let ready = match options.contains(&"--sentinel") {
            true => "Sentinel ID is",
            false => "Ready to accept connections",
        };
        let options: Vec<String> = options.iter().map(ToString::to_string).collect();
        let mut from_password = options.iter().skip_while(|word| *word != "--requirepass");
        let password = from_password.nth(1).cloned();
        let config = LaunchConfig {
            command: Box::new(move |_, port| {
                let mut command = program::find("redis-server", "redis-server");
                command
                    .arg("redis.conf")
                    .args(["--bind", "127.0.0.1", "--port", &port.to_string()])
                    .args(["--save", ""])
                    .args(&options)
                    .envs(environment.clone());
                command
            }),
            ready,
            kill_signal: Signal::KILL,
        };
        let server = Server::start_at(port, scratch, config);
        Self { server, password }
    }

    /// The server's port, which a restart keeps.
    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// The server's URL, with the password if `--requirepass` set one.
    pub fn url(&self) -> String {
        self.url_at(self.port())
    }

    /// Starts a fault proxy in front of the server.
    pub fn proxy(&self) -> Proxy {
        self.server.proxy()
    }

    /// Starts a proxy that makes the server behave as `profile` says.
    pub fn imitate(&self, profile: Profile) -> Proxy {
        let upstream = format!("127.0.0.1:{}", self.port());
        Proxy::imitate(&upstream, profile).expect("cannot start the proxy")
    }

    /// The URL that reaches the server through `proxy`.
    pub fn url_via(&self, proxy: &Proxy) -> String {
        self.url_at(proxy.port())
    }

    /// Opens a blocking connection, which passes through no proxy.
    pub fn connection(&self) -> Connection {
        self.connect().expect("cannot connect to Redis")
    }

    /// Sends one command on a new connection, and returns its reply.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, words: &[&str]) -> T {
        match self.try_query(words) {
            Ok(reply) => reply,
            Err(error) => panic!("{words:?} failed: {error}"),
        }
    }

    /// Like [`query`](Self::query), for a command that the server may refuse.
    pub fn try_query<T: FromRedisValue>(&self, words: &[&str]) -> redis::RedisResult<T> {
        let send = || redis::Cmd::new().arg(words).query(&mut self.connect()?);
        // A Sentinel closes a server's connections when it gives it another role.
        send().or_else(|error| match error.is_connection_dropped() {
            true => send(),
            false => Err(error),
        })
    }

    /// Whether the server has been started and not stopped.
    pub fn is_running(&self) -> bool {
        self.server.is_running()
    }

    /// Sends one command on a new connection, for its effect.
    #[track_caller]
    pub fn run(&self, words: &[&str]) {
        self.query(words)
    }

    /// Every key on the server, sorted.
    pub fn keys(&self) -> Vec<String> {
        let keys: Vec<Vec<u8>> = self.query(&["KEYS", "*"]);
        let mut keys: Vec<String> = keys
            .iter()
            .map(|key| String::from_utf8_lossy(key).into_owned())
            .collect();
        keys.sort();
        keys
    }

    /// One field of `INFO everything`, such as `connected_clients`.
    pub fn info(&self, field: &str) -> Option<String> {
        let info: String = self.query(&["INFO", "everything"]);
        info.lines()
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))
            .map(str::to_owned)
    }

    /// How often the server has run `command`, in scripts too.
    pub fn calls(&self, command: &str) -> u64 {
        let field = format!("cmdstat_{}", command.to_lowercase());
        self.info(&field).map_or(0, |stats| {
            let calls = stats.split([',', '=']).nth(1);
            calls.and_then(|calls| calls.parse().ok()).expect("calls=N")
        })
    }

    /// Stops the server's process. Its connections stay open, and silent.
    pub fn freeze(&self) {
        self.server.process().freeze();
    }

    /// Lets a frozen server go on.
    pub fn thaw(&self) {
        self.server.process().thaw();
    }

    /// Kills the server, so that its port refuses connections.
    pub fn stop(&mut self) {
        self.server.stop();
    }

    /// Kills the server if it runs, and starts it empty.
    pub fn restart(&mut self) {
        self.stop();
        let _ = fs::remove_file(self.snapshot());
        self.server.restart();
    }

    /// Kills the server if it runs, and starts it with the data of the last `SAVE`.
    pub fn restart_from_snapshot(&mut self) {
        assert!(self.snapshot().exists(), "no snapshot: send SAVE first");
        self.server.restart();
    }

    fn connect(&self) -> redis::RedisResult<Connection> {
        // With no time limit, since a read that has one fails at any signal, such as a child's end.
        redis::Client::open(self.url())?.get_connection()
    }

    fn snapshot(&self) -> std::path::PathBuf {
        self.server.directory().join("dump.rdb")
    }

    fn url_at(&self, port: u16) -> String {
        match &self.password {
            Some(password) => format!("redis://:{password}@127.0.0.1:{port}"),
            None => format!("redis://127.0.0.1:{port}"),
        }
    }
}

/// The URL with `restart_wait=off`, so that a Redis which has just started grants locks at once.
/// A URL that has that parameter, or is not for Redis, stays as it is.
pub fn without_restart_wait(url: &str) -> String {
    if !url.starts_with("redis") || url.contains("restart_wait=") {
        return url.into();
    }
    let separator = if url.contains('?') { '&' } else { '?' };
    format!("{url}{separator}restart_wait=off")
}
