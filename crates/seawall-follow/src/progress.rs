//! Waiting until the followers have invalidated what was committed.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use seawall::Seawall;
use tokio::time::{Instant, sleep, timeout};

use crate::error::{Error, Result};
use crate::peers::{Peer, Peers};
use crate::source::{self, Head, Source};

const DEFAULT_LIMIT: Duration = Duration::from_secs(30);
/// How often a long wait checks that the database is still the same one.
const HISTORY_CHECK: Duration = Duration::from_secs(1);

/// Lets a writer wait for the followers, wherever they run. Clone it freely.
#[derive(Clone)]
pub struct Progress {
    wall: Seawall,
    source: Arc<dyn Source>,
    /// The rules to wait for, if they are known.
    rule_ids: Option<Arc<[String]>>,
}

impl Progress {
    /// For a process that runs no follower. It waits for the rules of all the followers of this
    /// database that have a report, those that have died without a successor included.
    ///
    /// It connects at the first wait. On PostgreSQL it needs no right, and on MySQL
    /// `REPLICATION CLIENT`.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the URL is not understood.
    pub fn new(wall: &Seawall, database_url: &str) -> Result<Self> {
        Ok(Self {
            wall: wall.clone(),
            source: source::open(database_url)?,
            rule_ids: None,
        })
    }

    pub(crate) fn of_rules(wall: &Seawall, source: &Arc<dyn Source>, ids: &[String]) -> Self {
        Self {
            wall: wall.clone(),
            source: Arc::clone(source),
            rule_ids: Some(ids.into()),
        }
    }

    /// Returns once every commit that ended before this call has been invalidated in every
    /// process, so that no later read gives a value from before it. Cancel safe.
    ///
    /// # Errors
    ///
    /// [`Error::NotCaughtUp`] after 30 seconds, or [`Error::Database`].
    pub async fn caught_up(&self) -> Result<()> {
        self.caught_up_within(DEFAULT_LIMIT).await
    }

    /// As [`caught_up`](Self::caught_up), with another limit. Cancel safe.
    ///
    /// # Errors
    ///
    /// [`Error::NotCaughtUp`] after `limit`, or [`Error::Database`].
    pub async fn caught_up_within(&self, limit: Duration) -> Result<()> {
        let mut reason = "the database has not answered".to_owned();
        let outcome = timeout(limit, self.wait(&mut reason)).await;
        outcome.unwrap_or(Err(Error::NotCaughtUp {
            waited: limit,
            reason,
        }))
    }

    async fn wait(&self, reason: &mut String) -> Result<()> {
        let mut head = self.source.head().await?;
        let (began, mut checked) = (Instant::now(), Instant::now());
        loop {
            let obstacle = match self.wall.followers().await {
                Ok(reports) => self.obstacle(&Peers::new(reports), &head),
                Err(cause) => Some(cause.to_string()),
            };
            match obstacle {
                Some(obstacle) => *reason = obstacle,
                None => return Ok(()),
            }
            sleep((began.elapsed() / 4).min(Duration::from_millis(100))).await;

            if checked.elapsed() > HISTORY_CHECK {
                checked = Instant::now();
                if let Ok(later) = self.source.head().await
                    && later.history != head.history
                {
                    head = later;
                }
            }
        }
    }

    /// Why the commits up to `head` are not yet known to be invalidated, if they are not.
    fn obstacle(&self, peers: &Peers, head: &Head) -> Option<String> {
        let name = self.source.name();
        let is_ours = |p: &&Peer| p.state.history == head.history || p.report.database == name;
        let ours: Vec<&Peer> = peers.iter().filter(is_ours).collect();
        let staying = ours.iter().filter(|peer| !peer.state.is_leaving);
        let rules: Vec<&String> = match &self.rule_ids {
            Some(ids) => ids.iter().collect(),
            None => staying.flat_map(|peer| &peer.state.rules).collect(),
        };
        let is_covered = |rule: &&String| peers.covered(rule, &head.history) >= Some(head.position);
        if !rules.is_empty() && rules.iter().all(is_covered) {
            return None;
        }
        let problem = ours.iter().find_map(|peer| peer.report.problem.clone());
        Some(match problem {
            _ if !ours.iter().any(|peer| peer.is_running()) => format!("none runs for {name}"),
            Some(problem) => problem,
            None => "one is behind, or has died, or waits for a transaction to end".into(),
        })
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Progress")
            .field("database", &self.source.name())
            .finish_non_exhaustive()
    }
}
