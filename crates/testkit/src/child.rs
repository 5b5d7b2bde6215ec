//! A test's other processes.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::{env, thread};

use rustix::process::Signal;
use tokio::sync::mpsc;

use crate::in_time;
use crate::process::Process;

/// Holds the role's name and its arguments, a line each.
const ROLE_VARIABLE: &str = "TESTKIT_ROLE";
/// Marks the lines that a child sends, among those that its test harness prints.
const LINE_PREFIX: &str = "@@ ";
const UNREAD_LINES: usize = 65_536;

/// Another process, which talks in lines. It is killed on drop.
///
/// ```no_run
/// # use testkit::{Child, Role};
/// # async fn a_test() {
/// if let Some(mut role) = Role::current() {
///     let name = role.hear().await;
///     return role.say(format!("{} {name}", role.arg(0)));
/// }
/// let mut child = Child::spawn("greeter", &["hello"]);
/// child.say("world");
/// child.expect("hello world").await;
/// # }
/// ```
pub struct Child {
    process: Process,
    lines: mpsc::Receiver<String>,
}

impl Child {
    /// Runs the current test again in a new process, where [`Role::current`] gives `role` and
    /// `args`. Call it from the test's own thread, whose name is the test's.
    pub fn spawn(role: &str, args: &[&str]) -> Self {
        let thread = thread::current();
        let test = thread.name().expect("not called from a test's thread");
        let mut command = this_program();
        command.args([test, "--exact", "--include-ignored", "--nocapture"]);
        Self::spawn_command(command, role, args)
    }

    /// Like [`spawn`](Self::spawn), for a program that is not a test, such as a benchmark.
    pub fn spawn_program(role: &str, args: &[&str]) -> Self {
        Self::spawn_command(this_program(), role, args)
    }

    /// Runs any program. It says a line by printing it after `@@ `.
    pub fn spawn_command(mut command: Command, role: &str, args: &[&str]) -> Self {
        command
            .env(ROLE_VARIABLE, [&[role], args].concat().join("\n"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = Process::spawn(&mut command, Signal::KILL);
        let printed = process.child.stdout.take().expect("stdout is piped");
        let lines = read_lines(printed, |line| {
            Some(line.split_once(LINE_PREFIX)?.1.to_owned())
        });
        Self { process, lines }
    }

    /// Sends the child a line.
    pub fn say(&mut self, line: impl AsRef<str>) {
        let input = self.process.child.stdin.as_mut().expect("stdin is piped");
        let line = format!("{}\n", line.as_ref());
        input.write_all(line.as_bytes()).expect("the child is gone");
    }

    /// The child's next line, however long it takes, or `None` once the child has ended.
    pub async fn next_line(&mut self) -> Option<String> {
        self.lines.recv().await
    }

    /// The child's next line. Panics if it ends, or is silent for [`PATIENCE`](crate::PATIENCE).
    pub async fn hear(&mut self) -> String {
        let line = in_time("a line from the child", self.next_line()).await;
        line.expect("the child ended without a word")
    }

    /// Panics unless the child's next line is `line`.
    pub async fn expect(&mut self, line: &str) {
        assert_eq!(self.hear().await, line);
    }

    /// Stops the child with SIGSTOP, as a long pause would.
    pub fn freeze(&self) {
        self.process.freeze();
    }

    /// Lets a frozen child go on.
    pub fn thaw(&self) {
        self.process.thaw();
    }

    /// Ends the child with SIGKILL, and returns once it is gone.
    pub fn kill(&mut self) {
        self.process.kill();
    }
}

/// The part that this process plays as a [`Child`].
pub struct Role {
    /// The name, then the arguments.
    words: Vec<String>,
    lines: mpsc::Receiver<String>,
}

impl Role {
    /// The role, if this process is a child. Call it once.
    pub fn current() -> Option<Self> {
        let words = env::var(ROLE_VARIABLE).ok()?;
        Some(Self {
            words: words.split('\n').map(str::to_owned).collect(),
            lines: read_lines(io::stdin(), Some),
        })
    }

    /// The role's name.
    pub fn name(&self) -> &str {
        &self.words[0]
    }

    /// One of the role's arguments, counted from 0.
    pub fn arg(&self, index: usize) -> &str {
        &self.words[index + 1]
    }

    /// Sends the parent a line.
    pub fn say(&self, line: impl AsRef<str>) {
        println!("{LINE_PREFIX}{}", line.as_ref());
    }

    /// The parent's next line, however long it takes.
    pub async fn hear(&mut self) -> String {
        // Without a parent there is nobody to report to.
        let line = self.lines.recv().await;
        line.unwrap_or_else(|| std::process::exit(1))
    }
}

fn this_program() -> Command {
    Command::new(env::current_exe().expect("cannot find this program"))
}

fn read_lines(
    source: impl Read + Send + 'static,
    pick: fn(String) -> Option<String>,
) -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel(UNREAD_LINES);
    thread::spawn(move || {
        let lines = BufReader::new(source).lines().map_while(Result::ok);
        lines
            .filter_map(pick)
            .try_for_each(|line| sender.blocking_send(line))
    });
    receiver
}
