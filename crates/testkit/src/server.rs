//! The life cycle that all servers share.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::Proxy;
use crate::port::Port;
use crate::process::{Process, Scratch};

const START_LIMIT: Duration = Duration::from_secs(120);

/// How to run one kind of server.
pub(crate) struct LaunchConfig {
    /// Makes the command from the server's directory and port.
    pub command: Box<MakeCommand>,
    /// What the server logs once it serves. An open port could belong to another program.
    pub ready: &'static str,
    /// The signal that ends it as a crash would.
    pub kill_signal: Signal,
}

type MakeCommand = dyn Fn(&Path, u16) -> Command + Send + Sync;

/// A copy of a server's directory `data`, as it once was.
pub struct Snapshot(pub(crate) Scratch);

pub(crate) struct Server {
    // First, so that it ends before its directory and port are given up.
    process: Option<Process>,
    scratch: Scratch,
    port: Port,
    config: LaunchConfig,
}

impl Server {
    pub fn start(scratch: Scratch, config: LaunchConfig) -> Self {
        Self::start_at(Port::reserve(), scratch, config)
    }

    pub fn start_at(port: Port, scratch: Scratch, config: LaunchConfig) -> Self {
        let mut server = Self {
            process: None,
            scratch,
            port,
            config,
        };
        server.restart();
        server
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn directory(&self) -> &Path {
        self.scratch.path()
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the server is stopped")
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn proxy(&self) -> Proxy {
        Proxy::start(&format!("127.0.0.1:{}", self.port())).expect("cannot start the proxy")
    }

    pub fn log_path(&self) -> PathBuf {
        self.directory().join("server.log")
    }

    pub fn terminate(&mut self) -> ExitStatus {
        let mut process = self.process.take().expect("the server is stopped");
        process.signal(Signal::TERM);
        process.child.wait().expect("cannot wait for the server")
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn restart_from(&mut self, Snapshot(saved): Snapshot) {
        self.stop();
        let data = self.directory().join("data");
        fs::remove_dir_all(&data)
            .and_then(|()| fs::rename(saved.path().join("data"), &data))
            .expect("cannot restore the snapshot");
        self.restart();
    }

    pub fn restart(&mut self) {
        self.stop();
        let log_path = self.log_path();
        let log = File::create(&log_path).expect("cannot create the server's log");
        let mut command = (self.config.command)(self.directory(), self.port());
        command
            .current_dir(self.directory())
            .stdin(Stdio::null())
            .stdout(log.try_clone().expect("cannot share the server's log"))
            .stderr(log);
        let mut process = Process::spawn(&mut command, self.config.kill_signal);
        let began = Instant::now();
        loop {
            let gave_up = process.has_ended() || began.elapsed() > START_LIMIT;
            let log = fs::read(&log_path).expect("cannot read the server's log");
            let log = String::from_utf8_lossy(&log);
            assert!(!gave_up, "{command:?} did not start:\n{log}");
            if log.contains(self.config.ready) {
                break;
            }
            sleep(Duration::from_millis(2));
        }
        self.process = Some(process);
    }
}
