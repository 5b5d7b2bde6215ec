//! Runs the lock examples, each in several processes.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use testkit::{PATIENCE, Redis, in_time};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

struct Fixture {
    redis: Redis,
    directory: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let (redis, directory) = (Redis::start(), testkit::quick_directory());
        Self { redis, directory }
    }

    fn start(&self, program: &str, args: &[&str]) -> Child {
        Command::new(program)
            .arg(testkit::without_restart_wait(&self.redis.url()))
            .args(args)
            .current_dir(&self.directory)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap()
    }
}

async fn next_line(process: &mut Child) -> String {
    let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
    in_time("a line", lines.next_line()).await.unwrap().unwrap()
}

/// What the process printed, or its complaint if it failed.
async fn outcome(process: Child) -> Result<String, String> {
    // Thousands of round trips, each of which may have to wait for the processor.
    let output = timeout(10 * PATIENCE, process.wait_with_output()).await;
    let output = output.expect("the example hangs").unwrap();
    let [printed, complaint] =
        [output.stdout, output.stderr].map(|o| String::from_utf8(o).unwrap());
    output.status.success().then_some(printed).ok_or(complaint)
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_counter_loses_nothing() {
    let fixture = Fixture::new();
    for process in [(); 4].map(|()| fixture.start(env!("CARGO_BIN_EXE_counter"), &[])) {
        outcome(process).await.unwrap();
    }
    assert_eq!(fixture.redis.query::<u32>(&["GET", "counter"]), 4000);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn exactly_the_stock_is_sold() {
    let (fixture, mut seats) = (Fixture::new(), Vec::new());
    for process in [(); 4].map(|()| fixture.start(env!("CARGO_BIN_EXE_tickets"), &["sale.db"])) {
        let sales = outcome(process).await.unwrap();
        seats.extend(
            sales
                .split_whitespace()
                .filter_map(|word| word.parse::<u32>().ok()),
        );
    }
    seats.sort();
    assert_eq!(seats, Vec::from_iter(1..=200));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_write_of_a_holder_paused_past_its_lease_is_refused() {
    let fixture = Fixture::new();
    let start = || fixture.start(env!("CARGO_BIN_EXE_fencing"), &["bank.db"]);
    let add = async |mut process: Child, amount: &str| {
        let keyboard = process.stdin.as_mut().unwrap();
        keyboard.write_all(amount.as_bytes()).await.unwrap();
        outcome(process).await
    };
    let mut paused = start();
    assert!(
        next_line(&mut paused)
            .await
            .starts_with("The balance is 0.")
    );
    let pid = Pid::from_raw(paused.id().unwrap() as i32).unwrap();
    kill_process(pid, Signal::STOP).unwrap();
    add(start(), "10").await.unwrap();

    kill_process(pid, Signal::CONT).unwrap();
    assert!(add(paused, "5").await.unwrap_err().contains("refused"));
    assert!(
        add(start(), "1")
            .await
            .unwrap()
            .ends_with("The balance is now 11.\n")
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn readers_never_see_half_of_a_change_of_settings() {
    let fixture = Fixture::new();
    let start = |role| fixture.start(env!("CARGO_BIN_EXE_config"), &["config.db", role]);
    let mut readers = [(); 3].map(|()| start("read"));
    for reader in &mut readers {
        assert_eq!(next_line(reader).await, "price 100, discount 0");
    }
    outcome(start("write")).await.unwrap();
    for reader in readers {
        let seen = outcome(reader).await.unwrap();
        assert!(seen.ends_with("price 80, discount 20\n"), "{seen}");
    }
}
