//! Wall clocks that a test can set, by way of libfaketime.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::process::Scratch;

const OFFSET_FILE: &str = "FAKETIME_TIMESTAMP_FILE";

pub(crate) type Environment = Vec<(&'static str, OsString)>;

/// The wall clock of the programs that are started on it. Their monotonic clocks stay true.
pub struct Clock(Scratch);

impl Clock {
    /// A clock that is `seconds` ahead of the true one, or behind it.
    pub fn off_by(seconds: i64) -> Self {
        let clock = Self(Scratch::new());
        // PostgreSQL may run as another user.
        fs::set_permissions(clock.0.path(), Permissions::from_mode(0o755)).expect("cannot share");
        clock.set_off_by(seconds);
        clock
    }

    /// Steps the clock, at once and in running programs too.
    pub fn set_off_by(&self, seconds: i64) {
        // Renamed into place, so that nobody reads half of it.
        let draft = self.0.path().join("draft");
        fs::write(&draft, format!("{seconds:+}"))
            .and_then(|()| fs::set_permissions(&draft, Permissions::from_mode(0o644)))
            .and_then(|()| fs::rename(&draft, self.file()))
            .expect("cannot set the clock");
    }

    /// The variables that put a program on this clock.
    ///
    /// The `faketime` command would not do: when killed it leaves a semaphore behind, and then
    /// refuses to run under the same process id.
    pub fn environment(&self) -> Environment {
        let mut preload = library().into_os_string();
        // It must be loaded before Redis's jemalloc, which asks for the time while libfaketime starts.
        preload.push(" libc.so.6");
        vec![
            ("LD_PRELOAD", preload),
            (OFFSET_FILE, self.file().into()),
            ("FAKETIME_NO_CACHE", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
            // Without this, Java's timed waits return at once.
            ("FAKETIME_FORCE_MONOTONIC_FIX", "0".into()),
        ]
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("offset")
    }
}

/// The files that libfaketime leaves behind if `command`, running as `pid`, is killed.
pub(crate) fn leftovers(command: &Command, pid: u32) -> Vec<PathBuf> {
    let is_on_a_clock = command.get_envs().any(|(name, _)| name == OFFSET_FILE);
    let stems = ["faketime_shm", "sem.faketime_sem"];
    let files = stems.map(|stem| format!("/dev/shm/{stem}_{pid}").into());
    files.into_iter().filter(|_| is_on_a_clock).collect()
}

fn library() -> PathBuf {
    let debian = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    [&debian, "/usr/lib64", "/usr/lib", "/usr/local/lib"]
        .map(|directory| Path::new(directory).join("faketime/libfaketimeMT.so.1"))
        .into_iter()
        .find(|library| library.exists())
        .expect("libfaketime is not installed: run scripts/test, on Linux")
}
