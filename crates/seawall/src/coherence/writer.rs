//! The task that appends a process's invalidations, and sends them later if it cannot now.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, oneshot};
use tokio::time::sleep;

use super::Coherence;
use super::backlog::Backlog;
use crate::clock::Moment;
use crate::store::{
    Appended, Change, Durability, LogPosition, MEMBERSHIP_TIME, ServerRun, Store, StoreResult,
};
use crate::{Error, SharedError};

/// One append takes changes until it has this much.
const BATCH_BYTES: usize = 128 * 1024;
const RETRY: Duration = Duration::from_millis(50);
/// How far back invalidations are sent again after the store has lost data.
const REMEMBERED: Duration = Duration::from_secs(60);
/// An invalidation is submitted again if the primary changes while its caller waits.
const MOST_SUBMISSIONS: usize = 3;

/// How an invalidation is sent.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct InvalidateOptions {
    pub eventual: bool,
    pub repeat_after: Duration,
}

struct Request {
    change: Arc<Change>,
    /// On the last part of an invalidation: its caller, and whether that waits for the members.
    caller: Option<(oneshot::Sender<StoreResult<Appended>>, bool)>,
}

/// A [`Batcher`](crate::batch::Batcher) would not do here. It hands each item out once and in order,
/// whereas changes take turns by call, are merged, and are kept until the store can no longer lose them.
#[derive(Default)]
struct Queues {
    /// The parts of each call. Calls take turns, so that a huge one holds up no other. The queue is
    /// bounded by the callers, who wait; whatever cannot be sent moves to `pending`.
    fresh: VecDeque<VecDeque<Request>>,
    /// Changes that nobody waits for and that are due: deferred ones, and repeats.
    pending: Backlog,
    repeats: Backlog,
    /// The changes of the last minute, which are sent again in a new epoch.
    sent: Backlog,
    /// Those of them that a replica may lack, which are sent again after a carry-over.
    unreplicated: Backlog,
    run: ServerRun,
    epoch: u64,
    /// Where this process last appended, and when it had the reply.
    last_append: Option<(LogPosition, Moment)>,
    /// The append that sent the last deferred change, and when.
    caught_up: Option<(Appended, Moment)>,
    has_ended: bool,
}

#[derive(Default)]
pub(super) struct Writer {
    queues: Mutex<Queues>,
    wake: Notify,
    /// Notified when the deferred changes have been sent, or never will be.
    deferral_ended: Notify,
    /// Why changes are waiting to be sent, while any are.
    deferral: RwLock<Option<SharedError>>,
}

impl Writer {
    pub(super) fn deferral(&self) -> Option<SharedError> {
        self.deferral.read().clone()
    }

    pub(super) fn deferred(&self) -> usize {
        self.deferral()
            .map_or(0, |_| self.queues.lock().pending.len())
    }

    pub(super) fn last_append(&self) -> Option<(LogPosition, Moment)> {
        self.queues.lock().last_append
    }

    /// Sends recent changes again if the store may have lost them before every member saw them.
    pub(super) fn saw_log(&self, run: ServerRun, epoch: u64) {
        let mut queues = self.queues.lock();
        if (queues.run, queues.epoch) == (run, epoch) {
            return;
        }
        let mut unsure = std::mem::take(&mut queues.unreplicated);
        if queues.epoch != epoch {
            unsure = std::mem::take(&mut queues.sent);
        }
        (queues.run, queues.epoch) = (run, epoch);
        for change in unsure.into_merged() {
            queues.pending.push(Moment::PAST, change);
        }
        self.wake.notify_one();
    }
}

/// The invalidation has taken effect, but a failover could still undo it until it is sent again.
fn unconfirmed() -> Error {
    let cause =
        "a replica of Redis and a member are both out of reach, or the primary keeps changing";
    let source = Arc::new(std::io::Error::other(cause));
    Error::Deferred { source }
}

/// Ends all waits for the writer's task when that is dropped, as it is when its runtime stops.
struct RunningWriter(Arc<Coherence>);

impl Drop for RunningWriter {
    fn drop(&mut self) {
        self.0.close();
        let mut queues = self.0.writer.queues.lock();
        queues.has_ended = true;
        queues.fresh.clear();
        self.0.writer.deferral_ended.notify_waiters();
    }
}

impl Coherence {
    /// Hands `changes` to the writer at the first poll; cancelling after that stops nothing.
    pub(crate) async fn invalidate(
        &self,
        changes: Vec<Arc<Change>>,
        options: InvalidateOptions,
    ) -> Result<(), Error> {
        let began = Moment::now();
        let outcome = self.submit_and_wait(changes, options).await;
        self.waits.note(began.elapsed());
        outcome
    }

    async fn submit_and_wait(
        &self,
        changes: Vec<Arc<Change>>,
        options: InvalidateOptions,
    ) -> Result<(), Error> {
        for _ in 0..MOST_SUBMISSIONS {
            let Some(reply) = self.submit(changes.clone(), options)? else {
                return Ok(());
            };
            let appended = reply.await.map_err(|_| Error::Closed)?;
            let appended = appended.map_err(|source| Error::Deferred { source })?;
            if options.eventual {
                return Ok(());
            }
            match self.await_completion(appended).await {
                Durability::Safe => return Ok(()),
                Durability::AtRisk => break,
                Durability::Lost => {}
            }
        }
        Err(unconfirmed())
    }

    fn submit(
        &self,
        changes: Vec<Arc<Change>>,
        options: InvalidateOptions,
    ) -> Result<Option<oneshot::Receiver<StoreResult<Appended>>>, Error> {
        let mut queues = self.writer.queues.lock();
        if queues.has_ended {
            return Err(Error::Closed);
        }
        if !options.repeat_after.is_zero() {
            let due = Moment::now() + options.repeat_after;
            for change in &changes {
                queues.repeats.push(due, Arc::clone(change));
            }
            self.writer.wake.notify_one();
        }
        if !self.has_store() || changes.is_empty() {
            drop(queues);
            changes.iter().for_each(|change| self.apply(change, None));
            return Ok(None);
        }

        let (sender, reply) = oneshot::channel();
        let mut caller = Some((sender, !options.eventual));
        let last = changes.len() - 1;
        let request = |(index, change)| Request {
            change,
            caller: caller.take_if(|_| index == last),
        };
        let requests = changes.into_iter().enumerate().map(request).collect();
        queues.fresh.push_back(requests);
        self.writer.wake.notify_one();
        Ok(Some(reply))
    }

    /// The writer's task. After `close` it ends once all is sent, or once sending fails.
    pub(crate) fn write(self: Arc<Self>) -> impl Future<Output = ()> {
        let running = RunningWriter(self);
        async move { running.0.write_until_closed().await }
    }

    /// Resolves once the deferred invalidations have been sent, and every member has applied them.
    pub(crate) async fn flush(&self) -> Result<(), Error> {
        loop {
            let deferral_ended = self.writer.deferral_ended.notified();
            if !self.has_deferred() {
                break;
            } else if self.writer.queues.lock().has_ended {
                return Err(Error::Closed);
            }
            deferral_ended.await;
        }
        let caught_up = self.writer.queues.lock().caught_up;
        let is_open = |&(appended, at): &(Appended, Moment)| {
            !appended.is_replicated || at.elapsed() < MEMBERSHIP_TIME
        };
        if let Some((mut appended, at)) = caught_up.filter(is_open) {
            appended.member_list_age += at.elapsed();
            match self.await_completion(appended).await {
                Durability::Safe => {}
                Durability::AtRisk => return Err(unconfirmed()),
                Durability::Lost => {
                    // Forgetting the run makes the writer send the unreplicated changes again.
                    self.writer
                        .saw_log(ServerRun::default(), appended.stamp.epoch);
                    return Err(unconfirmed());
                }
            }
        }
        Ok(())
    }

    async fn write_until_closed(&self) {
        loop {
            let was_closed = self.is_closed();
            self.take_due_repeats();
            let outcome = match &self.store {
                Some(store) => self.send_all(&**store).await,
                None => Ok(()),
            };
            if let Err(cause) = &outcome {
                self.defer(cause);
            }

            let pause = {
                let mut queues = self.writer.queues.lock();
                let next_repeat = queues.repeats.next_due();
                let is_done = next_repeat.is_none() || outcome.is_err();
                if was_closed && is_done && queues.fresh.is_empty() {
                    queues.has_ended = true;
                    return;
                }
                let retry = outcome.is_err().then_some(RETRY);
                retry.or(next_repeat.map(Moment::remaining))
            };
            tokio::select! {
                biased;
                () = self.writer.wake.notified() => {}
                () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
                () = self.closing.cancelled(), if !was_closed => {}
            }
        }
    }

    /// Why some invalidations have not been sent, if there are any.
    pub(crate) fn unsent(&self) -> Result<(), Error> {
        let deferral = self.writer.deferral();
        deferral.map_or(Ok(()), |source| Err(Error::Deferred { source }))
    }

    fn take_due_repeats(&self) {
        let now = Moment::now();
        let next = || self.writer.queues.lock().repeats.pop_due(now);
        while let Some(change) = next() {
            self.apply(&change, None);
            if self.has_store() {
                self.writer.queues.lock().pending.push(Moment::PAST, change);
            }
        }
    }

    async fn send_all(&self, store: &dyn Store) -> StoreResult<()> {
        while self.has_work() {
            store.can_append().await?;
            let batch = self.take_batch();
            let changes: Vec<_> = batch.iter().map(|r| Arc::clone(&r.change)).collect();
            let notify =
                self.has_deferred() || batch.iter().any(|r| matches!(r.caller, Some((_, true))));
            match store.append(&changes, notify).await {
                Ok(appended) => self.confirm(batch, appended),
                Err(cause) => {
                    self.writer.queues.lock().fresh.push_front(batch.into());
                    return Err(cause);
                }
            }
            self.take_due_repeats();
        }
        Ok(())
    }

    fn has_work(&self) -> bool {
        let queues = self.writer.queues.lock();
        !queues.fresh.is_empty() || queues.pending.next_due().is_some()
    }

    fn take_batch(&self) -> Vec<Request> {
        let mut queues = self.writer.queues.lock();
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES {
            let before = batch.len();
            if let Some(mut call) = queues.fresh.pop_front() {
                batch.extend(call.pop_front());
                queues
                    .fresh
                    .extend(Some(call).filter(|call| !call.is_empty()));
            }
            let pending = queues.pending.pop_due(Moment::NEVER);
            batch.extend(pending.map(|change| Request {
                change,
                caller: None,
            }));
            if batch.len() == before {
                break;
            }
            bytes += batch[before..]
                .iter()
                .map(|r| r.change.weight())
                .sum::<usize>();
        }
        batch
    }

    fn confirm(&self, batch: Vec<Request>, appended: Appended) {
        self.writer.saw_log(appended.run, appended.stamp.epoch);
        if appended.has_missed_deletions {
            self.view.write().record_own_missed(appended.stamp);
        }
        let mut at = appended.stamp;
        for request in batch.iter().rev() {
            self.apply(&request.change, Some(at));
            at.position = at.position.saturating_sub(1);
        }

        let now = Moment::now();
        let mut queues = self.writer.queues.lock();
        queues.last_append = Some((appended.stamp, now));
        while queues.sent.pop_due(now - REMEMBERED).is_some() {}
        if queues.pending.next_due().is_none() && self.writer.deferral.write().take().is_some() {
            tracing::info!("the deferred invalidations have been sent");
            queues.caught_up = Some((appended, now));
            self.writer.deferral_ended.notify_waiters();
        }
        // A later append covers the deferred changes too, and may be replicated where theirs is not.
        if queues.pending.next_due().is_none() {
            let unreplicated = queues.caught_up.as_mut().filter(|(a, _)| !a.is_replicated);
            unreplicated
                .into_iter()
                .for_each(|last| *last = (appended, now));
        }
        if appended.is_replicated {
            queues.unreplicated = Backlog::default();
        }
        for request in batch {
            if !appended.is_replicated {
                queues
                    .unreplicated
                    .push_forgetting(now, Arc::clone(&request.change));
            }
            queues.sent.push_forgetting(now, request.change);
            if let Some((caller, _)) = request.caller {
                let _ = caller.send(Ok(appended));
            }
        }
    }

    /// Reads stop using the store before the changes are applied here. Otherwise a read in between
    /// could fetch the old entry from it.
    fn defer(&self, cause: &SharedError) {
        let before = self.writer.deferral.write().replace(Arc::clone(cause));
        if before.is_none() {
            tracing::warn!(%cause, "deferring invalidations until Redis is back");
        }
        let fresh = std::mem::take(&mut self.writer.queues.lock().fresh);
        for Request { change, caller } in fresh.into_iter().flatten() {
            self.apply(&change, None);
            self.writer.queues.lock().pending.push(Moment::PAST, change);
            if let Some((caller, _)) = caller {
                let _ = caller.send(Err(Arc::clone(cause)));
            }
        }
    }
}
