//! What a read needs to know when its caller is itself a loader, and what it tells that loader's
//! load: that it is waiting, and what it has read (promise C7).

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use super::budget::Permit;
use crate::key::SharedKey;
use crate::store::Tag;
use crate::value::Dependencies;

tokio::task_local! {
    static CURRENT: Arc<LoadContext>;
}

/// Tells a cache from all others in this process.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct CacheId {
    /// The tag of the whole cache.
    pub tag: Tag,
    /// The `Seawall` that it belongs to.
    pub wall: usize,
}

/// One call of a loader.
#[derive(Default)]
pub(crate) struct LoadContext {
    pub cache: CacheId,
    /// The key, unless this is a batch of several.
    pub key: Option<SharedKey>,
    /// The load whose loader caused this one.
    pub parent: Option<Arc<Self>>,
    pub is_strict: bool,
    pub dependencies: Mutex<Dependencies>,
    pub(super) waits: Waits,
}

#[derive(Default)]
pub(super) struct Waits {
    task: AtomicWaker,
    was_woken: AtomicBool,
    /// The address of the loader's waker.
    waker_address: AtomicUsize,
    /// How many reads are waiting, and how many of them hold a clone of the loader's waker.
    reads: AtomicUsize,
    reads_holding_waker: AtomicUsize,
}

/// The loader's waker. Whatever the loader waits for holds a clone, so the count of clones shows
/// whether it waits for anything but caches.
struct LoaderWaker(Arc<LoadContext>);

impl Wake for LoaderWaker {
    fn wake(self: Arc<Self>) {
        self.0.waits.was_woken.store(true, SeqCst);
        self.0.waits.task.wake();
    }
}

impl LoadContext {
    /// The load whose loader is running, if any.
    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.try_get().ok()
    }

    #[inline]
    pub(crate) fn is_in_loader() -> bool {
        CURRENT.try_with(|_| ()).is_ok()
    }

    /// This load, the one that caused it, and so on.
    pub(crate) fn ancestors(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |load| load.parent.as_deref())
    }

    /// Runs a loader. It is polled only while it has its permit.
    pub(super) async fn run<F: Future>(
        self: &Arc<Self>,
        permit: &mut Permit,
        loader: F,
    ) -> F::Output {
        let (waits, counted) = (&self.waits, Arc::new(LoaderWaker(Arc::clone(self))));
        let waker = Waker::from(Arc::clone(&counted));
        waits.waker_address.store(waker.data().addr(), SeqCst);
        let mut loader = pin!(CURRENT.scope(Arc::clone(self), loader));
        loop {
            permit.resume().await;
            let polled = poll_fn(|task| {
                waits.task.register(task.waker());
                waits.was_woken.store(false, SeqCst);
                Poll::Ready(loader.as_mut().poll(&mut Context::from_waker(&waker)))
            });
            if let Poll::Ready(output) = polled.await {
                return output;
            }

            // Two of the references are this function's own.
            let waits_for_more =
                Arc::strong_count(&counted) - 2 > waits.reads_holding_waker.load(SeqCst);
            if waits.reads.load(SeqCst) > 0 && !waits.was_woken.load(SeqCst) {
                match waits_for_more {
                    true => permit.pause(),
                    false => permit.release(),
                }
            }
            // The loader's waker wakes this task.
            let mut polls = [Poll::Pending].into_iter();
            poll_fn(|_| polls.next().unwrap_or(Poll::Ready(()))).await;
        }
    }

    /// Awaits a fetch on the loader's behalf. `fetch` must keep exactly one clone of its waker.
    pub(crate) async fn wait_for<F: Future>(&self, fetch: F) -> F::Output {
        let address = poll_fn(|task| Poll::Ready(task.waker().data().addr())).await;
        let is_direct = address == self.waits.waker_address.load(SeqCst);
        let _waiting = Counted::new(&self.waits.reads);
        let _direct = is_direct.then(|| Counted::new(&self.waits.reads_holding_waker));
        if !is_direct {
            // The read may be in another task, and the load has to notice it.
            self.waits.task.wake();
        }
        fetch.await
    }
}

/// Adds one to a count for as long as it lives.
struct Counted<'a>(&'a AtomicUsize);

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, SeqCst);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// For a loader that spawns a task to read another cache: wrap the task's future in this, so that
/// the read counts as the loader's. Without it, the loaded value does not depend on what the task
/// read, and the read queues behind the loaders that wait for it. Elsewhere it changes nothing.
///
/// It is as cancel safe as `future`.
pub fn as_part_of_this_load<F: Future>(future: F) -> impl Future<Output = F::Output> {
    let context = LoadContext::current();
    async {
        match context {
            Some(context) => CURRENT.scope(context, future).await,
            None => future.await,
        }
    }
}
