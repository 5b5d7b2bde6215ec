//! What a process says of itself. Its JSON form is the stored report: see `docs/formats.md`.

use serde::{Deserialize, Serialize};

use super::Alarm;
use crate::{CacheStats, Footing, LockStats, OriginStats, WriterStats};

/// One process's state. Made by [`Seawall::snapshot`](crate::Seawall::snapshot).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Snapshot {
    /// Its name in the fleet: `HOST:PID:RANDOM`.
    pub process: String,
    /// How it stands with Redis.
    pub footing: Footing,
    /// What its invalidations have done.
    pub writer: WriterStats,
    /// Its caches, by name.
    pub caches: Vec<CacheSnapshot>,
    /// Its origins, by name.
    pub origins: Vec<OriginStats>,
    /// Its watched lock clients, by name.
    pub locks: Vec<(String, LockStats)>,
    /// Its last 20 alarms, the oldest first.
    pub alarms: Vec<Alarm>,
}

/// One cache's figures, in a process or summed over the fleet.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CacheSnapshot {
    /// The cache's name.
    pub name: String,
    /// The [`version`](crate::CacheBuilder::version)s that it runs with, lowest first. A fleet has
    /// several during a deploy. Processes of 0.1.0 report none.
    pub versions: Vec<u32>,
    /// Since it was built.
    pub total: CacheStats,
    /// In the last second.
    pub per_second: CacheStats,
    /// Whether it has a Bloom filter or a whitelist that is not in use.
    pub is_gate_open: bool,
    /// The keys most read in the last ten seconds or so.
    pub most_read: Vec<HotKey>,
    /// The keys whose reads most often had to wait, or found nothing.
    pub most_missed: Vec<HotKey>,
}

/// A key that is read often, as sampling estimates it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct HotKey {
    /// Its text form, cut after 255 bytes.
    pub key: String,
    /// How often.
    pub per_second: f64,
    /// In a fleet's figures, the process with the largest part.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mostly_through: Option<String>,
}
