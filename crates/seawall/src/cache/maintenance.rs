//! What the monitor and the audit ask of a cache. Once a second the monitor has it free the entries
//! that nobody can use any more, which costs nothing unless some have expired or been invalidated.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::local::Validity;
use super::state::CacheState;
use crate::audit::Audited;
use crate::clock::Moment;
use crate::gate::Gates;
use crate::key::ErasedKey;
use crate::monitor::{MonitoredCache, SweepSchedule};
use crate::origin::OriginClient;
use crate::stats::Counters;
use crate::value::{CachedValue, Converter};
use crate::{CacheStats, Invalidator};

/// After a sweep of the local tier, the next one waits this long for each record. That is about 100
/// times what the sweep took, so sweeps take about one percent of a core at most.
const PAUSE_PER_RECORD: Duration = Duration::from_micros(10);
/// A larger tier is swept on a thread for blocking work.
const MOST_RECORDS_SWEPT_IN_PLACE: usize = 10_000;

impl MonitoredCache for CacheState {
    fn stats(&self) -> CacheStats {
        let (entries, bytes) = self.local.records_and_bytes();
        CacheStats {
            local_entries: entries as u64,
            local_bytes: bytes as u64,
            ..self.counters.stats()
        }
    }

    fn version(&self) -> u32 {
        self.converter.settings.version
    }

    fn counters(&self) -> &Counters {
        &self.counters
    }

    fn is_gate_open(&self) -> bool {
        self.gates.is_open(Moment::now())
    }

    fn reads_from(&self, origin: &str) -> bool {
        self.origins
            .iter()
            .any(|client| client.origin_name() == origin)
    }

    fn maintain(self: Arc<Self>, schedule: &mut SweepSchedule) {
        let (now, flag_changes) = (Moment::now(), self.coherence.tags.flag_changes());
        if now < schedule.not_before {
            return;
        }
        // Other entries expire in Redis by themselves.
        if self.expiry().is_never
            && !self.coherence.is_cut_off()
            && self.has_outdated_entries.swap(false, Relaxed)
        {
            self.spawn(sweep_redis(Arc::clone(&self)));
        }
        if self.local.next_expiry() <= now || schedule.flag_changes != flag_changes {
            let (records, _) = self.local.records_and_bytes();
            (schedule.not_before, schedule.flag_changes) =
                (now + PAUSE_PER_RECORD * records as u32, flag_changes);
            let sweep = move || {
                self.local
                    .sweep(now, |cached| self.expiry().kept_until(cached))
            };
            if records <= MOST_RECORDS_SWEPT_IN_PLACE {
                sweep()
            } else {
                drop(tokio::task::spawn_blocking(sweep))
            }
        }
    }
}

async fn sweep_redis(cache: Arc<CacheState>) {
    match cache.coherence.sweep_store(&cache.name).await {
        Ok(()) => {}
        Err(_) if cache.coherence.is_cut_off() => cache.has_outdated_entries.store(true, Relaxed),
        Err(cause) => {
            tracing::warn!(cache = &*cache.name, %cause, "cannot delete outdated entries from Redis")
        }
    }
}

impl Audited for CacheState {
    fn invalidator(&self) -> &Invalidator {
        &self.invalidator
    }

    fn converter(&self) -> &Converter {
        &self.converter
    }

    fn gates(&self) -> &Gates {
        &self.gates
    }

    fn origin(&self, key: &ErasedKey) -> &Arc<OriginClient> {
        self.origin(key)
    }

    fn held(&self, key: &ErasedKey) -> Option<CachedValue> {
        let (cached, validity) = self.local.get(key)?;
        (validity == Validity::Current).then_some(cached)
    }
}
