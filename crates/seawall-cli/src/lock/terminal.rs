//! Letting the command read from the terminal.

use std::fs::File;

use nix::sys::signal::{SigSet, Signal};
use rustix::process::{Pid, getpgrp};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

/// Keeps another process group in the terminal's foreground, which it needs in order to read from
/// the terminal. Dropping this takes the foreground back.
pub struct Foreground(File);

impl Foreground {
    /// `None` unless this process is in the foreground itself.
    pub fn give_to(group: Pid) -> Option<Self> {
        let terminal = File::open("/dev/tty").ok()?;
        let is_ours = tcgetpgrp(&terminal).ok()? == getpgrp();
        (is_ours && tcsetpgrp(&terminal, group).is_ok()).then(|| Self(terminal))
    }
}

impl Drop for Foreground {
    fn drop(&mut self) {
        // Taking the terminal from the background would stop us with this signal.
        _ = SigSet::from(Signal::SIGTTOU).thread_block();
        _ = tcsetpgrp(&self.0, getpgrp());
    }
}
