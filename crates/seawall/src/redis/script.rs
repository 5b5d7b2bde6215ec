use std::sync::OnceLock;

use redis::{Arg, Cmd, ToRedisArgs};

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

    /// The same call for a server that doesn't know the script yet; it does afterwards.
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
}
