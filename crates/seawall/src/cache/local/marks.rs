//! Invalidations of many entries at once, which cost the same however many they cover.
//!
//! Each one advances the cache's *tick* and leaves a mark. An entry remembers the tick at which it
//! was last found current, and is compared with the marks only when the tick has moved.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::RwLock;

use crate::store::{Tag, TagMarks};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cache) enum Standing {
    Current,
    /// Redis has lost data since, and with it perhaps an invalidation of this entry.
    Suspect,
    Invalidated,
}

#[derive(Default)]
pub(in crate::cache) struct Marks {
    tick: AtomicU64,
    latest: RwLock<Latest>,
}

#[derive(Default)]
struct Latest {
    clear: u64,
    doubt: u64,
    tags: TagMarks,
}

impl Marks {
    #[inline]
    pub fn tick(&self) -> u64 {
        self.tick.load(Acquire)
    }

    /// What has become of an entry with these tags that was current at `tick`.
    pub fn standing(&self, tags: &[Tag], tick: u64) -> Standing {
        if tick == self.tick() {
            return Standing::Current;
        }
        let latest = self.latest.read();
        if tick < latest.clear || latest.tags.outdate(tags, tick) {
            Standing::Invalidated
        } else if tick < latest.doubt {
            Standing::Suspect
        } else {
            Standing::Current
        }
    }

    pub fn clear(&self) {
        self.mark(|latest, tick| latest.clear = tick);
    }

    pub fn mark_unconfirmed(&self) {
        self.mark(|latest, tick| latest.doubt = tick);
    }

    pub fn invalidate(&self, tags: &[Tag]) {
        self.mark(|latest, tick| tags.iter().for_each(|&tag| latest.tags.mark(tag, tick)));
    }

    fn mark(&self, leave: impl FnOnce(&mut Latest, u64)) {
        let mut latest = self.latest.write();
        let tick = self.tick() + 1;
        leave(&mut latest, tick);
        self.tick.store(tick, Release);
    }
}
