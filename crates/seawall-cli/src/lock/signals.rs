//! The signals that `seawall lock run` passes on.

use std::future::poll_fn;
use std::task::Poll;
use std::{fs, io};

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

const PASSED_ON: [Signal; 6] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
];

/// The signals that are meant for the command.
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let ignored = ignored_mask().unwrap_or(0);
        let wanted = PASSED_ON
            .into_iter()
            .filter(|s| ignored >> (s.as_raw() - 1) & 1 == 0);
        let listen = |s: Signal| Ok((s, unix::signal(SignalKind::from_raw(s.as_raw()))?));
        wanted.map(listen).collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|cx| {
            let mut listeners = self.0.iter_mut();
            let ready = listeners.find_map(|(s, l)| l.poll_recv(cx).is_ready().then_some(*s));
            ready.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// The signals that our parent had us ignore, as `nohup` does. Listening would undo that, for the
/// command too. This can be read only on Linux.
fn ignored_mask() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let mask = status
        .lines()
        .find_map(|line| line.strip_prefix("SigIgn:"))?;
    u64::from_str_radix(mask.trim(), 16).ok()
}
