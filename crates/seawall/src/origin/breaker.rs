//! A circuit breaker: it stops the loads of a cache whose database keeps failing.
//!
//! Each cache has its own, so a sick one cannot shut out its neighbours. Callers choose keys, and
//! a key can make a healthy database fail. So errors alone neither open the breaker nor keep it
//! open: the *canary*, a query that succeeded lately, has to fail too.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::Error;
use crate::clock::Moment;

const FAILURES_TO_OPEN: usize = 10;
/// An open breaker lets one load through in each such span. A canary is kept at least as long.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// Resolves to whether the canary's query succeeded, or to `None` if it failed in another cache.
pub(super) type CanaryQuery = BoxFuture<'static, Option<bool>>;
/// Makes its query again, unless its cache has been dropped.
pub(super) type Canary = Arc<dyn Fn() -> Option<CanaryQuery> + Send + Sync>;

/// What the breakers of one origin share.
#[derive(Default)]
pub(super) struct BreakerGroup(Mutex<GroupState>);

#[derive(Default)]
struct GroupState {
    open: u64,
    openings: u64,
    /// For a cache that has no canary of its own yet.
    latest_canary: Option<Canary>,
}

impl BreakerGroup {
    /// How many breakers are open, and how often they have opened.
    pub fn stats(&self) -> (u64, u64) {
        let state = self.0.lock();
        (state.open, state.openings)
    }
}

pub(super) struct Breaker {
    origin: Arc<str>,
    group: Arc<BreakerGroup>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` while it is closed.
    next_probe: Option<Moment>,
    /// The hashes of the keys that have failed since the last success.
    failed: Vec<u64>,
    canary: Option<(Canary, Moment)>,
    is_canary_running: bool,
}

impl Breaker {
    pub fn new(origin: Arc<str>, group: Arc<BreakerGroup>) -> Self {
        let state = Mutex::default();
        Self {
            origin,
            group,
            state,
        }
    }

    /// Whether a query of this cache has ever succeeded.
    pub fn has_canary(&self) -> bool {
        self.state.lock().canary.is_some()
    }

    /// Fails if a load would be refused now.
    pub fn check(&self) -> Result<(), Error> {
        self.refuse_if_open(&self.state.lock())
    }

    /// Lets a load begin. While the breaker is open, one load a second may.
    pub fn begin(&self) -> Result<(), Error> {
        let mut state = self.state.lock();
        self.refuse_if_open(&state)?;
        state.next_probe = state.next_probe.map(|_| Moment::now() + PROBE_INTERVAL);
        Ok(())
    }

    /// `canary` repeats the query, if it can be repeated.
    pub fn note_success(&self, canary: impl FnOnce() -> Option<Canary>) {
        let mut state = self.state.lock();
        state.failed.clear();
        if state.next_probe.take().is_some() {
            self.group.0.lock().open -= 1;
            tracing::info!(origin = &*self.origin, "the breaker has closed");
        }
        let is_due = state
            .canary
            .as_ref()
            .is_none_or(|(_, since)| since.elapsed() > PROBE_INTERVAL);
        if is_due && let Some(canary) = canary() {
            self.group.0.lock().latest_canary = Some(Arc::clone(&canary));
            state.canary = Some((canary, Moment::now()));
        }
    }

    /// Notes the failure of the key with this hash. If it returns the canary's query, the caller must run that
    /// and call [`note_canary`](Self::note_canary).
    ///
    /// A loader that was given to one call (`is_repeatable` is false) never leaves a canary, so
    /// without one its errors prove nothing.
    pub fn note_failure(
        &self,
        key: u64,
        error: &Error,
        is_repeatable: bool,
    ) -> Option<CanaryQuery> {
        if is_of_another_cache(error) {
            return None;
        }
        let (mut state, is_timeout) = (self.state.lock(), matches!(error, Error::TimedOut(_)));
        // One bad row counts once, however often it is asked for.
        if state.failed.len() < FAILURES_TO_OPEN && (is_timeout || !state.failed.contains(&key)) {
            state.failed.push(key);
        }
        if state.failed.len() < FAILURES_TO_OPEN || (state.is_canary_running && !is_timeout) {
            return None;
        }
        let own = state.canary.as_ref().map(|(canary, _)| Arc::clone(canary));
        let canary = own.or_else(|| self.group.0.lock().latest_canary.clone());
        let canary_query = canary.filter(|_| !is_timeout).and_then(|canary| canary());
        if canary_query.is_some() {
            state.is_canary_running = true;
        } else if is_timeout || is_repeatable {
            self.open(&mut state);
        }
        canary_query
    }

    pub fn note_canary(&self, has_passed: Option<bool>) {
        if has_passed == Some(true) {
            self.note_success(|| None);
        }
        let mut state = self.state.lock();
        state.is_canary_running = false;
        if has_passed == Some(false) && state.failed.len() >= FAILURES_TO_OPEN {
            self.open(&mut state);
        }
    }

    fn open(&self, state: &mut State) {
        if state.next_probe.is_none() {
            state.next_probe = Some(Moment::now() + PROBE_INTERVAL);
            let mut group = self.group.0.lock();
            group.open += 1;
            group.openings += 1;
        }
    }

    fn refuse_if_open(&self, state: &State) -> Result<(), Error> {
        if state.next_probe.is_some_and(|probe| Moment::now() < probe) {
            let origin = Arc::clone(&self.origin);
            return Err(Error::BreakerOpen { origin });
        }
        Ok(())
    }
}

/// Whether the loader passed on the error of a cache that it read. That says nothing of this database.
pub(super) fn is_of_another_cache(error: &Error) -> bool {
    error.loader_error::<Error>().is_some()
}

impl Drop for Breaker {
    fn drop(&mut self) {
        self.group.0.lock().open -= u64::from(self.state.get_mut().next_probe.is_some());
    }
}
