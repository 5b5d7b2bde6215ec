//! Lets a loader read another cache without deadlocking on the budget.
//!
//! A loader keeps its seat while it waits, so waiting loaders could come to hold them all. The
//! load that a loader waits for is therefore one *deeper* than that loader. A deep load passes the
//! queue, and may take the one reserve seat of its depth: the deepest can always run, and it runs
//! in the stead of a loader that is only waiting.

use std::pin::pin;
use std::sync::Arc;

use tokio::sync::watch;

use super::Budget;

/// Deeper loads share the last reserve seat.
pub(super) const DEEPEST: usize = 64;

tokio::task_local! {
    static LOADER: Loader;
}

#[derive(Clone)]
struct Loader {
    budget: Arc<Budget>,
    depth: Depth,
}

/// How long a chain of loaders waits for a load. It rises when a loader joins the load's flight.
#[derive(Clone, Default)]
pub(crate) struct Depth(watch::Sender<usize>);

impl Depth {
    pub(super) fn get(&self) -> usize {
        *self.0.borrow()
    }

    pub(super) fn watch(&self) -> watch::Receiver<usize> {
        self.0.subscribe()
    }

    pub(crate) fn raise(&self, least: usize) {
        self.0.send_if_modified(|depth| {
            let before = std::mem::replace(depth, least.min(DEEPEST).max(*depth));
            before < *depth
        });
    }

    /// Gives a copy, and is zero afterwards if `resets`.
    pub(super) fn split_off(&self, resets: bool) -> Self {
        let depth = self.get();
        if resets {
            self.0.send_replace(0);
        }
        Self(watch::Sender::new(depth))
    }
}

pub(super) async fn as_loader<T>(
    budget: &Arc<Budget>,
    depth: Depth,
    query: impl Future<Output = T>,
) -> T {
    let budget = Arc::clone(budget);
    LOADER.scope(Loader { budget, depth }, query).await
}

/// For a loader that spawns a task to read another cache: wrap the task's future in this, so that
/// the read counts as the loader's. Without it, loaders that wait for such tasks can hold the
/// whole budget until the queue's timeout refuses the reads. Elsewhere it changes nothing.
///
/// It is as cancel safe as `future`.
pub fn as_part_of_this_load<F: Future>(future: F) -> impl Future<Output = F::Output> {
    let loader = LOADER.try_get();
    async {
        match loader {
            Ok(loader) => LOADER.scope(loader, future).await,
            Err(_) => future.await,
        }
    }
}

/// Awaits a flight. If the caller is a loader, `deepen` is told how deep the flight's load is.
pub(crate) async fn await_flight<T>(deepen: impl Fn(usize), landing: impl Future<Output = T>) -> T {
    let Ok(Loader { budget, depth }) = LOADER.try_get() else {
        return landing.await;
    };
    let _waiting = Waiting::new(&budget.waiting_loaders);
    let (mut landing, mut own) = (pin!(landing), depth.watch());
    loop {
        let below = *own.borrow_and_update() + 1;
        deepen(below);
        tokio::select! {
            outcome = &mut landing => return outcome,
            _ = own.changed() => {}
        }
    }
}

struct Waiting<'a>(&'a watch::Sender<usize>);

impl<'a> Waiting<'a> {
    fn new(count: &'a watch::Sender<usize>) -> Self {
        count.send_modify(|count| *count += 1);
        Self(count)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
