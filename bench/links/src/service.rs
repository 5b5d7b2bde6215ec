//! The servers under test. Each has the first processor, and so has Redis.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use harness::programs::{ours, output};
use harness::{Size, usage};
use tempfile::TempDir;
use testkit::{Daemon, Redis};

use crate::links::Links;

pub const USUAL_LINKS: usize = 100_000;

/// A SQLite file.
pub struct Database(TempDir);

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    pub peak_bytes: f64,
}

impl Database {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn file(&self) -> PathBuf {
        self.0.path().join("links.db")
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(ours("seawall-links"));
        command.env_clear().current_dir(&self.0).args(args);
        command
    }

    /// Runs a subcommand.
    pub fn measure(&self, args: &[&str]) -> Cost {
        let mut command = self.command(args);
        let (began, mut peak_bytes) = (Instant::now(), 0.0);
        let mut child = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        while child.try_wait().unwrap().is_none() {
            peak_bytes = usage::peak_bytes(child.id()).unwrap_or(peak_bytes);
            thread::sleep(Duration::from_millis(10));
        }
        assert!(child.wait().unwrap().success(), "{command:?} failed");
        let seconds = began.elapsed().as_secs_f64();
        Cost {
            seconds,
            peak_bytes,
        }
    }
}

pub struct Service {
    pub size: Size,
    pub links: Links,
    pub process: Daemon,
    pub key: String,
    pub database: Database,
    /// What it took to get this far, which is too much to do twice.
    pub import: Cost,
    pub start: Cost,
    _redis: Redis,
}

impl Service {
    pub fn start(size: Size) -> Self {
        let links = Links::generate(USUAL_LINKS * size as usize);
        let (redis, database) = (Redis::start(), Database::empty());
        let import = database.measure(&["import", links.file.path().to_str().unwrap()]);
        let key = output(&mut database.command(&["key", "create", "bench"]));
        let redis_id = redis.info("process_id").unwrap();
        output(Command::new("taskset").args(["-apc", "0", &redis_id]));

        let (url, file) = (redis.url(), database.file());
        let began = Instant::now();
        let process = Daemon::start("listening on", move |_, port| {
            let mut command = on_first_processor(ours("seawall-links"));
            command.args(["serve", "--trusted-proxies=127.0.0.1", "--redis", &url]);
            command.arg(format!("--listen=127.0.0.1:{port}"));
            command.arg(format!("--database=sqlite://{}", file.display()));
            command
        });
        let service = Self {
            start: Cost {
                seconds: began.elapsed().as_secs_f64(),
                peak_bytes: usage::peak_bytes(process.id()).unwrap(),
            },
            size,
            links,
            process,
            key,
            database,
            import,
            _redis: redis,
        };
        service.wait_until_idle();
        service
    }

    /// A new process relays the import's outbox and builds its gate. Later it writes statistics.
    pub fn wait_until_idle(&self) {
        loop {
            let before = usage::cpu_seconds(self.process.id());
            thread::sleep(Duration::from_secs(1));
            if usage::cpu_seconds(self.process.id()) - before < 0.025 {
                return;
            }
        }
    }
}

pub fn nginx() -> Daemon {
    Daemon::start("getrlimit", |directory, port| {
        let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let paths = paths
            .map(|name| format!("{name}_temp_path {name};"))
            .concat();
        let settings = format!(
            "daemon off; master_process off; pid pid; error_log stderr notice; events {{}}
             http {{
                 {paths} access_log off; keepalive_requests 1000000000;
                 server {{ listen 127.0.0.1:{port}; return 302 https://www.example.org/; }}
             }}"
        );
        fs::write(directory.join("nginx.conf"), settings).unwrap();
        let mut command =
            on_first_processor(testkit::program("nginx", "nginx-light").get_program());
        command
            .arg("-p")
            .arg(directory)
            .args(["-c", "nginx.conf", "-e", "stderr"]);
        command
    })
}

fn on_first_processor(program: impl AsRef<Path>) -> Command {
    let mut command = testkit::program("taskset", "util-linux");
    command.args(["-c", "0"]).arg(program.as_ref());
    command
}
