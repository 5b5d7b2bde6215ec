//! Stops loads from a database that keeps failing, and finds out when it is back.
//!
//! Keys can make a healthy database fail, and callers choose them. So errors alone neither open
//! the breaker nor keep it open: the *canary*, a query that succeeded lately, has to fail too.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::Error;
use crate::clock::Moment;

const FAILURES_TO_OPEN: usize = 10;
/// How long an open breaker waits before each probe, and how long a canary serves at least.
const REST: Duration = Duration::from_secs(1);

pub(crate) type Trial = BoxFuture<'static, Result<(), Error>>;
/// Makes its query again, unless its cache has been dropped.
pub(crate) type Canary = Box<dyn Fn() -> Option<Trial> + Send + Sync>;

/// The canary that asks `loader` for `keys`.
pub(crate) fn canary<L, A, T>(loader: Weak<L>, keys: A) -> Canary
where
    L: Fn(A) -> BoxFuture<'static, Result<T, Error>> + Send + Sync + ?Sized + 'static,
    A: Clone + Send + Sync + 'static,
    T: 'static,
{
    Box::new(move || {
        let (loader, keys) = (loader.upgrade()?, keys.clone());
        Some(async move { loader(keys).await.map(drop) }.boxed())
    })
}

pub(super) struct Breaker {
    origin: Arc<str>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` while it is closed.
    next_probe: Option<Moment>,
    /// The keys that have failed since the last success.
    failed: Vec<u64>,
    canary: Option<(Canary, Moment)>,
    is_on_trial: bool,
    openings: u64,
}

impl Breaker {
    pub(super) fn new(origin: Arc<str>) -> Self {
        let state = Mutex::default();
        Self { origin, state }
    }

    /// Whether it is open, and how often it has opened.
    pub(super) fn stats(&self) -> (bool, u64) {
        let state = self.state.lock();
        (state.next_probe.is_some(), state.openings)
    }

    /// Fails if a load would be refused now.
    pub(super) fn check(&self) -> Result<(), Error> {
        self.refusal(&self.state.lock())
    }

    /// Lets a load begin. While the breaker is open, one load a second may: the probe.
    pub(super) fn pass(&self) -> Result<(), Error> {
        let mut state = self.state.lock();
        self.refusal(&state)?;
        if let Some(next_probe) = &mut state.next_probe {
            *next_probe = Moment::now() + REST;
        }
        Ok(())
    }

    pub(super) fn note_success(&self, canary: impl FnOnce() -> Option<Canary>) {
        let mut state = self.state.lock();
        state.failed.clear();
        if state.next_probe.take().is_some() {
            tracing::info!(origin = &*self.origin, "the breaker has closed");
        }
        let is_due = (state.canary.as_ref()).is_none_or(|(_, since)| since.elapsed() > REST);
        if is_due && let Some(canary) = canary() {
            state.canary = Some((canary, Moment::now()));
        }
    }

    /// Notes the failure of the key with this hash. If it gives a trial, the caller has to run that
    /// and call [`end_trial`](Self::end_trial).
    pub(super) fn note_failure(&self, key: u64, error: &Error) -> Option<Trial> {
        let mut state = self.state.lock();
        let is_timeout = matches!(error, Error::TimedOut(_));
        // The failure of a cache that the loader read says nothing of this database.
        if error.loader_error::<Error>().is_some() {
            return None;
        }
        // One bad row, however often it is asked for, counts once.
        if state.failed.len() < FAILURES_TO_OPEN && (is_timeout || !state.failed.contains(&key)) {
            state.failed.push(key);
        }
        if state.failed.len() < FAILURES_TO_OPEN || (state.is_on_trial && !is_timeout) {
            return None;
        }
        let canary = state.canary.as_ref().filter(|_| !is_timeout);
        let trial = canary.and_then(|(canary, _)| canary());
        match trial {
            Some(_) => state.is_on_trial = true,
            None => state.open(),
        }
        trial
    }

    pub(super) fn end_trial(&self, has_passed: bool) {
        if has_passed {
            self.note_success(|| None);
        }
        let mut state = self.state.lock();
        state.is_on_trial = false;
        if !has_passed && state.failed.len() >= FAILURES_TO_OPEN {
            state.open();
        }
    }

    fn refusal(&self, state: &State) -> Result<(), Error> {
        if state.next_probe.is_some_and(|probe| Moment::now() < probe) {
            let origin = Arc::clone(&self.origin);
            return Err(Error::BreakerOpen { origin });
        }
        Ok(())
    }
}

impl State {
    fn open(&mut self) {
        if self.next_probe.is_none() {
            self.next_probe = Some(Moment::now() + REST);
            self.openings += 1;
        }
    }
}
