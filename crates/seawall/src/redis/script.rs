//! Lua scripts, which are called by their hash.

use std::sync::OnceLock;

use redis::{Arg, Cmd, ErrorKind, RedisError, ToRedisArgs};

use super::Failure;

/// A Lua script, for a `static`.
pub(crate) struct Script {
    source: &'static str,
    sha: OnceLock<String>,
}

impl Script {
    pub(crate) const fn new(source: &'static str) -> Self {
        Self {
            source,
            sha: OnceLock::new(),
        }
    }

    /// Begins a call with all its keys; the arguments follow.
    pub(crate) fn call<K: AsRef<[u8]>>(&'static self, keys: &[K]) -> Call {
        let sha = self
            .sha
            .get_or_init(|| redis::Script::new(self.source).get_hash().to_owned());
        let mut by_sha = Cmd::with_capacity(16, 256);
        by_sha.arg("EVALSHA").arg(sha).arg(keys.len());
        for key in keys {
            by_sha.arg(key.as_ref());
        }
        Call {
            source: self.source,
            by_sha,
        }
    }
}

/// A script with its keys and arguments.
pub(crate) struct Call {
    source: &'static str,
    pub(super) by_sha: Cmd,
}

impl Call {
    pub(crate) fn arg(&mut self, value: impl ToRedisArgs) -> &mut Self {
        self.by_sha.arg(value);
        self
    }

    /// The same call as `EVAL`, for a server that doesn't have the script yet. The server keeps it.
    pub(super) fn by_source(&self) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(self.source);
        for argument in self.by_sha.args_iter().skip(2) {
            if let Arg::Simple(bytes) = argument {
                command.arg(bytes);
            }
        }
        command
    }

    /// When a script calls a command that is missing or forbidden, many servers report only the
    /// script's line. This replaces such an error with one that names the command on that line.
    pub(super) fn explain_refusal(&self, failure: Failure) -> Failure {
        const REFUSALS: [&str; 3] = [
            "can't run this command",
            "nknown Redis command",
            "nknown command",
        ];

        let message = failure.to_string();
        let command = || {
            let (_, place) = message.rsplit_once("user_script:")?;
            let mut numbers = place.trim_start().split(|c: char| !c.is_ascii_digit());
            let number: usize = numbers.next()?.parse().ok()?;
            let line = self.source.lines().nth(number.checked_sub(1)?)?;
            let calls = line.split("call('").skip(1);
            let commands: Vec<_> = calls.filter_map(|call| call.split('\'').next()).collect();
            (!commands.is_empty()).then(|| commands.join(" or "))
        };
        match command().filter(|_| REFUSALS.iter().any(|words| message.contains(words))) {
            Some(command) => Failure::Refused(RedisError::from((
                ErrorKind::Client,
                "the server lacks or forbids a command",
                command,
            ))),
            None => failure,
        }
    }
}
