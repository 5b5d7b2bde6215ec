//! Turns SIGINT, SIGTERM and SIGHUP into an error, so that a command can clean up.

use std::process::ExitCode;
use std::{fmt, io};

use anyhow::Result;
use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

const KINDS: [SignalKind; 3] = [
    SignalKind::interrupt(),
    SignalKind::terminate(),
    SignalKind::hangup(),
];

pub struct Interrupt(Vec<Signal>);

impl Interrupt {
    pub fn listen() -> io::Result<Self> {
        KINDS
            .into_iter()
            .map(signal)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// Runs `work`, unless a signal has come or comes meanwhile.
    pub async fn or<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let signals = select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv())));
        tokio::select! {
            biased;
            (_, index, _) = signals => Err(Interrupted(KINDS[index]).into()),
            done = work => done,
        }
    }
}

#[derive(Debug)]
pub struct Interrupted(SignalKind);

impl Interrupted {
    /// The code that a shell reports for a process ended by this signal.
    pub fn exit_code(self) -> ExitCode {
        ExitCode::from(128 + self.0.as_raw_value() as u8)
    }
}

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}
