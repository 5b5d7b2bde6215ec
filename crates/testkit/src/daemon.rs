use std::fs;
use std::path::Path;
use std::process::{Command, ExitStatus};

use rustix::process::Signal;

use crate::process::Scratch;
use crate::server::{LaunchConfig, Server};

/// Any program that listens on a port, in a directory of its own.
pub struct Daemon(Server);

impl Daemon {
    /// Runs the command that `command` makes from the directory and a free port, and waits until
    /// it has printed `ready`.
    pub fn start(
        ready: &'static str,
        command: impl Fn(&Path, u16) -> Command + Send + Sync + 'static,
    ) -> Self {
        let config = LaunchConfig {
            command: Box::new(command),
            ready,
            kill_signal: Signal::KILL,
        };
        Self(Server::start(Scratch::new(), config))
    }

    /// The program's port, which a restart keeps.
    pub fn port(&self) -> u16 {
        self.0.port()
    }

    /// The id of its process.
    pub fn id(&self) -> u32 {
        self.0.process().child.id()
    }

    /// All that it has printed since it last started.
    pub fn log(&self) -> String {
        fs::read_to_string(self.0.log_path()).expect("cannot read the log")
    }

    /// Sends SIGTERM, and waits for the program to end.
    pub fn terminate(&mut self) -> ExitStatus {
        self.0.terminate()
    }

    /// Kills the program.
    pub fn stop(&mut self) {
        self.0.stop();
    }

    /// Kills the program if it runs, and starts it again.
    pub fn restart(&mut self) {
        self.0.restart();
    }
}
