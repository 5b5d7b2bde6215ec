//! Where the store's pushes wait for the follower and for writers.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::Stamp;
use crate::store::News;

/// Hints past this are dropped; the next sync brings their changes.
const MOST_HINTS: usize = 64;

#[derive(Default)]
pub(crate) struct Inbox {
    hints: Mutex<Vec<(Stamp, Vec<u8>)>>,
    /// Whether there is a follower to take hints.
    pub(super) is_followed: AtomicBool,
    pub(super) stirred: Notify,
    pub(super) acknowledged: watch::Sender<Stamp>,
}

impl Inbox {
    pub(crate) fn receive(&self, news: News) {
        match news {
            News::Changes(stamp, changes) => {
                let mut hints = self.hints.lock();
                if hints.len() < MOST_HINTS && self.is_followed.load(Relaxed) {
                    hints.push((stamp, changes));
                }
                self.stirred.notify_one();
            }
            News::Acknowledged(stamp) => {
                self.acknowledged.send_replace(stamp);
            }
            News::Reconnected => self.stirred.notify_one(),
        }
    }

    pub(super) fn take_hints(&self) -> Vec<(Stamp, Vec<u8>)> {
        std::mem::take(&mut *self.hints.lock())
    }
}
