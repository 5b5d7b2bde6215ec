//! Alarms, and their way to the log and to subscribers.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::time::Instant;

/// How long the same alarm about the same thing is not repeated.
const QUIET: Duration = Duration::from_secs(60);
const REMEMBERED: usize = 20;
const MOST_UNREAD: usize = 256;

/// Something that an operator should know now.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Alarm {
    /// What has happened.
    pub kind: AlarmKind,
    /// Which attack that looks like. A lost lock is none of them.
    pub looks_like: Option<Attack>,
    /// The name of the cache, the origin, the lock client or the namespace.
    pub subject: String,
    /// The same in a sentence, with figures.
    pub message: String,
    /// Some of the keys behind it, unless they are [private](crate::CacheBuilder::private_keys).
    pub sample_keys: Vec<String>,
    /// When, by this process's clock.
    pub unix_millis: u64,
}

/// What an [`Alarm`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AlarmKind {
    /// The hit rate is 30 points below the usual.
    HitRateFall,
    /// The share of reads that find nothing is 30 points above the usual.
    UnknownKeyFlood,
    /// Entries expire four times as often as usual, and on a tenth of the reads or more.
    MassExpiry,
    /// An origin's breaker has opened.
    BreakerOpen,
    /// A gate denied a key that exists: some writer inserts without invalidating.
    GateBypassed,
    /// An [audit](crate::CacheBuilder::audit) found a cached value that differs from the database:
    /// some writer changes rows without invalidating.
    MissedInvalidation,
    /// Reads go on without Redis.
    RedisAway,
    /// A lock was lost while its guard lived.
    LockLost,
    /// A follower of a database is ten seconds behind it, or has been silent for that long.
    FollowerSilent,
}

/// The three ways in which load gets past a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attack {
    /// A flood of keys that don't exist.
    Penetration,
    /// Many callers want one key that is missing.
    Breakdown,
    /// Many keys are missing at once, or a server is down.
    Avalanche,
}

impl Alarm {
    pub(crate) fn new(
        kind: AlarmKind,
        looks_like: Option<Attack>,
        subject: &str,
        message: String,
    ) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            kind,
            looks_like,
            subject: subject.to_owned(),
            message,
            sample_keys: Vec::new(),
            unix_millis: now.as_millis() as u64,
        }
    }

    pub(crate) fn with_keys(mut self, keys: impl IntoIterator<Item = String>) -> Self {
        self.sample_keys = keys.into_iter().take(5).collect();
        self
    }
}

impl fmt::Display for Alarm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.subject, self.message)?;
        if let Some(attack) = self.looks_like {
            write!(f, "; looks like {attack}")?;
        }
        if !self.sample_keys.is_empty() {
            // Quoted and escaped, since callers choose keys.
            write!(f, "; for example {:?}", self.sample_keys)?;
        }
        Ok(())
    }
}

impl fmt::Display for AlarmKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Attack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The alarms of one process, from [`Seawall::alarms`](crate::Seawall::alarms) until it shuts down.
/// A reader that falls 256 behind loses the oldest.
pub struct Alarms(BoxStream<'static, Alarm>);

impl Alarms {
    /// The next alarm, or `None` after a shutdown. Cancel safe.
    pub async fn recv(&mut self) -> Option<Alarm> {
        self.0.next().await
    }
}

impl Stream for Alarms {
    type Item = Alarm;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Alarm>> {
        self.0.poll_next_unpin(context)
    }
}

impl fmt::Debug for Alarms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Alarms").finish_non_exhaustive()
    }
}

pub(super) struct AlarmLog {
    sender: broadcast::Sender<Alarm>,
    last_raised: Mutex<HashMap<(AlarmKind, String), Instant>>,
    latest: Mutex<VecDeque<Alarm>>,
}

impl AlarmLog {
    pub fn new() -> Self {
        Self {
            sender: broadcast::Sender::new(MOST_UNREAD),
            last_raised: Mutex::default(),
            latest: Mutex::default(),
        }
    }

    /// Gives `false` if the same alarm has last_raised within the last minute, and does not now.
    pub fn record(&self, alarm: &Alarm) -> bool {
        let mut last_raised = self.last_raised.lock();
        let topic = (alarm.kind, alarm.subject.clone());
        if last_raised
            .get(&topic)
            .is_some_and(|at| at.elapsed() < QUIET)
        {
            return false;
        }
        last_raised.insert(topic, Instant::now());
        drop(last_raised);

        tracing::warn!(target: "seawall::alarm", kind = %alarm.kind, "{alarm}");
        let mut latest = self.latest.lock();
        if latest.len() == REMEMBERED {
            latest.pop_front();
        }
        latest.push_back(alarm.clone());
        let _ = self.sender.send(alarm.clone());
        true
    }

    pub fn latest(&self) -> Vec<Alarm> {
        self.latest.lock().iter().cloned().collect()
    }

    pub fn subscribe(&self, end: impl Future<Output = ()> + Send + 'static) -> Alarms {
        let alarms = stream::unfold(self.sender.subscribe(), async |mut receiver| {
            loop {
                match receiver.recv().await {
                    Ok(alarm) => return Some((alarm, receiver)),
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return None,
                }
            }
        });
        Alarms(alarms.take_until(end).fuse().boxed())
    }
}
