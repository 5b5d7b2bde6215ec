//! Keeps every process's copies in step with invalidations (promise C2).
//!
//! Each namespace has one log in the store. A process that keeps copies is a *member*: its
//! log reader syncs with the log, and each sync gives it trust for up to a second. A writer appends, then
//! waits until each member has acknowledged or run out of trust. So when an invalidation returns,
//! every process has either applied it or stopped answering from memory. Pushes only make this
//! quick; losing one costs time, never correctness.

mod backlog;
mod heartbeat;
mod inbox;
mod log_reader;
mod snapshot;
mod sweep;
mod tag_table;
mod trust;
mod waits;
mod writer;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

pub(crate) use inbox::Inbox;
use parking_lot::RwLock;
pub(crate) use snapshot::LogSnapshot;
pub(crate) use tag_table::{TagFlags, TagTable};
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;
pub use trust::Footing;
pub(crate) use trust::Trust;
use waits::Waits;
pub use waits::WriterStats;
pub(crate) use writer::InvalidateOptions;
use writer::Writer;

use crate::clock::Moment;
use crate::store::{ALL_CACHES, Change, LogPosition, Store, Subject, View};

/// Something that keeps copies: a cache's local tier, or a gate.
pub(crate) trait Subscriber: Send + Sync {
    /// May be called twice for one change.
    fn apply(&self, subject: &Subject);

    /// The store lost data, and with it perhaps changes that this process never saw.
    fn mark_unconfirmed(&self);
}

type Subscribers = Vec<Weak<dyn Subscriber>>;

pub(crate) struct Coherence {
    pub trust: Trust,
    pub tags: TagTable,
    /// `None` on `memory://`, where this process is the whole fleet.
    store: Option<Arc<dyn Store>>,
    view: RwLock<View>,
    subscribers: RwLock<BTreeMap<Arc<str>, Subscribers>>,
    inbox: Arc<Inbox>,
    writer: Writer,
    waits: Waits,
    is_member: AtomicBool,
    tried_to_join: SetOnce<()>,
    closing: CancellationToken,
}

impl Coherence {
    pub(crate) fn new(store: Option<Arc<dyn Store>>, inbox: Arc<Inbox>) -> Self {
        let trust = Trust::default();
        if store.is_none() {
            trust.renew(Moment::NEVER, Duration::ZERO);
        }
        Self {
            trust,
            tags: TagTable::default(),
            store,
            view: RwLock::new(View::blank()),
            subscribers: RwLock::default(),
            inbox,
            writer: Writer::default(),
            waits: Waits::new(),
            is_member: AtomicBool::new(false),
            tried_to_join: SetOnce::new(),
            closing: CancellationToken::new(),
        }
    }

    pub(crate) fn subscribe(&self, cache: &str, subscriber: Weak<dyn Subscriber>) {
        let mut subscribers = self.subscribers.write();
        subscribers
            .entry(cache.into())
            .or_default()
            .push(subscriber);
    }

    /// Forgets the subscribers that have been dropped.
    pub(crate) fn prune_subscribers(&self) {
        self.subscribers.write().retain(|_, subscribers| {
            subscribers.retain(|subscriber| subscriber.strong_count() > 0);
            !subscribers.is_empty()
        });
    }

    /// Makes this process a member. Gives the log reader to spawn, the first time.
    pub(crate) fn join(self: &Arc<Self>) -> Option<impl Future<Output = ()> + use<>> {
        let store = self.store.clone()?;
        let was_member = self.is_member.swap(true, SeqCst);
        (!was_member).then(|| log_reader::read_log(Arc::clone(self), store))
    }

    /// Resolves once a joining process has had its first answer, or its first failure.
    pub(crate) async fn first_sync(&self) {
        if self.is_joining() {
            self.tried_to_join.wait().await;
        }
    }

    pub(crate) fn is_joining(&self) -> bool {
        self.is_member.load(SeqCst) && !self.tried_to_join.initialized()
    }

    /// The store, unless it may hold entries that this process has invalidated.
    pub(crate) fn usable_store(&self) -> Option<&Arc<dyn Store>> {
        self.store.as_ref().filter(|_| !self.has_deferred())
    }

    pub(crate) fn store(&self) -> Option<&Arc<dyn Store>> {
        self.store.as_ref()
    }

    pub(crate) fn has_store(&self) -> bool {
        self.store.is_some()
    }

    pub(crate) fn has_deferred(&self) -> bool {
        self.writer.deferral().is_some()
    }

    /// Whether reads have to do without the store, and so without promise C2.
    pub(crate) fn is_cut_off(&self) -> bool {
        self.has_deferred() || self.store.as_ref().is_some_and(|store| store.is_away())
    }

    pub(crate) fn footing(&self, now: Moment) -> Footing {
        if self.trust.holds(now) {
            Footing::Trusted
        } else if self.is_cut_off() {
            Footing::CutOff
        } else {
            Footing::Unsure
        }
    }

    /// Ends the membership, and lets the writer finish.
    pub(crate) fn close(&self) {
        self.closing.cancel();
        if self.store.is_none() {
            self.trust.revoke();
        }
    }

    pub(crate) async fn closed(&self) {
        self.closing.cancelled().await;
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closing.is_cancelled()
    }

    /// The order matters. A fetch that begins after a cache has dropped its copies must find the
    /// `clear` in the view, or it would take an old entry from the store. And a loader that begins
    /// after the tags are recorded must find the copies gone, or it would build on an old one.
    fn apply(&self, change: &Change, at: Option<LogPosition>) {
        if let (Some(at), Subject::Everything) = (at, &change.subject) {
            self.view.write().record_clear(&change.cache, at);
        }
        let subscribers = match (&*change.cache, &change.subject) {
            // Deferred tags of all caches become this when there are too many of them.
            (ALL_CACHES, Subject::Everything) => self.all_subscribers(),
            (cache, _) => {
                let subscribers = self.subscribers.read();
                subscribers
                    .get(cache)
                    .into_iter()
                    .flatten()
                    .filter_map(Weak::upgrade)
                    .collect()
            }
        };
        subscribers
            .iter()
            .for_each(|subscriber| subscriber.apply(&change.subject));
        self.tags.apply(change);
    }

    fn all_subscribers(&self) -> Vec<Arc<dyn Subscriber>> {
        let subscribers = self.subscribers.read();
        let subscribers = subscribers.values().flatten();
        subscribers.filter_map(Weak::upgrade).collect()
    }
}
