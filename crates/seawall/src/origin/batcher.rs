//! Merges the misses that wait for one origin into single queries.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::budget::Permit;
use super::{Depth, Doorway, Errand, Loaded, Urgency, canary};
use crate::Error;
use crate::clock::Moment;
use crate::key::Text;

/// The most keys in one query, which is within every database's limit on parameters.
pub(crate) const MOST_BATCHED: usize = 1000;
/// How long a batch waits for more keys, if the database is busy with an earlier one anyway.
const LINGER: Duration = Duration::from_millis(1);

/// Gives the values that exist, under their keys' text forms.
pub(crate) type BatchLoader<K, V> =
    Arc<dyn Fn(Vec<K>) -> BoxFuture<'static, Result<HashMap<Text, Arc<V>>, Error>> + Send + Sync>;

pub(crate) struct Batcher<K, V> {
    doorway: Doorway,
    loader: BatchLoader<K, V>,
    queue: Mutex<Queue<K, V>>,
    /// That of the deepest key since the queue was last empty. Changed only under `queue`.
    depth: Depth,
    /// Each running query holds a clone.
    running: Arc<()>,
}

struct Queue<K, V> {
    orders: VecDeque<Order<K, V>>,
    has_dispatcher: bool,
}

struct Order<K, V> {
    key: K,
    text: Text,
    urgency: Urgency,
    since: Moment,
    reply: oneshot::Sender<Result<Loaded<V>, Error>>,
}

impl<K: Clone + Send + Sync + 'static, V: Send + Sync + 'static> Batcher<K, V> {
    pub(crate) fn new(doorway: Doorway, loader: BatchLoader<K, V>) -> Self {
        let queue = Queue {
            orders: VecDeque::new(),
            has_dispatcher: false,
        };
        Self {
            doorway,
            loader,
            queue: Mutex::new(queue),
            depth: Depth::default(),
            running: Arc::new(()),
        }
    }

    /// Queues a key. Nothing is loaded before [`dispatch`](Self::dispatch), so that keys which
    /// arrive together stay together.
    pub(crate) fn order(
        &self,
        errand: Errand<K>,
    ) -> impl Future<Output = Result<Loaded<V>, Error>> + use<K, V> {
        let (reply, loaded) = oneshot::channel();
        let budget = &self.doorway.budget;
        let mut queue = self.queue.lock();
        if queue.orders.len() / MOST_BATCHED < budget.origin.max_queued.max(1) {
            self.depth.raise(errand.depth.get());
            queue.orders.push_back(Order {
                key: errand.key,
                text: errand.text,
                urgency: errand.urgency,
                since: Moment::now(),
                reply,
            });
        } else {
            let _ = reply.send(Err(budget.overloaded()));
        }
        async { loaded.await.unwrap_or(Err(Error::Closed)) }
    }

    /// For when a loader has come to wait for a key that may be queued here.
    pub(crate) fn deepen(&self, depth: usize) {
        let queue = self.queue.lock();
        if !queue.orders.is_empty() {
            self.depth.raise(depth);
        }
    }

    /// Gives the task to spawn, unless one is at work already.
    pub(crate) fn dispatch(self: &Arc<Self>) -> Option<impl Future<Output = ()> + use<K, V>> {
        let mut queue = self.queue.lock();
        if queue.has_dispatcher || queue.orders.is_empty() {
            return None;
        }
        queue.has_dispatcher = true;
        Some(Arc::clone(self).drain())
    }

    /// Keys go on joining a batch until it has its permit.
    async fn drain(self: Arc<Self>) {
        while let Some((urgency, since)) = self.next_admission() {
            let is_busy = Arc::strong_count(&self.running) > 1;
            if is_busy && self.queue.lock().orders.len() < MOST_BATCHED {
                tokio::time::sleep(LINGER).await;
            }
            let admitted = self.doorway.admit(urgency, since, &self.depth).await;

            let orders = &mut self.queue.lock().orders;
            let count = match (&admitted, urgency) {
                // A caller's key that has come since gets an attempt of its own.
                (Err(_), Urgency::Background) => {
                    orders.iter().take_while(|o| o.urgency == urgency).count()
                }
                _ => orders.len().min(MOST_BATCHED),
            };
            let batch: Vec<_> = orders.drain(..count).collect();
            let depth = self.depth.split_off(orders.is_empty());
            match admitted {
                Ok(permit) => {
                    let running = Arc::clone(&self.running);
                    tokio::spawn(Arc::clone(&self).query(batch, permit, depth, running));
                }
                Err(error) => fail(batch, &error),
            }
        }
    }

    fn next_admission(&self) -> Option<(Urgency, Moment)> {
        let mut queue = self.queue.lock();
        queue.has_dispatcher = !queue.orders.is_empty();
        let mut next_batch = queue.orders.iter().take(MOST_BATCHED);
        let caller = next_batch.find(|order| order.urgency == Urgency::Caller);
        let first = caller.or(queue.orders.front())?;
        Some((first.urgency, first.since))
    }

    async fn query(
        self: Arc<Self>,
        batch: Vec<Order<K, V>>,
        permit: Permit,
        depth: Depth,
        running: Arc<()>,
    ) {
        // An invalidated key can be here twice, for its earlier and its later readers.
        let mut seen = HashSet::new();
        let distinct = batch.iter().filter(|order| seen.insert(&order.text));
        let (keys, texts): (Vec<K>, Vec<&[u8]>) = distinct
            .map(|order| (order.key.clone(), order.text.as_slice()))
            .unzip();

        let loader = Arc::downgrade(&self.loader);
        let canary = || Some(canary(loader, vec![batch.first()?.key.clone()]));
        let query = async { (self.loader)(keys).await };
        let outcome = self.doorway.run(permit, depth, &texts, query, canary).await;
        drop(running);
        match outcome {
            Ok((values, took)) => {
                for order in batch {
                    let value = values.get(&order.text).cloned();
                    let _ = order.reply.send(Ok(Loaded { value, took }));
                }
            }
            Err(error) => fail(batch, &error),
        }
    }
}

fn fail<K, V>(batch: Vec<Order<K, V>>, error: &Error) {
    for order in batch {
        let _ = order.reply.send(Err(error.clone()));
    }
}
