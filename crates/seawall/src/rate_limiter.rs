//! A rate limit that needs no timer: each use reserves a span of time after the uses before it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::clock::Moment;

pub(crate) struct RateLimiter {
    reserved_until: AtomicU64,
    /// How far reservations may run ahead of the clock.
    burst: Duration,
}

impl RateLimiter {
    pub(crate) fn new(burst: Duration) -> Self {
        Self {
            reserved_until: AtomicU64::new(0),
            burst,
        }
    }

    /// Whether a use could begin at once. It reserves nothing.
    #[inline]
    pub(crate) fn would_allow(&self, now: Moment) -> bool {
        Moment::from_nanos(self.reserved_until.load(Relaxed)) <= now + self.burst
    }

    /// Reserves `span` if the use may begin at once.
    #[inline]
    pub(crate) fn allows(&self, now: Moment, span: Duration) -> bool {
        self.reserve(now, span, now).is_some()
    }

    /// Reserves `span` and returns the moment when the use may begin, unless that is after `latest`.
    #[inline]
    pub(crate) fn reserve(&self, now: Moment, span: Duration, latest: Moment) -> Option<Moment> {
        let before = self.reserved_until.try_update(Relaxed, Relaxed, |until| {
            let from = Moment::from_nanos(until).max(now);
            (from <= latest + self.burst).then(|| (from + span).to_nanos())
        });
        Some(Moment::from_nanos(before.ok()?) - self.burst)
    }
}
