//! The reports of the followers of databases. `seawall-follow` writes them and coordinates through
//! them; the library only keeps them, and watches that they stay fresh.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Alarm, AlarmKind};
use crate::Error;
use crate::coherence::Coherence;

pub(super) const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const FORMAT: u32 = 1;
/// How long the report of a follower that has died stays, and so rings the alarm.
const KEEP: Duration = Duration::from_secs(3600);
const ALARMING_LAG: Duration = Duration::from_secs(10);

/// What a follower of a database says of itself. Its JSON form is stored: see `docs/formats.md`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct FollowerReport {
    /// Sets it apart from every other follower.
    pub id: String,
    /// The process that it runs in. Seawall fills this in.
    pub process: String,
    /// The database's host, port and name, or its file.
    pub database: String,
    /// Whether it sends the invalidations. Otherwise it stands by.
    pub is_leader: bool,
    /// How far it was behind the database when it reported.
    pub lag_millis: u64,
    /// How long ago it reported, by Redis's clock. Seawall fills this in.
    pub age_millis: u64,
    /// How many keys and tags it has invalidated.
    pub invalidations: u64,
    /// How many times it has cleared a cache.
    pub clears: u64,
    /// What keeps it from following, if anything does.
    pub problem: Option<String>,
    /// What it tells the other followers.
    pub state: serde_json::Value,
}

impl FollowerReport {
    /// How far it may be behind the database now. A running follower reports every half second,
    /// so only a silence of over a second counts.
    pub fn lag(&self) -> Duration {
        let silence = self.age_millis.saturating_sub(1000);
        Duration::from_millis(self.lag_millis.saturating_add(silence))
    }

    /// Whether its lag rings the alarm [`FollowerSilent`](AlarmKind::FollowerSilent).
    pub fn is_alarming(&self) -> bool {
        self.lag() >= ALARMING_LAG
    }

    pub(super) fn alarm(&self) -> Option<Alarm> {
        let (process, seconds) = (&self.process, self.lag().as_secs());
        self.is_alarming().then(|| {
            let cause = self.problem.as_ref().map(|cause| format!(": {cause:?}"));
            let message = format!(
                "its follower in {process} has confirmed no change for {seconds} s{}",
                cause.unwrap_or_default()
            );
            Alarm::new(AlarmKind::FollowerSilent, None, &self.database, message)
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned {
    format: u32,
    follower: FollowerReport,
}

pub(crate) struct Followers {
    coherence: Arc<Coherence>,
    /// Where there is no store: each report by its id, with the time that it was written.
    in_memory: Mutex<HashMap<String, (Instant, Vec<u8>)>>,
}

impl Followers {
    pub(super) fn new(coherence: &Arc<Coherence>) -> Self {
        Self {
            coherence: Arc::clone(coherence),
            in_memory: Mutex::default(),
        }
    }

    pub(crate) async fn write(&self, report: FollowerReport, process: &str) -> Result<(), Error> {
        let (id, process) = (report.id.clone(), process.to_owned());
        let versioned = Versioned {
            format: FORMAT,
            follower: FollowerReport { process, ..report },
        };
        let bytes = serde_json::to_vec(&versioned).unwrap_or_default();
        let Some(store) = self.coherence.store() else {
            let mut reports = self.in_memory.lock();
            reports.retain(|_, (written, _)| written.elapsed() < KEEP);
            reports.insert(id, (Instant::now(), bytes));
            return Ok(());
        };
        let written = store.write_follower(&id, &bytes, KEEP).await;
        written.map_err(Error::Redis)
    }

    pub(crate) async fn remove(&self, id: &str) -> Result<(), Error> {
        let Some(store) = self.coherence.store() else {
            self.in_memory.lock().remove(id);
            return Ok(());
        };
        store.remove_follower(id).await.map_err(Error::Redis)
    }

    pub(crate) async fn read(&self) -> Result<Vec<FollowerReport>, Error> {
        let stored = match self.coherence.store() {
            Some(store) => store.followers().await.map_err(Error::Redis)?,
            None => (self.in_memory.lock().values())
                .map(|(written, bytes)| (written.elapsed(), bytes.clone()))
                .collect(),
        };
        let decode = |(age, bytes): (Duration, Vec<u8>)| {
            let Versioned { format, follower } = serde_json::from_slice(&bytes).ok()?;
            (format == FORMAT).then_some(FollowerReport {
                age_millis: age.as_millis() as u64,
                ..follower
            })
        };
        let mut reports: Vec<_> = stored.into_iter().filter_map(decode).collect();
        reports.sort_by(|a, b| (&a.database, &a.id).cmp(&(&b.database, &b.id)));
        Ok(reports)
    }
}
