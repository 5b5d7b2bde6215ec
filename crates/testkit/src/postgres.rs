use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::{Signal, geteuid};

use crate::process::Scratch;
use crate::server::{Recipe, Server};
use crate::{Proxy, program};

/// PostgreSQL refuses to run as root, so root runs it as `nobody`.
pub(crate) const NOBODY: u32 = 65_534;

/// A PostgreSQL server of the test's own.
pub struct Postgres(Server);

impl Postgres {
    /// Starts a server with an empty database. It never waits for the disk.
    pub fn start() -> Self {
        Self::launch("--fsync=off")
    }

    /// Starts a server whose commits wait for the disk, as in production.
    pub fn start_durable() -> Self {
        Self::launch("--fsync=on")
    }

    fn launch(fsync: &'static str) -> Self {
        let scratch = Scratch::new();
        if geteuid().is_root() {
            chown(scratch.path(), Some(NOBODY), Some(NOBODY)).expect("cannot hand over to nobody");
        }
        program::output(
            server_program("initdb", scratch.path())
                .args(["--username=postgres", "--auth=trust", "--no-sync"])
                .args(["--encoding=UTF8", "--locale=C"]),
        );
        let recipe = Recipe {
            command: Box::new(move |directory, port| {
                let mut command = server_program("postgres", directory);
                command
                    .args(["-h", "127.0.0.1", "-p", &port.to_string(), "-k", ""])
                    .args([fsync, "--shared_buffers=32MB"]);
                command
            }),
            ready: "ready to accept connections",
            // Unlike SIGKILL, this takes the server's other processes and shared memory along.
            fatal: Signal::QUIT,
        };
        Self(Server::start(scratch, recipe))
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
