//! Sends the operations of many tasks to the backend in few calls.
//!
//! A [`Batcher`](crate::batch::Batcher) would not do here, because its consumer cannot wait for
//! arrivals while a batch is under way. A lock's cost is its round trips, so under load two batches
//! are in flight at a time, and a lone caller makes its own call with no task in between.

use std::iter;
use std::pin::pin;
use std::sync::{Arc, Weak};

use futures_util::future::{Fuse, FusedFuture, FutureExt};
use tokio::sync::{mpsc, oneshot};
use tokio::task::yield_now;
use tokio_util::task::AbortOnDropHandle;

use crate::lock::error::{LockError, Result};

/// Splitting fewer operations than this over two calls costs more than it gains.
const SMALLEST_SPLIT: usize = 32;

/// A store that takes many operations in one call.
pub(super) trait Apply: Send + Sync + 'static {
    type Operation: Send + Sync;
    type Reply: Send;
    const LARGEST_BATCH: usize;

    /// Returns a reply for each operation.
    fn apply(
        &self,
        operations: &[Self::Operation],
    ) -> impl Future<Output = Result<Vec<Self::Reply>>> + Send;
}

type Caller<A> = oneshot::Sender<Result<<A as Apply>::Reply>>;

/// Sends together the operations that arrive while earlier ones are under way. It never waits for
/// a batch to fill.
pub(super) struct BatchSender<A: Apply> {
    store: Arc<A>,
    /// Each caller has a clone while it waits, so the reference count is the number of callers.
    callers: Arc<()>,
    /// Holds at most one operation for each claim, and those are limited.
    queue: mpsc::UnboundedSender<(A::Operation, Caller<A>)>,
    _task: AbortOnDropHandle<()>,
}

impl<A: Apply> BatchSender<A> {
    pub fn start(store: Arc<A>) -> Self {
        let (queue, arrivals) = mpsc::unbounded_channel();
        let callers = Arc::default();
        let task = serve(store.clone(), arrivals, Arc::downgrade(&callers));
        let _task = AbortOnDropHandle::new(tokio::spawn(task));
        Self {
            store,
            callers,
            queue,
            _task,
        }
    }

    pub async fn send(&self, operation: A::Operation) -> Result<A::Reply> {
        let callers = self.callers.clone();
        // A lone caller sends its own operation, because going through the task would wake a second thread.
        if Arc::strong_count(&callers) == 2 {
            let replies = Box::pin(self.store.apply(&[operation])).await;
            return replies?.pop().ok_or_else(LockError::malformed);
        }
        let (caller, reply) = oneshot::channel();
        _ = self.queue.send((operation, caller));
        // No reply means that the runtime has shut down.
        reply.await.unwrap_or(Err(LockError::Closed))
    }
}

async fn serve<A: Apply>(
    store: Arc<A>,
    mut arrivals: mpsc::UnboundedReceiver<(A::Operation, Caller<A>)>,
    callers: Weak<()>,
) {
    // Two batches are in flight at a time, so that this process prepares one while the server works on the other.
    let (mut first, mut second) = (pin!(Fuse::terminated()), pin!(Fuse::terminated()));
    loop {
        let has_room = first.is_terminated() || second.is_terminated();
        let outcome = tokio::select! {
            biased;
            outcome = &mut first => outcome,
            outcome = &mut second => outcome,
            arrival = arrivals.recv(), if has_room => {
                let Some(arrival) = arrival else { return };
                // The last batch has woken other callers too, and yielding lets them queue their
                // operations. Each of the two batches then takes half of all callers.
                yield_now().await;
                let size = (callers.strong_count() / 2).clamp(SMALLEST_SPLIT, A::LARGEST_BATCH);
                let others = iter::from_fn(|| arrivals.try_recv().ok());
                let (operations, callers) = iter::once(arrival).chain(others).take(size).unzip();
                let free = if first.is_terminated() { &mut first } else { &mut second };
                free.set(answer(&*store, operations, callers).fuse());
                continue;
            }
        };
        // In an outage, a long queue must not wait out one timeout for each batch.
        while let Err(error @ LockError::Unavailable(_)) = &outcome
            && let Ok((_, caller)) = arrivals.try_recv()
        {
            _ = caller.send(Err(error.clone()));
        }
    }
}

async fn answer<A: Apply>(
    store: &A,
    operations: Vec<A::Operation>,
    callers: Vec<Caller<A>>,
) -> Result<()> {
    match store.apply(&operations).await {
        Ok(replies) => {
            for (caller, reply) in callers.into_iter().zip(replies) {
                _ = caller.send(Ok(reply));
            }
            Ok(())
        }
        Err(error) => {
            for caller in callers {
                _ = caller.send(Err(error.clone()));
            }
            Err(error)
        }
    }
}
