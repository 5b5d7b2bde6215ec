use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::{Signal, geteuid};

use crate::process::Scratch;
use crate::server::{LaunchConfig, Server};
use crate::{Proxy, program};

/// A MariaDB or MySQL server of the test's own, for `mysql://` URLs. It never waits for the disk.
pub struct MariaDb(Server);

impl MariaDb {
    /// Starts MariaDB with an empty database.
    pub fn start() -> Self {
        Self::start_with(Vec::new())
    }

    /// Starts MariaDB with more options.
    pub fn start_with(options: Vec<String>) -> Self {
        let scratch = Scratch::new();
        program::output(
            mariadb_program("mariadb-install-db", scratch.path())
                .args(["--auth-root-authentication-method=normal", "--skip-test-db"]),
        );
        // To MariaDB, a directory is a database.
        fs::create_dir(scratch.path().join("data/test")).expect("cannot create the database");
        Self::launch(scratch, |data| mariadb_program("mariadbd", data), options)
    }

    /// Starts MySQL itself, with an empty database and more options.
    pub fn start_mysql(mut options: Vec<String>) -> Self {
        let scratch = Scratch::new();
        program::output(mysql_program(scratch.path()).arg("--initialize-insecure"));
        let setup = scratch.path().join("setup.sql");
        fs::write(&setup, "CREATE DATABASE IF NOT EXISTS test;").expect("cannot write a file");
        options.push(format!("--init-file={}", setup.display()));
        Self::launch(scratch, mysql_program, options)
    }

    fn launch(scratch: Scratch, program: fn(&Path) -> Command, options: Vec<String>) -> Self {
        let config = LaunchConfig {
            command: Box::new(move |directory, port| {
                let mut command = program(directory);
                command
                    .args(["--bind-address=127.0.0.1", &format!("--port={port}")])
                    .args(["--socket=socket", "--character-set-server=utf8mb4"])
                    .arg("--max-connections=500")
                    .args(&options);
                command
            }),
            ready: "ready for connections",
            kill_signal: Signal::KILL,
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

fn mariadb_program(name: &str, directory: &Path) -> Command {
    let mut command = in_directory(program::find(name, "mariadb-server"), directory);
    command.args(["--innodb-log-file-size=8M", "--debug-no-sync"]);
    command
}

/// Debian's `mysqld` is MariaDB, so MySQL is not looked for on the `PATH`.
fn mysql_program(directory: &Path) -> Command {
    const INSTALLED: &str = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../target/servers/mysql/bin/mysqld"
    );
    let path = std::env::var("MYSQLD").unwrap_or(INSTALLED.into());
    assert!(
        Path::new(&path).exists(),
        "MySQL is not installed: run scripts/test, or set MYSQLD to its server program"
    );
    let mut command = in_directory(Command::new(path), directory);
    command
        .args(["--mysqlx=off", "--skip-log-bin", "--performance-schema=off"])
        .args(["--innodb-redo-log-capacity=8M", "--innodb-doublewrite=off"])
        .arg("--innodb-flush-method=nosync");
    command
}

fn in_directory(mut command: Command, directory: &Path) -> Command {
    command
        .arg("--no-defaults")
        .arg(format!("--datadir={}/data", directory.display()))
        // A starting server deletes the temporary tables that it finds, another server's too.
        .arg(format!("--tmpdir={}", directory.display()))
        .args([
            "--innodb-buffer-pool-size=32M",
            "--innodb-flush-log-at-trx-commit=2",
        ]);
    if geteuid().is_root() {
        command.arg("--user=root");
    }
    command
}

fn url_at(port: u16) -> String {
    format!("mysql://root@127.0.0.1:{port}/test")
}
