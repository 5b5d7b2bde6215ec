//! Where the store's pushes wait for the log reader and for writers.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::store::{Hint, LogPosition, PushMessage};

/// Past this many, each new hint replaces the last one. The log reader notices the gap, and syncs.
const MOST_HINTS: usize = 64;

#[derive(Default)]
pub(crate) struct Inbox {
    hints: Mutex<Vec<Hint>>,
    /// Whether there is a log reader to take hints.
    pub(super) has_reader: AtomicBool,
    pub(super) needs_sync: AtomicBool,
    pub(super) wake: Notify,
    /// The position that all members have reached. A `watch` channel would wake its receivers in a
    /// random order, which the simulation could not replay.
    acknowledged: Mutex<LogPosition>,
    acknowledgement: Notify,
}

impl Inbox {
    pub(crate) fn receive(&self, news: PushMessage) {
        match news {
            PushMessage::Changes(hint) => {
                if self.has_reader.load(Relaxed) {
                    let mut hints = self.hints.lock();
                    hints.truncate(MOST_HINTS - 1);
                    hints.push(hint);
                }
                self.wake.notify_one();
            }
            PushMessage::Acknowledged(stamp) => {
                *self.acknowledged.lock() = stamp;
                self.acknowledgement.notify_waiters();
            }
            PushMessage::SyncDue => self.request_sync(),
        }
    }

    /// Resolves once Redis has said that every member has applied the log up to `position`.
    pub(super) async fn acknowledged(&self, position: LogPosition) {
        loop {
            let acknowledgement = self.acknowledgement.notified();
            if !self.acknowledged.lock().is_before(position) {
                return;
            }
            acknowledgement.await;
        }
    }

    pub(super) fn request_sync(&self) {
        self.needs_sync.store(true, Relaxed);
        self.wake.notify_one();
    }

    pub(super) fn take_hints(&self) -> Vec<Hint> {
        std::mem::take(&mut *self.hints.lock())
    }
}
