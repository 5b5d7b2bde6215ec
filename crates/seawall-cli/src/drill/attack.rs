//! The attacks: which keys are read and written, for how long, and with what TTL.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::table::ROWS;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Attack {
    Penetration,
    Breakdown,
    Avalanche,
    Race,
    Bypass,
    Outage,
    Failover,
}

pub struct Plan {
    pub title: &'static str,
    pub description: &'static str,
    /// Rows `0..keys` are read, and are in the cache when the attack begins.
    pub keys: u64,
    pub ttl: Duration,
    pub duration: Duration,
    /// The share of reads that ask for an id that doesn't exist.
    pub unknown_share: f64,
    /// How often one of the rows is updated.
    pub write_every: Option<Duration>,
    /// Whether the writer then invalidates it.
    pub is_invalidated: bool,
    /// When Redis is cut off.
    pub outage: Option<Range<Duration>>,
    /// When the replica misses the writes. At the end of that, it replaces the primary.
    pub failover: Option<Range<Duration>>,
}

impl Attack {
    pub fn plan(self) -> Plan {
        let millis = Duration::from_millis;
        let baseline = |title, description, keys| Plan {
            title,
            description,
            keys,
            ttl: Duration::from_secs(60),
            duration: millis(1500),
            unknown_share: 0.0,
            write_every: None,
            is_invalidated: true,
            outage: None,
            failover: None,
        };
        match self {
            Self::Penetration => Plan {
                unknown_share: 0.9,
                ..baseline(
                    "Penetration",
                    "nine reads in ten ask for an id that doesn't exist",
                    100,
                )
            },
            Self::Breakdown => Plan {
                ttl: millis(400),
                ..baseline(
                    "Breakdown",
                    "all reads want one key, which expires every 0.4 s",
                    1,
                )
            },
            Self::Avalanche => Plan {
                ttl: millis(1000),
                ..baseline(
                    "Avalanche",
                    "3,000 keys, cached together, expire together",
                    3000,
                )
            },
            Self::Race => Plan {
                write_every: Some(millis(10)),
                ..baseline(
                    "Race",
                    "ten rows are updated and invalidated while they are read",
                    10,
                )
            },
            Self::Bypass => Plan {
                write_every: Some(millis(50)),
                is_invalidated: false,
                ..baseline(
                    "Bypass",
                    "ten rows are updated by a writer that never invalidates",
                    10,
                )
            },
            Self::Outage => Plan {
                duration: millis(2000),
                outage: Some(millis(200)..millis(1700)),
                ..baseline(
                    "Outage",
                    "Redis is cut off for 1.5 s, with 1,000 keys in use",
                    1000,
                )
            },
            Self::Failover => Plan {
                duration: millis(3000),
                write_every: Some(millis(10)),
                failover: Some(millis(500)..millis(1000)),
                ..baseline(
                    "Failover",
                    "a replica that lacks the last 0.5 s of writes takes over",
                    1000,
                )
            },
        }
    }
}

impl Plan {
    pub fn next_read(&self, random: &mut Rng) -> u64 {
        if random.f64() < self.unknown_share {
            random.u64(ROWS..1 << 48)
        } else {
            random.u64(..self.keys)
        }
    }
}
