use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::Value;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::format::Operation;
use super::table::Table;
use crate::lock::error::{LockError, Result};

const LARGEST_BATCH: usize = 500;
/// Two, so that this process prepares one batch while Redis works on the other.
const BATCHES_UNDER_WAY: usize = 2;

type Caller = oneshot::Sender<Result<Value>>;

/// Sends together the operations that arrive while earlier ones are under way. It never waits for
/// a batch to fill, so a lone caller loses no time.
pub(super) struct Batcher {
    /// Holds at most one operation for each claim, and those are limited.
    queue: mpsc::UnboundedSender<(Operation, Caller)>,
    _task: AbortOnDropHandle<()>,
}

impl Batcher {
    pub fn start(table: Arc<Table>) -> Self {
        let (queue, arrivals) = mpsc::unbounded_channel();
        let _task = AbortOnDropHandle::new(tokio::spawn(serve(table, arrivals)));
        Self { queue, _task }
    }

    pub async fn send(&self, operation: Operation) -> Result<Value> {
        let (caller, reply) = oneshot::channel();
        _ = self.queue.send((operation, caller));
        // No reply means that the runtime has shut down.
        reply.await.unwrap_or(Err(LockError::Closed))
    }
}

async fn serve(table: Arc<Table>, mut arrivals: mpsc::UnboundedReceiver<(Operation, Caller)>) {
    let mut under_way = FuturesUnordered::new();
    let mut batch = Vec::new();
    loop {
        let has_room = under_way.len() < BATCHES_UNDER_WAY;
        tokio::select! {
            biased;
            Some(()) = under_way.next() => {}
            1.. = arrivals.recv_many(&mut batch, LARGEST_BATCH), if has_room => {
                let (operations, callers) = batch.drain(..).unzip();
                under_way.push(answer(&table, operations, callers));
            }
            else => return,
        }
    }
}

async fn answer(table: &Table, operations: Vec<Operation>, callers: Vec<Caller>) {
    let callers = callers.into_iter();
    match table.apply(&operations).await {
        Ok(replies) => callers
            .zip(replies)
            .for_each(|(c, reply)| _ = c.send(Ok(reply))),
        Err(error) => callers.for_each(|caller| _ = caller.send(Err(error.clone()))),
    }
}
