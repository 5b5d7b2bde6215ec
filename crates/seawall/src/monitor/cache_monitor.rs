//! What the monitor remembers of one cache from round to round.

use std::sync::{Arc, Weak};

use super::detector::Detector;
use super::hot_keys::FrequentKeys;
use super::{Alarm, Attack, CacheSnapshot};
use crate::CacheStats;
use crate::clock::Moment;
use crate::stats::{Counters, ReadKind, Samples};

const MOST_MISSED: usize = 10;

/// A cache, whatever its types.
pub(crate) trait MonitoredCache: Send + Sync {
    fn stats(&self) -> CacheStats;
    fn version(&self) -> u32;
    fn counters(&self) -> &Counters;
    fn is_gate_open(&self) -> bool;
    fn reads_from(&self, origin: &str) -> bool;
    /// Frees what has expired or been invalidated.
    fn maintain(self: Arc<Self>, schedule: &mut SweepSchedule);
}

/// What a cache remembers of its last sweep.
pub(crate) struct SweepSchedule {
    pub not_before: Moment,
    /// The tag table's count of flag changes at the last sweep.
    pub flag_changes: u32,
}

pub(super) struct CacheMonitor {
    pub name: Arc<str>,
    pub cache: Weak<dyn MonitoredCache>,
    /// The counts at the end of the last round, and in it.
    total: CacheStats,
    pub round: CacheStats,
    per_second: CacheStats,
    read: FrequentKeys,
    missed: FrequentKeys,
    detector: Detector,
    sweeps: SweepSchedule,
    /// The most frequent keys of the last round that had any misses, and any unknown keys.
    pub latest_missed: Vec<String>,
    latest_unknown: Vec<String>,
}

impl CacheMonitor {
    pub fn new(name: &Arc<str>, cache: Weak<dyn MonitoredCache>) -> Self {
        Self {
            name: Arc::clone(name),
            cache,
            total: CacheStats::default(),
            round: CacheStats::default(),
            per_second: CacheStats::default(),
            read: FrequentKeys::default(),
            missed: FrequentKeys::default(),
            detector: Detector::default(),
            sweeps: SweepSchedule {
                not_before: Moment::PAST,
                flag_changes: 0,
            },
            latest_missed: Vec::new(),
            latest_unknown: Vec::new(),
        }
    }

    /// Takes in what the cache has done in the last `seconds`.
    pub fn make_round(&mut self, seconds: f64) -> Vec<Alarm> {
        let Some(cache) = self.cache.upgrade() else {
            return Vec::new();
        };
        Arc::clone(&cache).maintain(&mut self.sweeps);
        let before = std::mem::replace(&mut self.total, cache.stats());
        self.round = self.total.since(&before);
        self.per_second = self.round.times(1.0 / seconds);

        let [hits, misses, unknown] = ReadKind::ALL.map(|kind| cache.counters().take_samples(kind));
        self.read.begin_round(seconds);
        self.missed.begin_round(seconds);
        self.read.add(&hits);
        for (samples, latest) in [
            (&misses, &mut self.latest_missed),
            (&unknown, &mut self.latest_unknown),
        ] {
            self.read.add(samples);
            self.missed.add(samples);
            if samples.keys().next().is_some() {
                *latest = most_frequent(samples);
            }
        }

        let alarms = self.detector.judge(&self.name, &self.round).into_iter();
        alarms.map(|alarm| self.with_keys(alarm, &hits)).collect()
    }

    pub fn stats(&self, hot_keys: usize) -> Option<CacheSnapshot> {
        let cache = self.cache.upgrade()?;
        Some(CacheSnapshot {
            name: self.name.to_string(),
            versions: vec![cache.version()],
            total: cache.stats(),
            per_second: self.per_second,
            is_gate_open: cache.is_gate_open(),
            most_read: self.read.top(hot_keys),
            most_missed: self.missed.top(MOST_MISSED),
        })
    }

    fn with_keys(&self, alarm: Alarm, hits: &Samples) -> Alarm {
        let keys = match alarm.looks_like {
            Some(Attack::Penetration) => self.latest_unknown.clone(),
            // Keys that are refreshed in time are never missed.
            _ if self.round.misses == 0 => most_frequent(hits),
            _ => self.latest_missed.clone(),
        };
        alarm.with_keys(keys)
    }
}

fn most_frequent(samples: &Samples) -> Vec<String> {
    let mut frequent = FrequentKeys::default();
    frequent.begin_round(1.0);
    frequent.add(samples);
    frequent.top(5).into_iter().map(|hot| hot.key).collect()
}
