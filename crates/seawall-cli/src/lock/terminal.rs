use std::fs::File;

use nix::sys::signal::{SigSet, Signal};
use rustix::process::{Pid, getpgrp};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

/// The terminal, lent to another process group. Only its foreground group may read from it.
pub struct Loan(File);

impl Loan {
    /// `None` unless the terminal is ours to lend.
    pub fn to(group: Pid) -> Option<Self> {
        let terminal = File::open("/dev/tty").ok()?;
        let is_ours = tcgetpgrp(&terminal).ok()? == getpgrp();
        (is_ours && tcsetpgrp(&terminal, group).is_ok()).then(|| Self(terminal))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // Taking the terminal from the background would stop us with this signal.
        _ = SigSet::from(Signal::SIGTTOU).thread_block();
        _ = tcsetpgrp(&self.0, getpgrp());
    }
}
