//! How long entries live, when they are refreshed, and how long they serve after that.

use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use super::held::Held;
use crate::BuildError;
use crate::clock::Moment;
use crate::store::Keep;

/// Longer spans are cut to this, so that sums of them cannot overflow.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
/// Shorter lives get no refresh, or a fixed deadline would be approached in endless steps.
const SHORTEST_REFRESHED: Duration = Duration::from_millis(50);

/// How lifetimes are spread, so that entries loaded together don't expire together.
///
/// It converts from an `f64` and from a range of durations.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Jitter {
    /// Shortens each lifetime by a random part of it, up to this share. The default is 0.1.
    Share(f64),
    /// Adds a random time from this range to the cache's TTL.
    Added(RangeInclusive<Duration>),
}

impl From<f64> for Jitter {
    fn from(share: f64) -> Self {
        Self::Share(share)
    }
}

impl From<RangeInclusive<Duration>> for Jitter {
    fn from(range: RangeInclusive<Duration>) -> Self {
        Self::Added(range)
    }
}

impl From<Range<Duration>> for Jitter {
    fn from(range: Range<Duration>) -> Self {
        Self::Added(range.start..=range.end)
    }
}

#[derive(Clone)]
pub(super) struct Expiry {
    pub ttl: Option<Duration>,
    pub is_never: bool,
    pub absent_ttl: Duration,
    pub jitter: Jitter,
    pub stale_while_revalidate: Duration,
    /// `None` for each entry's own lifetime.
    pub stale_if_error: Option<Duration>,
    pub outage_ttl: Duration,
}

impl Default for Expiry {
    fn default() -> Self {
        Self {
            ttl: None,
            is_never: false,
            absent_ttl: Duration::from_secs(30),
            jitter: Jitter::Share(0.1),
            stale_while_revalidate: Duration::ZERO,
            stale_if_error: None,
            outage_ttl: Duration::from_secs(1),
        }
    }
}

impl Expiry {
    const DEFAULT_TTL: Duration = Duration::from_secs(300);

    pub fn check(&self) -> Result<(), BuildError> {
        let is_positive = self.ttl != Some(Duration::ZERO);
        BuildError::require(is_positive, "ttl", "it must not be zero")?;
        let conflicts = self.is_never && self.ttl.is_some();
        BuildError::require(!conflicts, "never_expire", "it conflicts with `ttl`")?;
        let (holds, reason) = match &self.jitter {
            Jitter::Share(share) => ((0.0..1.0).contains(share), "a share is from 0 to under 1"),
            Jitter::Added(range) => (!range.is_empty(), "the range ends before it starts"),
        };
        BuildError::require(holds, "jitter", reason)
    }

    /// The lifetime of a new value. `own` comes from `ttl_for`, and `warmed` from `warm`.
    pub fn of_value(&self, own: Option<Duration>, warmed: Option<Duration>) -> Duration {
        if let Some(own) = own {
            return self.shorten(own);
        }
        if self.is_never {
            return Duration::MAX;
        }
        let ttl = self.shorten(warmed.or(self.ttl).unwrap_or(Self::DEFAULT_TTL));
        match &self.jitter {
            Jitter::Share(_) => ttl,
            Jitter::Added(range) => {
                let (least, most) = (CENTURY.min(*range.start()), CENTURY.min(*range.end()));
                ttl + least + (most - least).mul_f64(fastrand::f64())
            }
        }
    }

    pub fn of_absence(&self) -> Duration {
        self.shorten(self.absent_ttl)
    }

    /// Until when an expired entry answers at once, while it is replaced.
    pub fn revalidating_until<V>(&self, held: &Held<V>) -> Moment {
        stale_until(held, self.stale_while_revalidate)
    }

    /// Until when an expired entry answers if no new one can be had.
    pub fn backup_until<V>(&self, held: &Held<V>) -> Moment {
        stale_until(held, self.stale_if_error.unwrap_or(held.ttl()))
    }

    /// How long Redis should keep a new entry.
    pub fn keep<V>(&self, held: &Held<V>) -> Keep {
        let until = self.revalidating_until(held).max(self.backup_until(held));
        match until.since(held.loaded_at) {
            Duration::ZERO => Keep::Not,
            span if span >= CENTURY => Keep::Forever,
            span => Keep::For(span),
        }
    }

    fn shorten(&self, ttl: Duration) -> Duration {
        match self.jitter {
            Jitter::Share(share) => ttl.min(CENTURY).mul_f64(1.0 - share * fastrand::f64()),
            Jitter::Added(_) => ttl.min(CENTURY),
        }
    }
}

/// An absence is never served stale.
fn stale_until<V>(held: &Held<V>, span: Duration) -> Moment {
    match held.value {
        Some(_) => held.expires_at + span,
        None => held.expires_at,
    }
}

/// The last stretch of an entry's life, in which a read has it refreshed in the background.
pub(super) fn refresh_window(ttl: Duration, load_took: Duration) -> Duration {
    if ttl < SHORTEST_REFRESHED || ttl > CENTURY {
        return Duration::ZERO;
    }
    (ttl / 10).max(load_took * 4).min(ttl / 2)
}

/// A random moment early in the window, so that one process refreshes and the rest find its entry.
pub(super) fn refresh_moment<V>(held: &Held<V>, load_took: Duration) -> Moment {
    let window = refresh_window(held.ttl(), load_took);
    held.expires_at - window.mul_f64(1.0 - fastrand::f64() / 3.0)
}
