//! How long a claim may last.

use std::time::Duration;

/// How long a claim lives without renewal, and the times that follow from that.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LeaseTime(Duration);

impl LeaseTime {
    const SHORTEST: Duration = Duration::from_millis(100);
    const LONGEST: Duration = Duration::from_secs(3600);

    /// `None` if the length is out of range.
    pub fn new(length: Duration) -> Option<Self> {
        (Self::SHORTEST..=Self::LONGEST)
            .contains(&length)
            .then_some(Self(length))
    }

    /// A lease that is at least `time`, rounded up to a second so that many claims get the same one.
    #[cfg(feature = "redis")]
    pub fn covering(time: Duration) -> Self {
        Self(Duration::from_secs(time.min(Self::LONGEST).as_secs() + 1))
    }

    #[cfg(feature = "zookeeper")]
    pub fn at_most(self, length: Duration) -> Self {
        Self(self.0.min(length))
    }

    /// How long the backend keeps a claim after it has received a request for it.
    pub fn length(self) -> Duration {
        self.0
    }

    /// How much earlier than the backend a holder gives up. This leaves room for clocks that run
    /// at different rates, and for the holder to stop its work.
    pub fn margin(self) -> Duration {
        self.0 / 10
    }

    /// How long a claim is valid after a request for it was sent.
    pub fn validity(self) -> Duration {
        self.0 - self.margin()
    }

    pub fn renewal_period(self) -> Duration {
        self.0 / 3
    }

    /// The time limit of one call. It is short enough to notice a dead connection, open another and
    /// renew over that, all before the guards turn invalid.
    pub fn call_timeout(self) -> Duration {
        (self.0 / 4).clamp(Duration::from_millis(500), Duration::from_millis(2500))
    }
}

/// The time limits of a claim: the client's settings, unless the lock's handle has its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct TimeLimits {
    pub lease: LeaseTime,
    pub max_hold: Option<Duration>,
}
