//! The servers under test. Each has the first processor, and so has Redis.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fs, thread};

use tempfile::TempDir;
use testkit::{Daemon, Redis};

use crate::links::Links;

/// The service as `cargo build --release` makes it.
static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
    cargo.args([
        "build",
        "--release",
        "--package=seawall-links",
        "--message-format=json",
    ]);
    let executable = |line: &str| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        message["executable"].as_str().map(PathBuf::from)
    };
    output(&mut cargo).lines().find_map(executable).unwrap()
});

/// A SQLite file.
pub struct Database(TempDir);

impl Database {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&*PROGRAM);
        command.env_clear().current_dir(&self.0).args(args);
        command
    }

    /// Runs a subcommand, and returns its seconds and its peak memory.
    pub fn measure(&self, args: &[&str]) -> (f64, f64) {
        let mut command = self.command(args);
        let (began, mut memory) = (Instant::now(), 0.0);
        let mut child = command.stdout(Stdio::null()).spawn().unwrap();
        while child.try_wait().unwrap().is_none() {
            memory = peak_memory(child.id()).unwrap_or(memory);
            thread::sleep(Duration::from_millis(20));
        }
        assert!(child.wait().unwrap().success());
        (began.elapsed().as_secs_f64(), memory)
    }
}

pub struct Service {
    process: Daemon,
    key: String,
    _servers: (Redis, Database),
}

impl Service {
    pub fn start(links: &Links) -> Self {
        let (redis, database) = (Redis::start(), Database::empty());
        output(database.command(&["import"]).arg(links.file.path()));
        let key = output(&mut database.command(&["key", "create", "bench"]));
        let (url, directory) = (redis.url(), database.0.path().to_owned());
        let process = Daemon::start("listening on", move |_, port| {
            let mut command = on_first_processor(&*PROGRAM);
            command.args(["serve", "--trusted-proxies=127.0.0.1", "--redis", &url]);
            command.arg(format!("--listen=127.0.0.1:{port}"));
            command.arg(format!(
                "--database=sqlite://{}/links.db",
                directory.display()
            ));
            command
        });
        let redis_id = redis.info("process_id").unwrap();
        output(Command::new("taskset").args(["-apc", "0", &redis_id]));
        wait_until_idle(process.id());
        Self {
            process,
            key,
            _servers: (redis, database),
        }
    }

    pub fn port(&self) -> u16 {
        self.process.port()
    }

    pub fn peak_memory(&self) -> f64 {
        peak_memory(self.process.id()).unwrap()
    }

    pub fn call(&self, method: &str, path: &str, body: &str) {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port())).unwrap();
        let request = format!(
            "{method} /api/v1{path} HTTP/1.0\r\nHost: go.example.org\r\n\
             Authorization: Bearer {}\r\nContent-Length: {}\r\n\r\n{body}",
            self.key,
            body.len()
        );
        stream.write_all(request.as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with("HTTP/1.0 20"), "{reply}");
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

/// A new process relays the import's outbox and builds its gate.
fn wait_until_idle(process: u32) {
    let ticks = || -> u64 {
        let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
        let user_and_system = stat.split(' ').skip(13).take(2);
        user_and_system
            .map(|ticks| ticks.parse::<u64>().unwrap())
            .sum()
    };
    loop {
        let before = ticks();
        thread::sleep(Duration::from_secs(3));
        if ticks() - before < 5 {
            return;
        }
    }
}

fn peak_memory(process: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<f64>().ok()? * 1024.0)
}

pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{complaints}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
