//! `seawall lock`, run as a user would.

use std::fs;
use std::process::{Output, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use testkit::{Redis, eventually, in_time, without_restart_wait};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};

const SEAWALL: &str = env!("CARGO_BIN_EXE_seawall");
static REDIS: LazyLock<Redis> = LazyLock::new(Redis::start);

fn program(name: &str) -> Command {
    let mut command = Command::new(name);
    command
        .env("SEAWALL_URL", without_restart_wait(&REDIS.url()))
        .kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}

async fn lock(args: &[&str]) -> Output {
    let output = program(SEAWALL).arg("lock").args(args).output();
    in_time("seawall ends", output).await.unwrap()
}

async fn status(args: &[&str]) -> i32 {
    lock(args).await.status.code().unwrap()
}

async fn printed(args: &[&str]) -> String {
    let output = lock(args).await;
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

async fn inspect(name: &str) -> Value {
    serde_json::from_str(&printed(&["inspect", name, "--json"]).await).unwrap()
}

struct Running {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Running {
    fn start(command: &mut Command) -> Self {
        let mut process = command.spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        Self { process, output }
    }

    /// Returns once `script` has printed a line.
    async fn script(args: &[&str], script: &str) -> Self {
        let mut command = program(SEAWALL);
        command
            .args(["lock", "run"])
            .args(args)
            .args(["--", "sh", "-c", script]);
        let mut running = Self::start(&mut command);
        assert!(!running.line().await.is_empty());
        running
    }

    async fn holder(args: &[&str]) -> Self {
        Self::script(args, "echo; read -r _").await
    }

    async fn line(&mut self) -> String {
        let mut line = String::new();
        in_time("a line", self.output.read_line(&mut line))
            .await
            .unwrap();
        line
    }

    fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.process.id().unwrap() as i32).unwrap();
        kill_process(pid, signal).unwrap();
    }

    /// The output closes only when every process that the command started has ended.
    async fn end(mut self) -> (Option<i32>, String) {
        let mut rest = String::new();
        let closed = self.output.read_to_string(&mut rest);
        in_time("the whole group ends", closed).await.unwrap();
        (self.process.wait().await.unwrap().code(), rest)
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_exit_status_is_passed_on_and_the_lock_released() {
    let run =
        async |command: &[&str]| status(&[&["run", "status", "-n", "--"], command].concat()).await;
    assert_eq!(run(&["true"]).await, 0);
    assert_eq!(run(&["sh", "-c", "exit 42"]).await, 42);
    assert_eq!(run(&["sh", "-c", "kill -KILL $$"]).await, 137);
    assert_eq!(run(&["no-such-program"]).await, 127);
    assert_eq!(run(&["/"]).await, 126);
    assert_eq!(run(&["true"]).await, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn commands_run_one_at_a_time_with_rising_tokens() {
    let directory = tempfile::tempdir().unwrap();
    let log = directory.path().join("log");
    let script =
        r#"echo $SEAWALL_FENCING_TOKEN >>"$0"; sleep 0.02; echo $SEAWALL_FENCING_TOKEN >>"$0""#;
    let args = [
        "run",
        "serial",
        "--",
        "sh",
        "-c",
        script,
        log.to_str().unwrap(),
    ];
    futures_util::future::join_all((0..6).map(|_| printed(&args))).await;

    let log = fs::read_to_string(log).unwrap();
    let mut tokens: Vec<u64> = log.lines().map(|line| line.parse().unwrap()).collect();
    assert!(tokens.is_sorted() && tokens.len() == 12, "{tokens:?}");
    tokens.dedup();
    assert_eq!(tokens.len(), 6);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn shared_commands_run_together_and_an_exclusive_one_is_busy() {
    let _reader = Running::holder(&["shared", "--shared"]).await;
    assert_eq!(
        status(&["run", "shared", "--shared", "--no-wait", "--", "true"]).await,
        0
    );
    assert_eq!(
        status(&["run", "shared", "--no-wait", "--", "true"]).await,
        75
    );
    assert_eq!(
        status(&["run", "shared", "--timeout", "0.1", "--", "true"]).await,
        75
    );
    assert_eq!(inspect("shared").await["waiters"], serde_json::json!([]));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn permits_limit_how_many_run() {
    let run = async |limit| lock(&["run", "permits", "--permits", limit, "-n", "--", "true"]).await;
    let _first = Running::holder(&["permits", "--permits", "2"]).await;
    assert!(run("2").await.status.success());
    let _second = Running::holder(&["permits", "--permits", "2"]).await;
    assert_eq!(run("2").await.status.code(), Some(75));

    let disagreeing = run("3").await;
    assert_eq!(disagreeing.status.code(), Some(69));
    assert!(String::from_utf8_lossy(&disagreeing.stderr).contains("a semaphore of 2 permits"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn signals_reach_the_command_and_end_a_wait() {
    let script = "trap 'echo bye; exit 3' TERM; echo; while :; do sleep 0.1; done";
    let holder = Running::script(&["signals"], script).await;
    let waiter = Running::start(program(SEAWALL).args(["lock", "run", "signals", "--", "echo"]));
    eventually("a waiter", async || {
        inspect("signals").await["waiters"][0].is_object()
    })
    .await;
    waiter.signal(Signal::TERM);
    assert_eq!(waiter.end().await, (Some(143), String::new()));
    assert!(inspect("signals").await["waiters"][0].is_null());

    holder.signal(Signal::TERM);
    assert_eq!(holder.end().await, (Some(3), "bye\n".into()));
}

#[tokio::test]
#[ignore = "needs redis-server"]
#[cfg(target_os = "linux")]
async fn nohup_still_protects_the_command() {
    let script = "kill -HUP $PPID $$; sleep 0.1; echo alive";
    let args = [SEAWALL, "lock", "run", "nohup", "--", "sh", "-c", script];
    let running = Running::start(program("nohup").args(args));
    assert_eq!(running.end().await, (Some(0), "alive\n".into()));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lost_lock_ends_the_whole_group_even_if_it_ignores_term() {
    let script = "trap '' TERM; sleep 100 & echo; wait";
    let holder = Running::script(&["lost"], script).await;
    let revoked = printed(&["force-unlock", "lost", "--json"]).await;
    assert_eq!(revoked.trim(), r#"{"name":"lost","revoked":1}"#);
    assert_eq!(holder.end().await.0, Some(76));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_group_does_not_outlive_a_killed_seawall() {
    let holder = Running::script(&["killed", "--lease", "5s"], "sleep 100 & echo; wait").await;
    holder.signal(Signal::KILL);
    assert_eq!(holder.end().await.0, None);
    assert_eq!(status(&["run", "killed", "--", "true"]).await, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
#[cfg(target_os = "linux")]
async fn the_command_can_read_the_terminal_and_gives_it_back() {
    let inner = "read -r word; echo got-$word";
    let session = format!("'{SEAWALL}' lock run terminal -- sh -c '{inner}'; {inner}");
    let mut script = program("script");
    let mut running =
        Running::start(
            script
                .env("SHELL", "/bin/sh")
                .args(["-qec", &session, "/dev/null"]),
        );
    let keyboard = running.process.stdin.as_mut().unwrap();
    keyboard.write_all(b"one\ntwo\n").await.unwrap();
    let (code, screen) = running.end().await;
    assert!(
        screen.contains("got-one") && screen.contains("got-two"),
        "{screen}"
    );
    assert_eq!(code, Some(0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn reports_name_the_holder_and_keep_escapes_from_the_terminal() {
    let name = "red\x1b[31m";
    let holder = Running::holder(&[name]).await;
    let pid = holder.process.id().unwrap();
    assert_eq!(inspect(name).await["holders"][0]["pid"], pid);
    assert!(printed(&["inspect", name]).await.contains(&pid.to_string()));
    assert!(printed(&["list"]).await.contains(r"red\u{1b}[31m"));

    let listed: Vec<Value> = serde_json::from_str(&printed(&["list", "--json"]).await).unwrap();
    assert!(listed.iter().any(|lock| lock["name"] == name));
    assert_eq!(
        printed(&["inspect", "unused"]).await,
        "\"unused\" is free.\n"
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn without_a_backend_the_command_does_not_run_and_no_password_shows() {
    let mut stopped = Redis::start_with(&["--requirepass", "hunter2"]);
    stopped.stop();
    for url in [&stopped.url(), "memory://", "hunter2"] {
        let output = lock(&["run", "x", "--url", url, "--", "echo", "ran"]).await;
        assert_eq!((output.status.code(), &*output.stdout), (Some(69), &[][..]));
        assert!(!String::from_utf8_lossy(&output.stderr).contains("hunter2"));
    }
    let mut help = program(SEAWALL);
    let help = help
        .env("SEAWALL_URL", stopped.url())
        .args(["lock", "run", "--help"]);
    assert!(!String::from_utf8_lossy(&help.output().await.unwrap().stdout).contains("hunter2"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_backend_that_died_during_a_timed_wait_is_not_taken_for_busy() {
    let mut redis = Redis::start();
    let url = without_restart_wait(&redis.url());
    let _holder = Running::holder(&["m", "--url", &url, "--lease", "10m"]).await;
    let wait = [
        "lock", "run", "m", "--url", &url, "--lease", "10m", "-w", "8", "--", "echo",
    ];
    let waiter = Running::start(program(SEAWALL).args(wait));
    eventually("a waiter", async || {
        let report = printed(&["inspect", "m", "--url", &url, "--json"]).await;
        !report.contains(r#""waiters":[]"#)
    })
    .await;
    redis.stop();
    assert_eq!(waiter.end().await, (Some(69), String::new()));
}

#[tokio::test]
async fn without_a_url_a_file_in_the_state_folder_is_used_and_named() {
    let directory = testkit::quick_directory();
    let home = directory.path().join("a b?%20");
    let nested = ["lock", "run", "x", "-n", "--"];
    let mut command = Command::new(SEAWALL);
    command.env_clear().env("HOME", &home);
    let output = command
        .args(nested)
        .arg(SEAWALL)
        .args(nested)
        .arg("true")
        .output();
    let output = output.await.unwrap();
    assert_eq!(output.status.code(), Some(75), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("this machine only"));
    assert!(home.join(".local/state/seawall/locks.db").exists());
}

async fn every_command_works_on(url: &str) {
    let holder = Running::holder(&["any", "--url", url]).await;
    assert_eq!(
        status(&["run", "any", "--url", url, "-n", "--", "true"]).await,
        75
    );
    let pid = holder.process.id().unwrap().to_string();
    assert!(
        printed(&["inspect", "any", "--url", url])
            .await
            .contains(&pid)
    );
    printed(&["force-unlock", "any", "--url", url]).await;
    assert_eq!(holder.end().await.0, Some(76));
    assert_eq!(status(&["run", "any", "--url", url, "--", "true"]).await, 0);

    // The run that fails uses the period up too.
    let yearly = [
        "run",
        "job",
        "--url",
        url,
        "--once-per",
        "366days",
        "--",
        "false",
    ];
    assert_eq!([status(&yearly).await, status(&yearly).await], [1, 75]);
}

#[tokio::test]
#[ignore = "needs redis-server, postgresql, mariadb-server and zookeeper"]
async fn every_backend_is_built_in() {
    let (postgres, mariadb) = (testkit::Postgres::start(), testkit::MariaDb::start());
    let (redis, zookeeper) = (testkit::Redis::start(), testkit::ZooKeeper::start());
    let layouts = ["/1?layout=redisson", "/2?layout=plain"]
        .map(|end| without_restart_wait(&(redis.url() + end)));
    let urls = [
        &[postgres.url(), mariadb.url(), zookeeper.url()],
        &layouts[..],
    ]
    .concat();
    futures_util::future::join_all(urls.iter().map(|url| every_command_works_on(url))).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
#[cfg(target_os = "linux")]
async fn a_command_that_starts_its_own_group_is_ended_too() {
    let script = "exec timeout 100 sh -c 'echo; exec sleep 100'";
    for signal in [Some(Signal::TERM), Some(Signal::KILL), None] {
        let holder = Running::script(&["own group", "--write", "--lease", "5s"], script).await;
        match signal {
            Some(signal) => holder.signal(signal),
            None => _ = printed(&["force-unlock", "own group"]).await,
        }
        assert_ne!(holder.end().await.0, Some(0));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_command_of_a_stopped_seawall_is_killed_and_that_of_a_running_one_is_not() {
    let mut running = Running::script(&["running", "--lease", "4s"], "echo; read -r _").await;
    // The command has a pipe of its own, which closes when the whole group is dead.
    let directory = tempfile::tempdir().unwrap();
    let fifo = directory.path().join("fifo");
    let script = format!("mkfifo {fifo:?}; echo; exec >{fifo:?}; sleep 100 & wait");
    let stopped = Running::script(&["stopped", "--lease", "4s"], &script).await;
    stopped.signal(Signal::STOP);
    let end_of_pipe = tokio::task::spawn_blocking(|| fs::read(fifo));
    in_time("the group is killed", end_of_pipe)
        .await
        .unwrap()
        .unwrap();
    assert_eq!(status(&["run", "stopped", "--", "true"]).await, 0);
    stopped.signal(Signal::CONT);
    assert_eq!(stopped.end().await.0, Some(76));

    running
        .process
        .stdin
        .take()
        .unwrap()
        .write_all(b"\n")
        .await
        .unwrap();
    assert_eq!(running.end().await.0, Some(0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_wait_for_a_redis_that_has_just_started_is_explained() {
    let redis = Redis::start();
    let url = redis.url();
    let output = lock(&[
        "run", "m", "--url", &url, "--lease", "10m", "-w", "2", "--", "echo",
    ])
    .await;
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.stdout.is_empty() && complaint.contains("just started"),
        "{output:?}"
    );
}
