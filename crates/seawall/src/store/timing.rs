//! The times and counts on which all members of a log agree.

use std::time::Duration;

/// How long after a sync was sent its process may answer from memory.
pub(crate) const TRUST_TIME: Duration = Duration::from_secs(1);
/// How long writers count on that, with a margin for clocks that run at different rates.
pub(crate) const MEMBERSHIP_TIME: Duration = Duration::from_millis(1050);

/// Up to this many members answer every hint at once.
pub(crate) const UNPACED_MEMBERS: u32 = 8;
/// In a larger fleet each member rests this long for every member, so that steady writes cost
/// the store a bounded number of syncs a second, and only the writers' wait grows.
pub(crate) const SYNC_PAUSE_PER_MEMBER: Duration = Duration::from_micros(400);
