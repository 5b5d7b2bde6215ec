use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::{Signal, geteuid};

use crate::process::Scratch;
use crate::server::{Recipe, Server};
use crate::{Proxy, program};

/// A MariaDB server of the test's own, for `mysql://` URLs. It never waits for the disk.
pub struct MariaDb(Server);

impl MariaDb {
    /// Starts a server with an empty database.
    pub fn start() -> Self {
        let scratch = Scratch::new();
        program::output(
            server_program("mariadb-install-db", scratch.path())
                .args(["--auth-root-authentication-method=normal", "--skip-test-db"]),
        );
        // To MariaDB, a directory is a database.
        fs::create_dir(scratch.path().join("data/test")).expect("cannot create the database");
        let recipe = Recipe {
            command: Box::new(|directory, port| {
                let mut command = server_program("mariadbd", directory);
                command
                    .args(["--bind-address=127.0.0.1", &format!("--port={port}")])
                    .args(["--socket=socket", "--character-set-server=utf8mb4"])
                    .arg("--max-connections=500");
                command
            }),
            ready: "ready for connections",
            fatal: Signal::KILL,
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
            program::find("mariadb", "mariadb-server")
                .args(["--no-defaults", "--batch", "--skip-column-names"])
                .args(["--host=127.0.0.1", &format!("--port={}", self.port())])
                .args(["--user=root", "--database=test", "--execute", sql]),
        )
    }

    /// Kills the server.
    pub fn stop(&mut self) {
        self.0.stop();
    }

    /// Kills the server if it runs, and starts it with all that was committed.
    pub fn restart(&mut self) {
        self.0.restart();
    }
}

fn server_program(name: &str, directory: &Path) -> Command {
    let mut command = program::find(name, "mariadb-server");
    command
        .arg("--no-defaults")
        .arg(format!("--datadir={}/data", directory.display()))
        // A starting server deletes the temporary tables that it finds, another server's too.
        .arg(format!("--tmpdir={}", directory.display()))
        .args(["--innodb-log-file-size=8M", "--innodb-buffer-pool-size=32M"])
        .args(["--innodb-flush-log-at-trx-commit=2", "--debug-no-sync"]);
    if geteuid().is_root() {
        command.arg("--user=root");
    }
    command
}

fn url_at(port: u16) -> String {
    format!("mysql://root@127.0.0.1:{port}/test")
}
