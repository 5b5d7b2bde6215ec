use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::lock::error::{LockError, Result};

/// Two, so that this process prepares one batch while the server works on the other.
const BATCHES_UNDER_WAY: usize = 2;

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
/// a batch to fill, so a lone caller loses no time.
pub(super) struct Batcher<A: Apply> {
    /// Holds at most one operation for each claim, and those are limited.
    queue: mpsc::UnboundedSender<(A::Operation, Caller<A>)>,
    _task: AbortOnDropHandle<()>,
}

impl<A: Apply> Batcher<A> {
    pub fn start(store: Arc<A>) -> Self {
        let (queue, arrivals) = mpsc::unbounded_channel();
        let _task = AbortOnDropHandle::new(tokio::spawn(serve(store, arrivals)));
        Self { queue, _task }
    }

    pub async fn send(&self, operation: A::Operation) -> Result<A::Reply> {
        let (caller, reply) = oneshot::channel();
        _ = self.queue.send((operation, caller));
        // No reply means that the runtime has shut down.
        reply.await.unwrap_or(Err(LockError::Closed))
    }
}

async fn serve<A: Apply>(
    store: Arc<A>,
    mut arrivals: mpsc::UnboundedReceiver<(A::Operation, Caller<A>)>,
) {
    let mut under_way = FuturesUnordered::new();
    let mut batch = Vec::new();
    loop {
        let has_room = under_way.len() < BATCHES_UNDER_WAY;
        tokio::select! {
            biased;
            Some(outcome) = under_way.next() => {
                // In an outage, a long queue must not wait out one timeout for each batch.
                while let Err(error @ LockError::Unavailable(_)) = &outcome
                    && let Ok((_, caller)) = arrivals.try_recv()
                {
                    _ = caller.send(Err(error.clone()));
                }
            }
            1.. = arrivals.recv_many(&mut batch, A::LARGEST_BATCH), if has_room => {
                let (operations, callers) = batch.drain(..).unzip();
                under_way.push(answer(&*store, operations, callers));
            }
            else => return,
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
