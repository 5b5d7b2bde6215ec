//! Finding and running the servers' programs.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// Finds `name` on the `PATH`, or where Debian's `package` puts it.
pub fn find(name: &str, package: &str) -> Command {
    let path = env::var_os("PATH").unwrap_or_default();
    let postgres_versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
    let mut postgres: Vec<PathBuf> = postgres_versions
        .flatten()
        .map(|version| version.path().join("bin"))
        .collect();
    postgres.sort();
    let program = env::split_paths(&path)
        .chain(postgres.into_iter().rev())
        .chain(["/usr/sbin".into()])
        .map(|directory| directory.join(name))
        .find(|program| program.is_file());
    Command::new(program.unwrap_or_else(|| {
        panic!("{name} is not installed: run scripts/test, or install the package {package}")
    }))
}

/// Runs `command` to its end, and returns what it printed, trimmed.
pub(crate) fn output(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let printed = String::from_utf8_lossy(&output.stdout);
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{command:?} failed:\n{printed}{errors}"
    );
    printed.trim().to_owned()
}
