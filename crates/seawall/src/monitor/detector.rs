//! Compares a cache's latest reads with its usual ones.
//!
//! Only changes count. A cache that starts cold, or mostly finds nothing, is its own measure.

use super::{Alarm, AlarmKind, Attack};
use crate::CacheStats;

/// Fewer reads say too little, and wait for the next round's.
const LEAST_READS: u64 = 100;
/// How far a share must move. Chance moves that of 100 reads by a sixth of this.
const SHARP: f64 = 0.3;
/// The usual is the mean of about this many spans, so a lasting change becomes it within a minute.
const REMEMBERED: f64 = 20.0;

#[derive(Default)]
pub(super) struct Detector {
    latest: CacheStats,
    usual: Shares,
    spans: f64,
}

#[derive(Clone, Copy, Default)]
struct Shares {
    hits: f64,
    unknown: f64,
    expiries: f64,
}

impl Shares {
    /// The gate's denials are no hits here, or the end of a flood would look like a fall.
    fn of(stats: &CacheStats, usual: Self) -> Self {
        let share = |count: u64| count as f64 / stats.reads() as f64;
        let let_through = CacheStats {
            gate_denials: 0,
            ..*stats
        };
        let hits = let_through
            .hit_rate()
            .filter(|_| let_through.reads() >= LEAST_READS / 2);
        Self {
            hits: hits.unwrap_or(usual.hits),
            unknown: share(stats.absences + stats.gate_denials),
            expiries: share(stats.expiries),
        }
    }

    fn towards(self, other: Self, part: f64) -> Self {
        let step = |from: f64, to: f64| from + (to - from) * part;
        Self {
            hits: step(self.hits, other.hits),
            unknown: step(self.unknown, other.unknown),
            expiries: step(self.expiries, other.expiries),
        }
    }
}

impl Detector {
    /// Takes one round's counts, and gives their alarms, without keys.
    pub fn judge(&mut self, cache: &str, round: &CacheStats) -> Vec<Alarm> {
        self.latest = self.latest.plus(round);
        if self.latest.reads() < LEAST_READS {
            return Vec::new();
        }
        let latest = std::mem::take(&mut self.latest);
        let (usual, now) = (self.usual, Shares::of(&latest, self.usual));
        self.spans = REMEMBERED.min(self.spans + 1.0);
        self.usual = usual.towards(now, 1.0 / self.spans);
        if self.spans < 2.0 {
            return Vec::new();
        }

        let mut alarms = Vec::new();
        let mut raise = |kind, attack, what: &str, from: f64, to: f64| {
            let message = format!("{what} from {:.0}% to {:.0}%", from * 100.0, to * 100.0);
            alarms.push(Alarm::new(kind, Some(attack), cache, message));
        };
        let is_flood = now.unknown > usual.unknown + SHARP;
        if is_flood {
            let (kind, what) = (AlarmKind::UnknownKeyFlood, "reads of unknown keys rose");
            raise(kind, Attack::Penetration, what, usual.unknown, now.unknown);
        }
        if latest.expiries >= LEAST_READS / 2 && now.expiries > (4.0 * usual.expiries).max(0.1) {
            let (kind, what) = (AlarmKind::MassExpiry, "reads of expiring keys rose");
            raise(kind, Attack::Avalanche, what, usual.expiries, now.expiries);
        }
        if now.hits < usual.hits - SHARP {
            let attack = if is_flood {
                Attack::Penetration
            } else if latest.merged_misses > latest.misses / 4 * 3 {
                Attack::Breakdown
            } else {
                Attack::Avalanche
            };
            let (kind, what) = (AlarmKind::HitRateFall, "the hit rate fell");
            raise(kind, attack, what, usual.hits, now.hits);
        }
        alarms
    }
}
