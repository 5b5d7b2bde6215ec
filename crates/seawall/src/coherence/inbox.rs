//! Where the store's pushes wait for the follower and for writers.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::store::{Hint, LogPosition, PushMessage};

/// A hint past this takes the place of the one before it. The gap then calls for a sync.
const MOST_HINTS: usize = 64;

#[derive(Default)]
pub(crate) struct Inbox {
    hints: Mutex<Vec<Hint>>,
    /// Whether there is a follower to take hints.
    pub(super) is_followed: AtomicBool,
    pub(super) needs_sync: AtomicBool,
    pub(super) wake: Notify,
    pub(super) acknowledged: watch::Sender<LogPosition>,
}

impl Inbox {
    pub(crate) fn receive(&self, news: PushMessage) {
        match news {
            PushMessage::Changes(hint) => {
                if self.is_followed.load(Relaxed) {
                    let mut hints = self.hints.lock();
                    hints.truncate(MOST_HINTS - 1);
                    hints.push(hint);
                }
                self.wake.notify_one();
            }
            PushMessage::Acknowledged(stamp) => {
                self.acknowledged.send_replace(stamp);
            }
            PushMessage::SyncDue => self.request_sync(),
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
