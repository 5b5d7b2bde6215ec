//! Processes and directories that do not outlive the test, however it ends.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

use crate::clock;

/// A shell that cleans up if this process dies without running its destructors: it waits on a
/// pipe, which the system closes however we end.
struct CleanupProcess(Child);

impl CleanupProcess {
    fn start(script: &str, argument: impl AsRef<OsStr>) -> Self {
        let shell = Command::new("sh")
            .args(["-c", &format!("read -r _; {script}"), "sh"])
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // A group of its own, which Ctrl-C doesn't reach.
            .process_group(0)
            .spawn();
        Self(shell.expect("cannot run sh"))
    }
}

impl Drop for CleanupProcess {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A running program, which is ended on drop.
pub(crate) struct Process {
    pub child: Child,
    kill_signal: Signal,
    leftovers: Vec<PathBuf>,
    _cleanup: CleanupProcess,
}

impl Process {
    /// Starts a program that the signal `kill_signal` ends at once.
    pub fn spawn(command: &mut Command, kill_signal: Signal) -> Self {
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        let script = format!(r#"kill -{} "$1""#, kill_signal.as_raw());
        Self {
            _cleanup: CleanupProcess::start(&script, child.id().to_string()),
            leftovers: clock::leftovers(command, child.id()),
            child,
            kill_signal,
        }
    }

    /// Returns once every thread has stopped.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(self.pid()), stopped).expect("cannot wait for the process to stop");
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// Returns once the process is gone.
    pub fn kill(&mut self) {
        if !self.has_ended() {
            self.signal(self.kill_signal);
            let _ = self.child.wait();
            for file in &self.leftovers {
                let _ = std::fs::remove_file(file);
            }
        }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).expect("cannot signal the process");
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A temporary directory for SQLite files, in memory where the system allows: on a busy disk, one
/// sync can outlast a lease.
pub fn quick_directory() -> TempDir {
    TempDir::with_prefix_in("seawall-test-", "/dev/shm")
        .or_else(|_| TempDir::new())
        .expect("no temporary directory")
}

/// A temporary directory, which is removed on drop.
pub(crate) struct Scratch {
    directory: TempDir,
    _cleanup: CleanupProcess,
}

impl Scratch {
    pub fn new() -> Self {
        let directory = TempDir::with_prefix("seawall-test-").expect("no temporary directory");
        Self {
            // The pause lets the directory's server die first.
            _cleanup: CleanupProcess::start(r#"sleep 1; rm -rf "$1""#, directory.path()),
            directory,
        }
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}
