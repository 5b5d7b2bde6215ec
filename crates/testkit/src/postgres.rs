use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::{Signal, geteuid};

use crate::clock::Environment;
use crate::process::Scratch;
use crate::server::{LaunchConfig, Server, Snapshot};
use crate::{Certificates, Clock, Proxy, program};

/// PostgreSQL refuses to run as root, so root runs it as `nobody`.
pub(crate) const NOBODY: u32 = 65_534;

/// A PostgreSQL server of the test's own.
pub struct Postgres(Server);

impl Postgres {
    /// Starts a server with an empty database. It never waits for the disk.
    pub fn start() -> Self {
        Self::create("--fsync=off", Vec::new())
    }

    /// Starts a server whose commits wait for the disk, as in production.
    pub fn start_durable() -> Self {
        Self::create("--fsync=on", Vec::new())
    }

    /// Starts a server that takes the time from `clock`.
    pub fn start_on(clock: &Clock) -> Self {
        Self::create("--fsync=off", clock.environment())
    }

    /// Starts a server that accepts only TLS, with `certificates`.
    pub fn start_secure(certificates: &Certificates) -> Self {
        let mut postgres = Self::start();
        let data = postgres.0.directory().join("data");
        for (stem, name) in [("cert", "server.crt"), ("key", "server.key")] {
            fs::copy(certificates.path(stem), data.join(name)).expect("cannot copy a PEM file");
            hand_over(&data.join(name));
        }
        fs::write(data.join("postgresql.auto.conf"), "ssl = on\n").expect("cannot turn TLS on");
        let only_tls = "hostssl all all 127.0.0.1/32 trust\n";
        fs::write(data.join("pg_hba.conf"), only_tls).expect("cannot require TLS");
        postgres.restart();
        postgres
    }

    /// Starts a standby that follows this server by asynchronous streaming.
    pub fn start_replica(&self) -> Self {
        let scratch = unprivileged_scratch();
        program::output(self.backup(scratch.path()).arg("--write-recovery-conf"));
        Self::launch(scratch, "--fsync=off", Vec::new())
    }

    fn create(fsync: &'static str, environment: Environment) -> Self {
        let scratch = unprivileged_scratch();
        program::output(
            server_program("initdb", scratch.path())
                .args(["--username=postgres", "--auth=trust", "--no-sync"])
                .args(["--encoding=UTF8", "--locale=C"]),
        );
        Self::launch(scratch, fsync, environment)
    }

    fn launch(scratch: Scratch, fsync: &'static str, environment: Environment) -> Self {
        let config = LaunchConfig {
            command: Box::new(move |directory, port| {
                let mut command = server_program("postgres", directory);
                command
                    .args(["-h", "127.0.0.1", "-p", &port.to_string(), "-k", ""])
                    .args([fsync, "--shared_buffers=32MB", "--max_connections=300"])
                    // A shutdown waits this long for a client that has connected and is silent.
                    .arg("--authentication_timeout=15")
                    .envs(environment.clone());
                command
            }),
            ready: "ready to accept",
            // Unlike SIGKILL, this takes the server's other processes and shared memory along.
            kill_signal: Signal::QUIT,
        };
        Self(Server::start(scratch, config))
    }

    /// The server's port, which a restart keeps.
    pub fn port(&self) -> u16 {
        self.0.port()
    }

    /// The database's URL.
    pub fn url(&self) -> String {
        url_at(self.port())
    }

    /// Starts a fault proxy in front of the server.
    pub fn proxy(&self) -> Proxy {
        self.0.proxy()
    }

    /// The URL that reaches the database through `proxy`.
    pub fn url_via(&self, proxy: &Proxy) -> String {
        url_at(proxy.port())
    }

    /// Runs `sql` on a new connection. Returns a line for each row, with tabs between columns.
    pub fn query(&self, sql: &str) -> String {
        program::output(
            program::find("psql", "postgresql")
                .args(["--no-psqlrc", "--quiet", "--tuples-only", "--no-align"])
                .args(["--field-separator=\t", "--command", sql, &self.url()]),
        )
    }

    /// Ends the server as a crash would.
    pub fn stop(&mut self) {
        self.0.stop();
    }

    /// Stops the server if it runs, and starts it with all that was committed.
    pub fn restart(&mut self) {
        self.0.restart();
    }

    /// Takes a snapshot.
    pub fn save(&self) -> Snapshot {
        let scratch = unprivileged_scratch();
        program::output(&mut self.backup(scratch.path()));
        Snapshot(scratch)
    }

    /// Stops the server if it runs, and starts it with the data of `snapshot`.
    pub fn restart_from(&mut self, snapshot: Snapshot) {
        self.0.restart_from(snapshot);
    }

    /// Makes a standby miss all later commits.
    pub fn stall(&mut self) {
        let settings = self.0.directory().join("data/postgresql.auto.conf");
        fs::write(settings, "").expect("cannot make the standby forget its primary");
        self.restart();
    }

    /// Makes a standby a primary, whatever it lacks and whether or not its primary runs.
    pub fn promote(&self) {
        assert_eq!(self.query("SELECT pg_promote()"), "t");
    }

    fn backup(&self, directory: &Path) -> Command {
        let mut command = server_program("pg_basebackup", directory);
        command.args(["--checkpoint=fast", "--no-sync", "--dbname", &self.url()]);
        command
    }
}

pub(crate) fn unprivileged_scratch() -> Scratch {
    let scratch = Scratch::new();
    hand_over(scratch.path());
    scratch
}

/// Gives a file to the user that the server runs as.
fn hand_over(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).expect("cannot hand over to nobody");
    }
}

fn server_program(name: &str, directory: &Path) -> Command {
    let mut command = program::find(name, "postgresql");
    command.current_dir(directory).args(["-D", "data"]);
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn url_at(port: u16) -> String {
    format!("postgres://postgres@127.0.0.1:{port}/postgres")
}
