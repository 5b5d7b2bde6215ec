//! The user's command, in a process group that cannot outlive this process.

use std::ffi::OsString;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getpgid, kill_process_group, waitid};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use super::signals::Signals;
use super::terminal::Loan;

/// Leads the group, and kills it when its input closes, which the system sees to however we end.
/// A parent-death signal would reach only the command itself, and not what that has started.
/// It is told the command's pid, since some commands, such as `timeout`, start a group of their own.
/// If we end before it has been told, it finds the command by a variable (on Linux).
const KEEPER: &str = r#"
trap '' HUP INT QUIT TERM USR1 USR2 TSTP TTIN TTOU
echo
if read -r commands; then
    read -r _
else
    commands=$(grep -lszx "SEAWALL_KEEPER=$$" /proc/[0-9]*/environ | cut -d / -f 3)
fi
for command in $commands; do kill -s KILL -- "-$command"; done
kill -s KILL 0
"#;
/// Nothing tells a background job that it has been given the terminal.
const TERMINAL_CHECK: Duration = Duration::from_millis(250);

pub struct Job {
    keeper: Child,
    group: Pid,
    /// The group that the command would have if it started one.
    own_group: Option<Pid>,
    command: Option<Child>,
    terminal: Option<Loan>,
}

impl Job {
    pub async fn prepare() -> io::Result<Self> {
        let mut keeper = Command::new("/bin/sh")
            .args(["-c", KEEPER])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        // It speaks once it is deaf to the signals that are meant for the command.
        keeper
            .stdout
            .take()
            .expect("stdout is piped")
            .read_u8()
            .await?;
        Ok(Self {
            group: pid(&keeper).expect("the keeper has not been waited for"),
            keeper,
            own_group: None,
            command: None,
            terminal: None,
        })
    }

    /// Runs the command to its end, passing signals on to it.
    pub async fn run(
        &mut self,
        words: &[OsString],
        token: u64,
        signals: &mut Signals,
    ) -> io::Result<ExitStatus> {
        let mut stops = signal(SignalKind::child())?;
        // Suspended, we could not renew the lock, and the command would run on without it.
        let _never_suspended = signal(SignalKind::from_raw(Signal::TSTP.as_raw()))?;
        let command = Command::new(&words[0])
            .args(&words[1..])
            .env("SEAWALL_FENCING_TOKEN", token.to_string())
            .env("SEAWALL_KEEPER", self.group.as_raw_pid().to_string())
            .process_group(self.group.as_raw_pid())
            .spawn()?;
        self.own_group = pid(&command);
        let line = format!("{}\n", Pid::as_raw(self.own_group));
        self.command = Some(command);
        let keeper = self.keeper.stdin.as_mut().expect("stdin is piped");
        keeper.write_all(line.as_bytes()).await?;
        loop {
            tokio::select! {
                status = self.exit() => return status,
                signal = signals.next() => self.signal(signal),
                _ = timeout(TERMINAL_CHECK, stops.recv()) => self.resume_if_stopped_by_terminal(),
            }
        }
    }

    pub async fn exit(&mut self) -> io::Result<ExitStatus> {
        self.command
            .as_mut()
            .ok_or(io::ErrorKind::NotFound)?
            .wait()
            .await
    }

    pub fn signal(&self, signal: Signal) {
        for group in self.own_group.into_iter().chain([self.group]) {
            _ = kill_process_group(group, signal);
        }
    }

    /// Kills whatever is left of the group, so that none of it runs on without the lock.
    pub async fn end(mut self) {
        self.signal(Signal::KILL);
        if let Some(command) = &mut self.command {
            // It may have left the group.
            _ = command.kill().await;
        }
        _ = self.keeper.wait().await;
    }

    /// The terminal is lent only on demand, so that a pager further down a pipe can keep it.
    fn resume_if_stopped_by_terminal(&mut self) {
        let Some(command) = self.command.as_ref().and_then(pid) else {
            return;
        };
        let stopped = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let stop = waitid(WaitId::Pid(command), stopped).ok().flatten();
        match stop.and_then(|stop| Signal::from_named_raw(stop.stopping_signal()?)) {
            Some(Signal::TSTP) => self.signal(Signal::CONT),
            Some(Signal::TTIN | Signal::TTOU) => {
                if let Some(loan) = getpgid(Some(command)).ok().and_then(Loan::to) {
                    self.terminal = Some(loan);
                    self.signal(Signal::CONT);
                }
            }
            _ => {}
        }
    }
}

fn pid(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}
