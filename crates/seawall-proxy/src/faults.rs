//! What the proxy does to traffic at the moment.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::imitation::Imitation;

/// How many held bytes of each direction [`crate::Proxy::is_holding`] can search.
const MOST_RECORDED_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Requests,
    Replies,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct DirectionFaults {
    pub delay: Duration,
    pub held: bool,
    pub time_per_byte: Duration,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Faults {
    /// By [`Direction`].
    pub directions: [DirectionFaults; 2],
    pub refusing: bool,
    pub black_hole: bool,
    /// These two are counters, so that a connection notices a fault even if it has been healed by
    /// the time the connection looks.
    pub cuts: u64,
    pub black_holes: u64,
}

impl Faults {
    pub fn cut_since(&self, at_accept: &Self) -> bool {
        self.cuts != at_accept.cuts
    }

    pub fn silenced_since(&self, at_accept: &Self) -> bool {
        at_accept.black_hole || self.black_holes != at_accept.black_holes
    }
}

/// What the handle and the connections share.
#[derive(Default)]
pub(crate) struct Shared {
    /// Where new connections go.
    pub upstream: Mutex<String>,
    pub imitation: Option<Imitation>,
    pub faults: watch::Sender<Faults>,
    /// The bytes that came in since each direction's hold began.
    pub held_bytes: [Mutex<Vec<u8>>; 2],
}

impl Shared {
    /// Notes that `bytes` came in, and tells how long to delay them.
    pub fn record(&self, direction: Direction, bytes: &[u8]) -> Duration {
        let faults = self.faults.borrow();
        let faults_here = faults.directions[direction as usize];
        if faults_here.held {
            let mut held_so_far = self.held_bytes[direction as usize].lock();
            if held_so_far.len() < MOST_RECORDED_BYTES {
                held_so_far.extend_from_slice(bytes);
            }
        }
        faults_here.delay
    }

    pub async fn until(&self, condition: impl FnMut(&Faults) -> bool) {
        // The sender is in `self`, so the channel cannot close.
        let _ = self.faults.subscribe().wait_for(condition).await;
    }
}
