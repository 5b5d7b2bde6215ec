//! This process's copy of a gate: kept current by the log, and checked on each miss.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::GateDecision;
use super::filter::{Filter, Shape};
use crate::clock::Moment;
use crate::coherence::Subscriber;
use crate::key::Text;
use crate::rate_limiter::RateLimiter;
use crate::store::{Subject, TRUST_TIME};

/// One denied key is checked against the database in each such span.
const CHECK_EVERY: Duration = Duration::from_millis(500);
/// How long an honest writer may take between its commit and its invalidation.
const WRITER_GRACE: Duration = TRUST_TIME.saturating_mul(3);
/// If the loader finds keys that the scan doesn't give, rebuilding never helps.
const REBUILD_EVERY: Duration = Duration::from_secs(300);
const MOST_FOUND: usize = 1024;

pub(super) struct LocalFilter {
    /// `None` while the gate is open. Changed only under `state`.
    current: ArcSwapOption<Filter>,
    state: Mutex<State>,
    checks: RateLimiter,
    rebuilds: RateLimiter,
    /// Stirred whenever the gate opens, even if it was open.
    pub opened: watch::Sender<()>,
    pub is_ready: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    /// The filter that is being scanned or downloaded, which must miss no key meanwhile.
    incoming: Option<Arc<Filter>>,
    /// Denied keys that are being checked, and have not been invalidated since.
    watched: HashSet<Text>,
    /// The latest keys that a check found to exist, which the next scan may not give either.
    found: VecDeque<Text>,
}

impl LocalFilter {
    pub fn new() -> Self {
        Self {
            current: ArcSwapOption::empty(),
            state: Mutex::default(),
            checks: RateLimiter::new(Duration::ZERO),
            rebuilds: RateLimiter::new(Duration::ZERO),
            opened: watch::Sender::new(()),
            is_ready: watch::Sender::new(false),
        }
    }

    #[inline]
    pub fn decide(&self, text: &[u8], now: Moment) -> GateDecision {
        if !self.denies(text) {
            GateDecision::Pass
        } else if self.checks.allows(now, CHECK_EVERY) {
            GateDecision::DenyAndCheck
        } else {
            GateDecision::Deny
        }
    }

    #[inline]
    pub fn denies_unchecked(&self, text: &[u8], now: Moment) -> bool {
        self.denies(text) && !self.checks.would_allow(now)
    }

    pub fn current(&self) -> Option<Arc<Filter>> {
        self.current.load_full()
    }

    pub fn is_current(&self, filter: &Arc<Filter>) -> bool {
        self.current()
            .is_some_and(|current| Arc::ptr_eq(&current, filter))
    }

    /// An empty filter that gets every key invalidated from now on.
    pub async fn begin(&self, shape: Shape) -> Arc<Filter> {
        let filter = Arc::new(super::run_blocking(move || Filter::new(shape)).await);
        let mut state = self.state.lock();
        state.found.iter().for_each(|key| filter.add(key));
        state.incoming = Some(Arc::clone(&filter));
        filter
    }

    /// Puts a complete filter to use, unless the gate has been opened since it began.
    pub fn install(&self, filter: &Arc<Filter>) {
        let mut state = self.state.lock();
        if let Some(filter) = state.incoming.take_if(|f| Arc::ptr_eq(f, filter)) {
            self.current.store(Some(filter));
            self.is_ready.send_replace(true);
        }
    }

    /// Whether a key that was denied exists, although no writer announces it.
    pub async fn was_bypassed(&self, text: &Text, exists: impl Future<Output = bool>) -> bool {
        if !self.state.lock().watched.insert(text.clone()) {
            return false;
        }
        // Asked again now that it is watched, or its invalidation could have slipped past.
        let exists = self.denies(text) && exists.await;
        if exists {
            self.add_found(text);
            tokio::time::sleep(WRITER_GRACE).await;
        }
        self.state.lock().watched.remove(text) && exists
    }

    pub fn may_rebuild(&self) -> bool {
        self.rebuilds.allows(Moment::now(), REBUILD_EVERY)
    }

    fn add_found(&self, text: &Text) {
        let mut state = self.state.lock();
        self.add(&state, std::slice::from_ref(text));
        state.found.push_front(text.clone());
        state.found.truncate(MOST_FOUND);
    }

    #[inline]
    fn denies(&self, text: &[u8]) -> bool {
        let current = self.current.load();
        current
            .as_ref()
            .is_some_and(|filter| !filter.may_contain(text))
    }

    fn add(&self, state: &State, keys: &[Text]) {
        for filter in self.current.load().iter().chain(&state.incoming) {
            keys.iter().for_each(|key| filter.add(key));
        }
    }

    fn open(&self) {
        let mut state = self.state.lock();
        state.incoming = None;
        state.watched.clear();
        self.current.store(None);
        self.is_ready.send_replace(false);
        self.opened.send_replace(());
    }
}

impl Subscriber for LocalFilter {
    fn apply(&self, subject: &Subject) {
        match subject {
            Subject::Keys(keys) => {
                let mut state = self.state.lock();
                self.add(&state, keys);
                state.watched.retain(|watched| !keys.contains(watched));
            }
            Subject::Tags(_) => {}
            Subject::Everything => self.open(),
        }
    }

    fn mark_unconfirmed(&self) {
        self.open();
    }
}
