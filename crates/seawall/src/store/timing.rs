//! The times and counts on which all members of a log agree.

use std::time::Duration;

/// The longest that a process may answer from memory after it has sent a sync.
pub(crate) const TRUST_TIME: Duration = Duration::from_secs(1);
/// The longest that a writer waits for a member.
pub(crate) const MEMBERSHIP_TIME: Duration = membership_time(TRUST_TIME);

/// How long writers count on a trust, with a margin for clocks that run at different rates.
pub(crate) const fn membership_time(trust: Duration) -> Duration {
    Duration::from_micros(trust.as_micros() as u64 * 21 / 20)
}

/// A fleet of up to this many members gets a hint for every append.
pub(super) const UNPACED_MEMBERS: u32 = 8;
/// Each further member adds this much to the least time between two hints. Every member
/// acknowledges every hint, so this bounds the share of Redis that steady writes take, and only the
/// writers' wait grows with the fleet.
pub(super) const HINT_PAUSE_PER_MEMBER: Duration = Duration::from_micros(180);

/// The least time between two hints in a fleet of this size.
pub(crate) fn hint_pause(members: u32) -> Duration {
    HINT_PAUSE_PER_MEMBER * members.saturating_sub(UNPACED_MEMBERS)
}
