//! Finishes the requests that no caller waits for: the releases of dropped guards, and requests
//! whose caller was cancelled.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::lock::backend::Backend;
use crate::lock::by_name::ByName;
use crate::lock::claim::Claim;
use crate::lock::claim_table::ClaimTable;
use crate::lock::retry::retry;

pub(super) struct Dispatcher {
    pub backend: Box<dyn Backend>,
    pub claims: Arc<ClaimTable>,
    /// Where background tasks run. Guards may be dropped on any thread, so a release cannot rely on
    /// a current runtime.
    pub runtime: Handle,
    /// Stops the renewers, at a shutdown or when the client and all its guards have been dropped.
    pub stop: DropGuard,
    /// The acquires and releases that a shutdown waits for.
    in_flight: TaskTracker,
    /// For each name, a token that is cancelled once all background releases so far have ended.
    pending_releases: ByName<Mutex<Option<CancellationToken>>>,
}

impl Dispatcher {
    pub fn new(backend: Box<dyn Backend>, claims: Arc<ClaimTable>) -> Arc<Self> {
        Arc::new(Self {
            runtime: backend
                .own_runtime()
                .map_or_else(Handle::current, Handle::clone),
            backend,
            claims,
            stop: CancellationToken::new().drop_guard(),
            in_flight: TaskTracker::new(),
            pending_releases: ByName::default(),
        })
    }

    /// Runs `request` in the caller's task, and finishes it in the background if the caller is cancelled.
    ///
    /// A request that is dropped halfway could reach the backend after the release that is meant to
    /// undo it. Spawning every request would prevent that too, but at the cost of two task switches.
    /// That is done only for a backend with a runtime of its own, which switches threads anyway.
    pub async fn run_to_completion<T: Send + 'static>(
        &self,
        request: impl Future<Output = T> + Send + 'static,
    ) -> T {
        let request = Box::pin(request);
        if self.backend.own_runtime().is_some() {
            let outcome = self.in_flight.spawn_on(request, &self.runtime).await;
            return outcome.unwrap_or_else(|error| resume_unwind(error.into_panic()));
        }
        let mut unfinished = SpawnOnDrop(self, None);
        let output = unfinished.1.insert(request).await;
        unfinished.1 = None;
        output
    }

    /// Releases a claim in the background, unless that has been done.
    pub fn withdraw(self: &Arc<Self>, claim: &Arc<Claim>) {
        if !self.claims.remove(claim) {
            return;
        }
        claim.end();
        let (this, claim) = (self.clone(), claim.clone());
        self.spawn_release(&claim.name.clone(), async move {
            let release = || this.backend.release(&claim);
            if let Err(error) = retry(claim.lease().length(), release).await {
                tracing::warn!(lock = ?claim.name, %error, "a claim is left to expire");
            }
        });
    }

    /// Runs a release or a downgrade in the background, where [`released`](Self::released) sees it.
    pub fn spawn_release(
        &self,
        name: &Arc<str>,
        release: impl Future<Output: Send> + Send + 'static,
    ) {
        let (pending, done) = (
            self.pending_releases.get_or_create(name),
            CancellationToken::new(),
        );
        let earlier = pending.lock().replace(done.clone());
        let until_done = (pending, done.drop_guard());
        self.spawn(async move {
            release.await;
            if let Some(earlier) = earlier {
                earlier.cancelled().await;
            }
            drop(until_done);
        });
    }

    /// Waits until the background releases of `name` that have begun so far have ended, or for `at_most`.
    pub async fn released(&self, name: &str, at_most: Duration) {
        let pending = self.pending_releases.get(name);
        if let Some(done) = pending.and_then(|pending| pending.lock().clone()) {
            _ = timeout(at_most, done.cancelled()).await;
        }
    }

    /// Makes [`drained`](Self::drained) wait for as long as the result lives.
    pub fn track(&self) -> TaskTrackerToken {
        self.in_flight.token()
    }

    /// Resolves when no request is in flight.
    pub async fn drained(&self) {
        self.in_flight.close();
        self.in_flight.wait().await;
    }

    fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        self.in_flight.spawn_on(task, &self.runtime);
    }
}

struct SpawnOnDrop<'a, T: Send + 'static>(&'a Dispatcher, Option<BoxFuture<'static, T>>);

impl<T: Send + 'static> Drop for SpawnOnDrop<'_, T> {
    fn drop(&mut self) {
        if let Some(request) = self.1.take() {
            self.0.spawn(request);
        }
    }
}
