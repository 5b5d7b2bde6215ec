//! Peers that are written in Java.

use std::path::Path;
use std::process::Command;

use testkit::Child;

/// Runs `class` of the Maven project in `bench/java`. It says a line by printing it after `@@ `.
pub fn java(class: &str, args: &[&str]) -> Child {
    let built = Path::new(env!("CARGO_MANIFEST_DIR")).join("../java/target");
    assert!(built.exists(), "the Java peers aren't built: use bench/run");
    let mut command = Command::new("java");
    command
        .arg("-cp")
        .arg(format!("{0}/classes:{0}/dependency/*", built.display()))
        .arg(class)
        .args(args);
    Child::spawn_command(command, class, &[])
}
