//! Once a second: takes in each cache's counts and sampled keys, raises alarms, and reports to
//! Redis and to `metrics`. Reads only count; all else happens here, off their path.

mod alarm;
mod cache_monitor;
mod detector;
#[cfg(feature = "metrics")]
mod export;
mod fleet;
mod followers;
mod hot_keys;
mod snapshot;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use alarm::AlarmLog;
pub use alarm::{Alarm, AlarmKind, Alarms, Attack};
use cache_monitor::CacheMonitor;
pub(crate) use cache_monitor::{MonitoredCache, SweepSchedule};
pub use fleet::Fleet;
pub use followers::FollowerReport;
use followers::Followers;
use parking_lot::Mutex;
pub use snapshot::{CacheSnapshot, HotKey, Snapshot};
use tokio::time::{Instant, sleep};

use crate::clock::Moment;
use crate::coherence::Coherence;
use crate::origin::Origins;
use crate::{Error, Footing, Locks};

const ROUND: Duration = Duration::from_secs(1);
const FLAG_SWEEP_INTERVAL: Duration = Duration::from_secs(30);
/// How many of its most read keys a process reports, shared out among its caches.
const HOT_KEYS: usize = 2000;

pub(crate) struct Monitor {
    namespace: String,
    process: String,
    coherence: Arc<Coherence>,
    origins: Arc<Origins>,
    watches: Mutex<BTreeMap<Arc<str>, Arc<Mutex<CacheMonitor>>>>,
    locks: Mutex<BTreeMap<String, Locks>>,
    followers: Followers,
    alarm_log: AlarmLog,
}

impl Monitor {
    pub(crate) fn new(
        namespace: &str,
        process: String,
        coherence: &Arc<Coherence>,
        origins: &Arc<Origins>,
    ) -> Self {
        Self {
            namespace: namespace.to_owned(),
            process,
            coherence: Arc::clone(coherence),
            origins: Arc::clone(origins),
            watches: Mutex::default(),
            locks: Mutex::default(),
            followers: Followers::new(coherence),
            alarm_log: AlarmLog::new(),
        }
    }

    pub(crate) fn watch(&self, name: &Arc<str>, cache: Weak<dyn MonitoredCache>) {
        let watch = Arc::new(Mutex::new(CacheMonitor::new(name, cache)));
        self.watches.lock().insert(Arc::clone(name), watch);
    }

    pub(crate) fn watch_locks(&self, name: &str, locks: &Locks) {
        self.locks.lock().insert(name.to_owned(), locks.clone());
    }

    pub(crate) fn raise(&self, alarm: Alarm) {
        if self.alarm_log.record(&alarm) {
            #[cfg(feature = "metrics")]
            export::count_alarm(&self.namespace, &alarm);
        }
    }

    pub(crate) fn alarms(&self) -> Alarms {
        let coherence = Arc::clone(&self.coherence);
        self.alarm_log
            .subscribe(async move { coherence.closed().await })
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let watches = self.watches();
        let hot_keys = (HOT_KEYS / watches.len().max(1)).clamp(10, 100);
        let caches = watches.iter().filter_map(|w| w.lock().stats(hot_keys));
        let locks = self.locks.lock().clone().into_iter();
        Snapshot {
            process: self.process.clone(),
            footing: self.coherence.footing(Moment::now()),
            writer: self.coherence.writer_stats(),
            caches: caches.collect(),
            origins: self.origins.stats(),
            locks: locks.map(|(name, locks)| (name, locks.stats())).collect(),
            alarms: self.alarm_log.latest(),
        }
    }

    pub(crate) async fn fleet(&self) -> Result<Fleet, Error> {
        let fleet = match self.coherence.store() {
            Some(store) => Fleet::read(&**store).await.map_err(Error::Redis)?,
            None => Fleet {
                processes: vec![self.snapshot()],
                ..Fleet::default()
            },
        };
        let followers = self.followers.read().await?;
        Ok(Fleet { followers, ..fleet })
    }

    pub(crate) fn process(&self) -> &str {
        &self.process
    }

    pub(crate) fn followers(&self) -> &Followers {
        &self.followers
    }

    /// The monitor's task.
    pub(crate) async fn run(self: Arc<Self>) {
        let mut before = Snapshot::default();
        tokio::select! {
            biased;
            () = self.make_rounds(&mut before) => {}
            () = self.check_followers() => {}
            () = self.coherence.closed() => {}
        }
        self.update_snapshot(&mut before);
    }

    async fn make_rounds(&self, latest: &mut Snapshot) {
        let (mut began, mut next_report) = (Instant::now(), Instant::now());
        let mut flag_sweep = Instant::now();
        loop {
            sleep(ROUND.saturating_sub(began.elapsed()).max(ROUND / 2)).await;
            let seconds = began.elapsed().as_secs_f64();
            began = Instant::now();
            for watch in self.watches() {
                let alarms = watch.lock().make_round(seconds);
                alarms.into_iter().for_each(|alarm| self.raise(alarm));
                tokio::task::yield_now().await;
            }
            self.forget_unused(&mut flag_sweep);
            self.update_snapshot(latest);

            let has_news = !(latest.caches.is_empty() && latest.locks.is_empty());
            if let Some(store) = self.coherence.store()
                && has_news
                && next_report <= began
            {
                next_report = began + fleet::report(&**store, latest).await;
            }
        }
    }

    /// A follower that has died cannot say so, so each process with a cache checks on them all.
    async fn check_followers(&self) {
        loop {
            sleep(followers::CHECK_INTERVAL).await;
            if self.watches().is_empty() {
                continue;
            }
            // If Redis is away, there is another alarm for that.
            let Ok(reports) = self.followers.read().await else {
                continue;
            };
            for alarm in reports.iter().filter_map(FollowerReport::alarm) {
                self.raise(alarm);
            }
            #[cfg(feature = "metrics")]
            export::export_followers(&self.namespace, &reports);
        }
    }

    /// Forgets the caches that have been dropped, and now and then the tags that no value has.
    fn forget_unused(&self, last_flag_sweep: &mut Instant) {
        let mut watches = self.watches.lock();
        let before = watches.len();
        watches.retain(|_, watch| watch.lock().cache.strong_count() > 0);
        if watches.len() < before {
            self.coherence.prune_subscribers();
        }
        drop(watches);
        if last_flag_sweep.elapsed() > FLAG_SWEEP_INTERVAL {
            *last_flag_sweep = Instant::now();
            self.coherence.tags.remove_unused_flags();
        }
    }

    /// Replaces the snapshot, and passes on what has changed since.
    fn update_snapshot(&self, latest: &mut Snapshot) {
        let before = std::mem::replace(latest, self.snapshot());
        self.raise_for_changes(latest, &before);
        latest.alarms = self.alarm_log.latest();
        #[cfg(feature = "metrics")]
        export::export(&self.namespace, latest, &before);
    }

    fn raise_for_changes(&self, now: &Snapshot, before: &Snapshot) {
        let avalanche = Some(Attack::Avalanche);
        if now.footing == Footing::CutOff {
            let message = "Redis is away, and reads go on without it".to_owned();
            let alarm = Alarm::new(AlarmKind::RedisAway, avalanche, &self.namespace, message);
            self.raise(alarm.with_keys(self.missed_keys(|_| true)));
        }
        for origin in &now.origins {
            let earlier = before.origins.iter().find(|o| o.name == origin.name);
            let has_opened = origin.breaker_openings > earlier.map_or(0, |o| o.breaker_openings);
            if has_opened || origin.is_breaker_open {
                let message = "the database keeps failing, and its breaker has opened".to_owned();
                let alarm = Alarm::new(AlarmKind::BreakerOpen, avalanche, &origin.name, message);
                self.raise(alarm.with_keys(self.missed_keys(|c| c.reads_from(&origin.name))));
            }
        }
        for (name, locks) in &now.locks {
            let earlier = before.locks.iter().find(|(earlier, _)| earlier == name);
            let lost = (locks.losses).saturating_sub(earlier.map_or(0, |(_, l)| l.losses));
            if lost > 0 {
                let message = format!("{lost} of its locks were lost while held");
                let alarm = Alarm::new(AlarmKind::LockLost, None, name, message);
                self.raise(alarm.with_keys(locks.last_lost.clone()));
            }
        }
    }

    /// Keys that the caches for which `concerns` holds have missed in this round.
    fn missed_keys(&self, concerns: impl Fn(&dyn MonitoredCache) -> bool) -> Vec<String> {
        let mut keys = Vec::new();
        for watch in self.watches() {
            let watch = watch.lock();
            if watch.round.misses > 0 && watch.cache.upgrade().is_some_and(|c| concerns(&*c)) {
                keys.extend_from_slice(&watch.latest_missed);
            }
        }
        keys
    }

    fn watches(&self) -> Vec<Arc<Mutex<CacheMonitor>>> {
        self.watches.lock().values().cloned().collect()
    }
}
