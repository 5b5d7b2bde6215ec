//! The programs that `bench/run` has built. Peers say a line by printing it after `@@ `.

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use testkit::Child;

use crate::in_repository;

/// Runs `class` of the Maven project in `bench/java`.
pub fn java(class: &str, args: &[&str]) -> Child {
    let built = built("bench/java/target");
    let mut command = Command::new("java");
    command
        .arg("-cp")
        .arg(format!("{0}/classes:{0}/dependency/*", built.display()))
        .arg(class)
        .args(args);
    Child::spawn_command(command, class, &[])
}

/// Runs `package` of the module in `bench/go`.
pub fn go(package: &str, args: &[&str]) -> Child {
    let mut command = Command::new(built(&format!("bench/go/target/{package}")));
    command.args(args);
    Child::spawn_command(command, package, &[])
}

/// The release build of `seawall` or `seawall-links`.
pub fn ours(name: &str) -> PathBuf {
    built(&format!("target/release/{name}"))
}

/// Runs `command` to its end, and returns what it printed, trimmed.
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{complaints}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// The seconds from the start of `command` to its end.
pub fn seconds(command: &mut Command) -> f64 {
    let began = Instant::now();
    output(command);
    began.elapsed().as_secs_f64()
}

fn built(path: &str) -> PathBuf {
    let file = in_repository(path);
    assert!(file.exists(), "{path} isn't built: use bench/run");
    file
}
