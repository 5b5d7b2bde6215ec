//! Chooses how long a member's trust lasts, and so how often it syncs.
//!
//! Writers wait for a dead member until its trust has ended, so a short trust is better for them.
//! But it takes more syncs, and it lapses whenever one of them is late. So a member asks for a short
//! trust only while its fleet is small and its own syncs have been punctual. Any choice is safe,
//! because each sync tells the store what it was.

use std::time::Duration;

use crate::clock::Moment;
use crate::store::TRUST_TIME;

const SHORTEST_TRUST: Duration = Duration::from_millis(270);
/// Keeps a fleet of up to 185 members under 600 syncs a second.
const TRUST_PER_MEMBER: Duration = Duration::from_micros(5400);
/// The trust is at least this many times the longest recent delay of a sync.
const DELAYS_PER_TRUST: u32 = 6;
/// A delay counts half as much after this time.
const DELAY_HALF_LIFE: Duration = Duration::from_secs(2);
const LONGEST_PERIOD: Duration = Duration::from_millis(250);

pub(super) struct Heartbeat {
    members: u32,
    /// The longest recent delay, as of `measured`.
    delay: Duration,
    measured: Moment,
    /// When the next sync is to be sent.
    due: Moment,
}

impl Heartbeat {
    /// A new member has not been punctual yet, so it starts with the longest trust.
    pub fn new(now: Moment) -> Self {
        Self {
            members: 0,
            delay: TRUST_TIME / DELAYS_PER_TRUST,
            measured: now,
            due: now,
        }
    }

    pub fn trust(&self) -> Duration {
        let needed = (self.delay * DELAYS_PER_TRUST).max(TRUST_PER_MEMBER * self.members);
        needed.clamp(SHORTEST_TRUST, TRUST_TIME)
    }

    pub fn due(&self) -> Moment {
        self.due
    }

    /// Records a sync that asked for the present [`trust`](Self::trust).
    pub fn record(&mut self, sent: Moment, applied: Moment, members: u32) {
        // A sync is late if its process was stalled before sending it, or if its reply was slow.
        let delay = applied.since(self.due.min(sent));
        self.due = sent + (self.trust() / 3).min(LONGEST_PERIOD);

        let half_lives = applied
            .since(self.measured)
            .div_duration_f64(DELAY_HALF_LIFE);
        let faded = self.delay.mul_f64((-half_lives).exp2());
        self.delay = delay.max(faded).min(TRUST_TIME / DELAYS_PER_TRUST);
        (self.measured, self.members) = (applied, members);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::membership_time;

    fn sync(heartbeat: &mut Heartbeat, times: usize, members: u32, delay_millis: u64) {
        for _ in 0..times {
            let sent = heartbeat.due();
            heartbeat.record(sent, sent + Duration::from_millis(delay_millis), members);
        }
    }

    #[test]
    fn only_a_punctual_member_of_a_small_fleet_has_a_short_trust() {
        let mut heartbeat = Heartbeat::new(Moment::PAST);
        sync(&mut heartbeat, 40, 50, 1);
        assert!(membership_time(heartbeat.trust()) < Duration::from_millis(300));

        sync(&mut heartbeat, 1, 50, 150);
        assert_eq!(heartbeat.trust(), Duration::from_millis(900));
        sync(&mut heartbeat, 40, 50, 1);
        assert_eq!(heartbeat.trust(), SHORTEST_TRUST);

        sync(&mut heartbeat, 1, 500, 1);
        assert_eq!(heartbeat.trust(), TRUST_TIME);
    }
}
