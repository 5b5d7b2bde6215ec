use std::fs;
use std::os::unix::process::CommandExt;

use rustix::process::{Signal, geteuid};

use crate::postgres::{NOBODY, unprivileged_scratch};
use crate::server::{LaunchConfig, Server};
use crate::{Postgres, program};

/// A PgBouncer in transaction mode, which shares a few server connections among all its clients.
pub struct PgBouncer(Server);

impl PgBouncer {
    /// Starts a pooler in front of `postgres`.
    pub fn start(postgres: &Postgres) -> Self {
        let (scratch, upstream) = (unprivileged_scratch(), postgres.port());
        let config = LaunchConfig {
            command: Box::new(move |directory, port| {
                let settings = format!(
                    "[databases]\n\
                     postgres = host=127.0.0.1 port={upstream} user=postgres\n\
                     [pgbouncer]\n\
                     listen_addr = 127.0.0.1\n\
                     listen_port = {port}\n\
                     unix_socket_dir =\n\
                     auth_type = any\n\
                     pool_mode = transaction\n\
                     server_round_robin = 1\n\
                     default_pool_size = 4\n\
                     max_client_conn = 500\n"
                );
                fs::write(directory.join("settings.ini"), settings).expect("cannot write settings");
                let mut command = program::find("pgbouncer", "pgbouncer");
                command.arg("settings.ini");
                if geteuid().is_root() {
                    command.uid(NOBODY).gid(NOBODY);
                }
                command
            }),
            ready: "process up",
            kill_signal: Signal::KILL,
        };
        Self(Server::start(scratch, config))
    }

    /// The URL that reaches the database through the pooler.
    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.0.port())
    }
}
