//! Stops loads from a database that keeps failing, and finds out when it is back.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::Error;
use crate::clock::Moment;

const FAILURES_TO_OPEN: usize = 10;
/// How long an open breaker waits before each probe.
const REST: Duration = Duration::from_secs(1);

pub(super) struct Breaker {
    origin: Arc<str>,
    state: Mutex<State>,
}

enum State {
    /// With the keys that have failed since the last success.
    Closed(Vec<u64>),
    Open {
        next_probe: Moment,
    },
}

impl Breaker {
    pub(super) fn new(origin: Arc<str>) -> Self {
        let state = Mutex::new(State::Closed(Vec::new()));
        Self { origin, state }
    }

    /// Fails if a load would be refused now.
    pub(super) fn check(&self) -> Result<(), Error> {
        self.refusal(&self.state.lock())
    }

    /// Lets a load begin. While the breaker is open, one load a second may: the probe.
    pub(super) fn pass(&self) -> Result<(), Error> {
        let mut state = self.state.lock();
        self.refusal(&state)?;
        if let State::Open { next_probe } = &mut *state {
            *next_probe = Moment::now() + REST;
        }
        Ok(())
    }

    /// Notes how the load of the key with this hash ended.
    pub(super) fn record(&self, key: u64, error: Option<&Error>) {
        let mut state = self.state.lock();
        match (&mut *state, error) {
            (State::Closed(failed), None) => failed.clear(),
            (State::Open { .. }, None) => {
                *state = State::Closed(Vec::new());
                tracing::info!(origin = &*self.origin, "the breaker has closed");
            }
            (State::Open { .. }, Some(_)) => {}
            // The failure of a cache that the loader read says nothing of this database.
            (_, Some(error)) if error.loader_error::<Error>().is_some() => {}
            (State::Closed(failed), Some(error)) => {
                // One bad row, however often it is asked for, must not shut out the others.
                if matches!(error, Error::TimedOut(_)) || !failed.contains(&key) {
                    failed.push(key);
                }
                if failed.len() >= FAILURES_TO_OPEN {
                    let next_probe = Moment::now() + REST;
                    *state = State::Open { next_probe };
                    tracing::warn!(origin = &*self.origin, "the breaker has opened");
                }
            }
        }
    }

    fn refusal(&self, state: &State) -> Result<(), Error> {
        match state {
            State::Open { next_probe } if Moment::now() < *next_probe => {
                let origin = Arc::clone(&self.origin);
                Err(Error::BreakerOpen { origin })
            }
            _ => Ok(()),
        }
    }
}
