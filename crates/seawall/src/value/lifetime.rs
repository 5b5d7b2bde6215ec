//! How long entries live, when they are refreshed, and how long they serve after that.

use std::any::Any;
use std::ops::{Range, RangeInclusive};
use std::time::{Duration, SystemTime};

use super::OfValue;
use super::cached::CachedValue;
use crate::BuildError;
use crate::clock::Moment;
use crate::key::ErasedKey;
use crate::store::{Header, ServerClock};

/// Longer spans are cut to this, so that sums of them cannot overflow.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
/// Shorter lives get no refresh, or a fixed deadline would be approached in endless steps.
const SHORTEST_REFRESHED: Duration = Duration::from_millis(50);

/// How long an expired value is kept at least, if the loader is shown it.
const SHOWN_AT_LEAST: Duration = Duration::from_secs(300);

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

#[derive(Clone, Copy)]
pub(super) struct Lifetime {
    pub loaded_at: Moment,
    pub expires_at: Moment,
    /// After this the value is not served, not even as a stale one.
    pub deadline: Moment,
}

pub(crate) struct Expiry {
    pub ttl: Option<Duration>,
    pub ttl_for: OfValue<Duration>,
    pub expires_at: OfValue<SystemTime>,
    pub is_never: bool,
    pub absent_ttl: Duration,
    pub jitter: Jitter,
    pub stale_while_revalidate: Duration,
    pub stale_if_error: Duration,
    pub outage_ttl: Duration,
    /// Whether the loader is shown the expired value, which is then kept longer.
    pub shows_expired: bool,
}

impl Default for Expiry {
    fn default() -> Self {
        Self {
            ttl: None,
            ttl_for: None,
            expires_at: None,
            is_never: false,
            absent_ttl: Duration::from_secs(30),
            jitter: Jitter::Share(0.1),
            stale_while_revalidate: Duration::ZERO,
            stale_if_error: Duration::ZERO,
            outage_ttl: Duration::from_secs(1),
            shows_expired: false,
        }
    }
}

impl Expiry {
    const DEFAULT_TTL: Duration = Duration::from_secs(300);

    pub fn check(&self, is_strict: bool) -> Result<(), BuildError> {
        BuildError::require(
            self.ttl != Some(Duration::ZERO),
            "ttl",
            "it must not be zero",
        )?;
        let conflicts = self.is_never && self.ttl.is_some();
        BuildError::require(!conflicts, "never_expire", "it conflicts with `ttl`")?;
        let serves_stale = !self
            .stale_if_error
            .max(self.stale_while_revalidate)
            .is_zero();
        let reason = "it conflicts with `stale_if_error` and `stale_while_revalidate`";
        BuildError::require(!(is_strict && serves_stale), "strict", reason)?;
        let (holds, reason) = match &self.jitter {
            Jitter::Share(share) => ((0.0..1.0).contains(share), "a share is from 0 to under 1"),
            Jitter::Added(range) => (!range.is_empty(), "the range ends before it starts"),
        };
        BuildError::require(holds, "jitter", reason)
    }

    /// The lifetime of a row that has just been loaded. `deadline` is the earliest of the values that
    /// it was built from, and `warm_ttl` comes from `warm`.
    pub(super) fn new_lifetime(
        &self,
        key: &ErasedKey,
        value: Option<&dyn Any>,
        mut deadline: Moment,
        warm_ttl: Option<Duration>,
    ) -> Lifetime {
        let loaded_at = Moment::now();
        let ttl = match value {
            Some(value) => {
                let own = self.ttl_for.as_ref().map(|ttl_for| ttl_for(key, value));
                let until = self.expires_at.as_ref().map(|until| until(key, value));
                let left =
                    until.map(|until| until.duration_since(SystemTime::now()).unwrap_or_default());
                for span in own.into_iter().chain(left) {
                    deadline = deadline.min(loaded_at + span);
                }
                self.ttl_of_value(own, warm_ttl)
            }
            None => self.shorten(self.absent_ttl),
        };
        Lifetime {
            loaded_at,
            expires_at: (loaded_at + ttl).min(deadline),
            deadline,
        }
    }

    /// The lifetime of an entry, on this machine's clock.
    pub(super) fn stored_lifetime(&self, header: &Header, clock: ServerClock) -> Lifetime {
        let expires_at = clock.local(header.expires_at);
        // Format 1 does not say whether the lifetime was the value's own.
        let deadline = match header.fingerprints.is_none() && self.ttl_for.is_some() {
            true => expires_at,
            false => clock.local(header.deadline),
        };
        Lifetime {
            loaded_at: clock.local(header.loaded_at),
            expires_at,
            deadline,
        }
    }

    /// `own` comes from `ttl_for`.
    fn ttl_of_value(&self, own: Option<Duration>, warm_ttl: Option<Duration>) -> Duration {
        let default = own.is_none().then_some(Self::DEFAULT_TTL);
        let ttl = warm_ttl.or(self.ttl).or(default).filter(|_| !self.is_never);
        let spread = |ttl| match &self.jitter {
            Jitter::Share(_) => self.shorten(ttl),
            Jitter::Added(range) => {
                let (least, most) = (CENTURY.min(*range.start()), CENTURY.min(*range.end()));
                CENTURY.min(ttl) + least + (most - least).mul_f64(fastrand::f64())
            }
        };
        let own = own.map_or(Duration::MAX, |own| self.shorten(own));
        ttl.map_or(Duration::MAX, spread).min(own)
    }

    /// Whether a conditional loader may be shown an expired value. It has to load anew if the value's
    /// `expires_at` has passed, since "unchanged" cannot move that. The same goes for a deadline that
    /// may have come from another cache's value.
    pub fn may_show(&self, key: &ErasedKey, expired: &CachedValue) -> bool {
        let until = self.expires_at.as_ref().zip(expired.value.as_deref());
        until.is_none_or(|(until, value)| SystemTime::now() < until(key, value))
            && (expired.deadline() == Moment::NEVER || !expired.has_dependencies())
    }

    /// Until when an expired value answers at once, while it is replaced.
    pub fn revalidating_until(&self, cached: &CachedValue) -> Moment {
        after_expiry(cached, self.stale_while_revalidate).min(cached.deadline())
    }

    /// Until when an expired value answers if no new one can be had.
    pub fn backup_until(&self, cached: &CachedValue) -> Moment {
        after_expiry(cached, self.stale_if_error).min(cached.deadline())
    }

    /// Until when a value is of any use.
    pub fn kept_until(&self, cached: &CachedValue) -> Moment {
        let shown_for = if self.shows_expired {
            cached.ttl().max(SHOWN_AT_LEAST)
        } else {
            Duration::ZERO
        };
        let served_until = self
            .revalidating_until(cached)
            .max(self.backup_until(cached));
        served_until.max(after_expiry(cached, shown_for))
    }

    fn shorten(&self, ttl: Duration) -> Duration {
        match self.jitter {
            Jitter::Share(share) => ttl.min(CENTURY).mul_f64(1.0 - share * fastrand::f64()),
            Jitter::Added(_) => ttl.min(CENTURY),
        }
    }
}

/// An absence is of no use once it has expired.
fn after_expiry(cached: &CachedValue, span: Duration) -> Moment {
    match cached.value {
        Some(_) => cached.expires_at + span,
        None => cached.expires_at,
    }
}

/// The last stretch of an entry's life, in which a read has it refreshed in the background.
pub(crate) fn refresh_window(ttl: Duration, load_took: Duration) -> Duration {
    if ttl < SHORTEST_REFRESHED || ttl > CENTURY {
        return Duration::ZERO;
    }
    (ttl / 10).max(load_took * 4).min(ttl / 2)
}

/// A random moment early in the window, so that one process refreshes and the rest find its entry.
pub(crate) fn refresh_moment(cached: &CachedValue, load_took: Duration) -> Moment {
    let window = refresh_window(cached.ttl(), load_took).as_nanos() as u64;
    cached.expires_at - Duration::from_nanos(window - fastrand::u64(..=window / 3))
}
