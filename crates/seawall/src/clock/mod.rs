//! A monotonic clock that keeps running while the machine is suspended.
//!
//! `std::time::Instant` stops during a suspend. A process timed by it would wake up still
//! believing in a lease, or in its local copies, that the rest of the fleet saw run out.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod cycle_counter;
pub(crate) mod test_clock;

use std::ops::{Add, Sub};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

#[cfg(any(target_os = "linux", target_os = "android"))]
const CLOCK: ClockId = ClockId::Boottime;
// On macOS this one counts sleep.
#[cfg(not(any(target_os = "linux", target_os = "android")))]
const CLOCK: ClockId = ClockId::Monotonic;

/// A point in time on this machine. Arithmetic saturates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

impl Moment {
    /// Earlier than any reading of the clock.
    pub(crate) const PAST: Self = Self(0);
    /// Later than any reading of the clock.
    pub(crate) const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub(crate) fn now() -> Self {
        test_clock::now().unwrap_or_else(|| {
            let time = clock_gettime(CLOCK);
            Self(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
        })
    }

    /// Makes the next call of [`soon`](Self::soon) on this thread read the clock.
    fn forget_last_reading() {
        #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
        cycle_counter::forget_last_reading();
    }

    /// Now or up to 4 ms later: a cheaper way to learn that a deadline has not passed.
    #[inline]
    pub(crate) fn soon() -> Self {
        cfg_select! {
            all(target_os = "linux", target_arch = "x86_64") => cycle_counter::soon(),
            _ => Self::now(),
        }
    }

    /// The time since `earlier`, or zero if it is later.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    pub(crate) fn elapsed(self) -> Duration {
        Self::now().since(self)
    }

    /// The time from now until this moment, or zero if it has passed.
    pub(crate) fn remaining(self) -> Duration {
        self.since(Self::now())
    }

    /// The form to keep in an atomic.
    #[inline]
    pub(crate) const fn to_nanos(self) -> u64 {
        self.0
    }

    #[inline]
    pub(crate) const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(span)))
    }
}

fn nanos(span: Duration) -> u64 {
    u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)
}
