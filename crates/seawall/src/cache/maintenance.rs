//! Frees entries that nobody can use any more. The monitor calls it once a second, and it does
//! nothing unless something has expired or been invalidated.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::state::CacheState;
use crate::clock::Moment;
use crate::monitor::{MonitoredCache, SweepSchedule};
use crate::stats::Counters;
use crate::store::{Claim, Claimed, Header, NewEntry, Store, StoreResult, identity};
use crate::{CacheStats, name};

/// A sweep of the local tier takes about a hundredth of this for each record, and the next one
/// waits this long for each. So sweeps take about one percent of a core at most.
const PAUSE_PER_RECORD: Duration = Duration::from_micros(10);
/// A larger tier is swept on a thread for blocking work.
const MOST_RECORDS_SWEPT_IN_PLACE: usize = 10_000;
/// How long Redis remembers that it has been swept.
const SWEEP_MARK_KEPT: Duration = Duration::from_secs(30 * 24 * 60 * 60);

impl MonitoredCache for CacheState {
    fn stats(&self) -> CacheStats {
        self.stats()
    }

    fn version(&self) -> u32 {
        self.version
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
        if self.expiry.is_never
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
                    .sweep(now, |cached| self.expiry.kept_until(cached))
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
    if let Some(store) = cache.coherence.store()
        && let Err(cause) = sweep_once_in_the_fleet(&cache, &**store).await
    {
        match cache.coherence.is_cut_off() {
            true => cache.has_outdated_entries.store(true, Relaxed),
            false => {
                tracing::warn!(cache = &*cache.name, %cause, "cannot delete outdated entries from Redis")
            }
        }
    }
}

/// One process sweeps under a lease, and leaves an entry whose stamp shows the others that it has.
async fn sweep_once_in_the_fleet(cache: &CacheState, store: &dyn Store) -> StoreResult<()> {
    let (mark, mut rejected) = (name::sweep_of(&cache.name), Vec::new());
    loop {
        let snapshot = cache
            .coherence
            .log_snapshot(store, store.run().await?, &cache.name)
            .await?;
        let claims = [Claim {
            key: b"",
            rejected: &rejected,
        }];
        match store.claim(snapshot.run, &mark, &claims).await?.pop() {
            Some(Claimed::Lease(lease)) => {
                store
                    .delete_outdated(&cache.name, snapshot.valid_from)
                    .await?;
                let bytes = Header {
                    stamp: snapshot.valid_from,
                    ..Header::default()
                }
                .with_value(&[]);
                return store
                    .fill(
                        lease,
                        Some(NewEntry {
                            bytes,
                            keep: SWEEP_MARK_KEPT,
                            tags: Vec::new(),
                        }),
                    )
                    .await;
            }
            Some(Claimed::Unreachable(cause)) => return Err(cause),
            Some(Claimed::Busy(lease)) => drop(lease.ended().await),
            Some(Claimed::Entry(entry))
                if Header::stamp_of(&entry)
                    .is_none_or(|stamp| stamp.is_before(snapshot.valid_from)) =>
            {
                rejected = identity(&entry).to_vec();
            }
            _ => return Ok(()),
        }
    }
}
