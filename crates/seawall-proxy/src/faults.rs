//! What the proxy does to traffic at the moment.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

/// How many held bytes of each direction [`crate::Proxy::is_holding`] can search.
const TRANSCRIPT_LIMIT: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Requests,
    Replies,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Lane {
    pub delay: Duration,
    pub held: bool,
    pub time_a_byte: Duration,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Faults {
    /// By [`Direction`].
    pub lanes: [Lane; 2],
    pub refusing: bool,
    pub black_hole: bool,
    /// Counted, so that a connection notices a fault that was healed before it looked.
    pub cuts: u64,
    pub black_holes: u64,
}

impl Faults {
    pub fn cut_since(&self, opening: &Self) -> bool {
        self.cuts != opening.cuts
    }

    pub fn silenced_since(&self, opening: &Self) -> bool {
        opening.black_hole || self.black_holes != opening.black_holes
    }
}

/// What the handle and the connections share.
#[derive(Default)]
pub(crate) struct Shared {
    /// Where new connections go.
    pub upstream: Mutex<String>,
    pub faults: watch::Sender<Faults>,
    /// The bytes that came in since each direction's hold began.
    pub transcripts: [Mutex<Vec<u8>>; 2],
}

impl Shared {
    /// Notes that `bytes` came in, and tells how long to delay them.
    pub fn admit(&self, direction: Direction, bytes: &[u8]) -> Duration {
        let faults = self.faults.borrow();
        let lane = faults.lanes[direction as usize];
        if lane.held {
            let mut transcript = self.transcripts[direction as usize].lock();
            if transcript.len() < TRANSCRIPT_LIMIT {
                transcript.extend_from_slice(bytes);
            }
        }
        lane.delay
    }

    pub async fn until(&self, condition: impl FnMut(&Faults) -> bool) {
        // The sender is in `self`, so the channel cannot close.
        let _ = self.faults.subscribe().wait_for(condition).await;
    }
}
