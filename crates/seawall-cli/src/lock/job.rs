//! The user's command, in a process group that cannot run on without the lock.

use std::ffi::OsString;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getpgid, kill_process_group, waitid};
use seawall::Guard;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::signals::Signals;
use super::terminal::Foreground;

const SUPERVISOR: &str = include_str!("supervisor.sh");
/// A background job gets no signal when it is given the terminal, so it checks this often.
const TERMINAL_CHECK: Duration = Duration::from_millis(250);

pub struct Job {
    supervisor: Child,
    group: Pid,
    /// The group that the command would have if it started one.
    own_group: Option<Pid>,
    command: Option<Child>,
    terminal: Option<Foreground>,
    /// How long the command has to end once the guard is invalid.
    grace: Duration,
    /// When the guard turns invalid, as far as the supervisor has been told.
    deadline: Option<Instant>,
}

impl Job {
    pub async fn prepare(grace: Duration) -> io::Result<Self> {
        let mut supervisor = Command::new("/bin/sh")
            .args(["-c", SUPERVISOR])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        // It prints a line once it ignores the signals that are meant for the command.
        supervisor
            .stdout
            .take()
            .expect("stdout is piped")
            .read_u8()
            .await?;
        Ok(Self {
            group: pid(&supervisor).expect("the supervisor has not been waited for"),
            supervisor,
            own_group: None,
            command: None,
            terminal: None,
            grace,
            deadline: None,
        })
    }

    /// Runs the command to its end, passing signals on to it.
    pub async fn run(
        &mut self,
        words: &[OsString],
        guard: &Guard,
        signals: &mut Signals,
    ) -> io::Result<ExitStatus> {
        let mut stops = signal(SignalKind::child())?;
        // Ctrl-Z is ignored, because a suspended process could not renew the lock.
        let _never_suspended = signal(SignalKind::from_raw(Signal::TSTP.as_raw()))?;
        self.extend_deadline(guard).await?;
        let command = Command::new(&words[0])
            .args(&words[1..])
            .env("SEAWALL_FENCING_TOKEN", guard.token().to_string())
            .env("SEAWALL_SUPERVISOR", self.group.as_raw_pid().to_string())
            .process_group(self.group.as_raw_pid())
            .spawn()?;
        self.own_group = pid(&command);
        self.command = Some(command);
        self.tell_supervisor(format!("pid {}\n", Pid::as_raw(self.own_group)))
            .await?;
        loop {
            // This fails if the supervisor has killed the group, and the command's exit shows that.
            _ = self.extend_deadline(guard).await;
            tokio::select! {
                status = self.exit() => return status,
                () = sleep(guard.time_left() / 4) => {}
                signal = signals.next() => self.signal(signal),
                _ = timeout(TERMINAL_CHECK, stops.recv()) => self.resume_if_stopped_by_terminal(),
            }
        }
    }

    /// Gives the command time to end after the lock was lost.
    pub async fn terminate(&mut self) {
        self.signal(Signal::TERM);
        _ = timeout(self.grace, self.exit()).await;
    }

    /// Whether the supervisor's time may have run out, as it does while this process is stopped.
    pub fn is_overdue(&self) -> bool {
        self.deadline
            .is_some_and(|deadline| Instant::now() > deadline + self.grace)
    }

    /// Tells the supervisor of a renewal, if there has been one.
    async fn extend_deadline(&mut self, guard: &Guard) -> io::Result<()> {
        let (now, time_left) = (Instant::now(), guard.time_left());
        let is_later = self
            .deadline
            .is_none_or(|old| now + time_left > old + self.grace);
        if !is_later || self.is_overdue() {
            return Ok(());
        }
        self.deadline = Some(now + time_left);
        let seconds = (time_left + self.grace).as_secs_f64();
        self.tell_supervisor(format!("kill-in {seconds:.3}\n"))
            .await
    }

    async fn tell_supervisor(&mut self, line: String) -> io::Result<()> {
        let input = self.supervisor.stdin.as_mut().expect("stdin is piped");
        input.write_all(line.as_bytes()).await
    }

    async fn exit(&mut self) -> io::Result<ExitStatus> {
        self.command
            .as_mut()
            .ok_or(io::ErrorKind::NotFound)?
            .wait()
            .await
    }

    fn signal(&self, signal: Signal) {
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
        _ = self.supervisor.wait().await;
    }

    /// The command gets the terminal only when it tries to use it, so that a pager further down a
    /// pipe can keep it.
    fn resume_if_stopped_by_terminal(&mut self) {
        let Some(command) = self.command.as_ref().and_then(pid) else {
            return;
        };
        let stopped = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let stop = waitid(WaitId::Pid(command), stopped).ok().flatten();
        match stop.and_then(|stop| Signal::from_named_raw(stop.stopping_signal()?)) {
            Some(Signal::TSTP) => self.signal(Signal::CONT),
            Some(Signal::TTIN | Signal::TTOU) => {
                if let Some(foreground) = getpgid(Some(command)).ok().and_then(Foreground::give_to)
                {
                    self.terminal = Some(foreground);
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
