//! The fleet as Redis knows it: each process's latest report, and the members of the log.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{CacheSnapshot, FollowerReport, HotKey, Snapshot};
use crate::store::{Member, Store, StoreResult};

const FORMAT: u32 = 1;
/// A process with a large report sends it less often.
const BYTES_A_SECOND: usize = 50_000;
/// How late a report may be before its process counts as gone.
const GRACE: Duration = Duration::from_secs(3);
/// So that the hot keys outlast a restart of the whole fleet.
const KEEP: Duration = Duration::from_secs(300);
const MOST_HOT_KEYS: usize = 1000;

#[derive(Serialize, Deserialize)]
struct Report<S> {
    format: u32,
    snapshot: S,
}

/// Sends a process's report, and gives the time until its next.
pub(super) async fn report(store: &dyn Store, snapshot: &Snapshot) -> Duration {
    let report = Report {
        format: FORMAT,
        snapshot,
    };
    let report = serde_json::to_vec(&report).unwrap_or_default();
    if let Err(cause) = store.write_report(&report, KEEP).await {
        tracing::debug!(%cause, "cannot report this process's statistics");
    }
    pause_after(&report)
}

fn pause_after(report: &[u8]) -> Duration {
    Duration::from_secs((report.len() / BYTES_A_SECOND) as u64)
}

/// All the processes of a namespace. Made by [`Seawall::fleet`](crate::Seawall::fleet).
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Fleet {
    /// The latest report of each process that has a cache or watched locks, by name. A report is
    /// about a second old, and outlives its process by four.
    pub processes: Vec<Snapshot>,
    /// The processes that writers wait for.
    pub members: Vec<Member>,
    /// The followers of databases.
    pub followers: Vec<FollowerReport>,
    /// The last reports of the processes that have ended in the last five minutes.
    #[serde(skip)]
    pub departed: Vec<Snapshot>,
}

impl Fleet {
    pub(super) async fn read(store: &dyn Store) -> StoreResult<Self> {
        let (reports, members) = tokio::try_join!(store.reports(), store.members())?;
        let mut fleet = Self {
            members,
            ..Self::default()
        };
        for (age, bytes) in reports {
            let Ok(Report::<Snapshot> {
                format: FORMAT,
                snapshot,
            }) = serde_json::from_slice(&bytes)
            else {
                continue;
            };
            match age < Duration::from_secs(1) + pause_after(&bytes) + GRACE {
                true => fleet.processes.push(snapshot),
                false => fleet.departed.push(snapshot),
            }
        }
        fleet.processes.sort_by(|a, b| a.process.cmp(&b.process));
        fleet.members.sort_by(|a, b| a.process.cmp(&b.process));
        Ok(fleet)
    }

    /// Each cache's figures and hot keys, summed over the processes, by name.
    pub fn caches(&self) -> Vec<CacheSnapshot> {
        merge(&self.processes)
    }

    /// A cache's most read keys; those of departed processes count too.
    pub(crate) fn most_read(self, cache: &str) -> Vec<HotKey> {
        let mut all = [self.processes, self.departed].concat();
        for snapshot in &mut all {
            snapshot.caches.retain(|stats| stats.name == cache);
        }
        merge(&all).pop().unwrap_or_default().most_read
    }
}

fn merge(processes: &[Snapshot]) -> Vec<CacheSnapshot> {
    let mut by_name: BTreeMap<&str, Vec<(&str, &CacheSnapshot)>> = BTreeMap::new();
    for snapshot in processes {
        for cache in &snapshot.caches {
            let parts = by_name.entry(&cache.name).or_default();
            parts.push((&snapshot.process, cache));
        }
    }
    let sum = |(name, parts): (&str, Vec<(&str, &CacheSnapshot)>)| {
        let mut sum = CacheSnapshot {
            name: name.to_owned(),
            most_read: merge_keys(&parts, |part| &part.most_read),
            most_missed: merge_keys(&parts, |part| &part.most_missed),
            ..CacheSnapshot::default()
        };
        for (_, part) in parts {
            sum.total = sum.total.plus(&part.total);
            sum.per_second = sum.per_second.plus(&part.per_second);
            sum.is_gate_open |= part.is_gate_open;
            sum.versions.extend(&part.versions);
        }
        sum.versions.sort_unstable();
        sum.versions.dedup();
        sum
    };
    by_name.into_iter().map(sum).collect()
}

fn merge_keys(
    parts: &[(&str, &CacheSnapshot)],
    keys: fn(&CacheSnapshot) -> &[HotKey],
) -> Vec<HotKey> {
    // For each key: the sum, the largest part, and its process.
    let mut sums: HashMap<&str, (f64, f64, &str)> = HashMap::new();
    for &(process, part) in parts {
        for hot in keys(part) {
            let (sum, largest, through) = sums.entry(&hot.key).or_insert((0.0, 0.0, process));
            *sum += hot.per_second;
            if hot.per_second > *largest {
                (*largest, *through) = (hot.per_second, process);
            }
        }
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by(|a, b| b.1.0.total_cmp(&a.1.0).then(a.0.cmp(b.0)));
    let hot = |(key, (per_second, _, through)): (&str, (f64, f64, &str))| HotKey {
        key: key.to_owned(),
        per_second,
        mostly_through: Some(through.to_owned()),
    };
    sums.into_iter().take(MOST_HOT_KEYS).map(hot).collect()
}
