//! The handle of a running follower, and its builder.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use seawall::Seawall;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::coordinator::Coordinator;
use crate::error::{Error, Result};
use crate::feed::Feed;
use crate::progress::Progress;
use crate::rule::Rule;
use crate::sender::Sender;
use crate::source::{self, Mapping, Source, in_time};

const MOST_RULES: usize = 1000;

/// Invalidates caches as their tables change, for as long as it lives. Any number may run.
///
/// Dropping it stops it as a crash would. [`shutdown`](Self::shutdown) hands over first.
#[must_use = "the follower stops when this is dropped"]
pub struct Follower {
    progress: Progress,
    stop: CancellationToken,
    task: AbortOnDropHandle<Result<()>>,
}

impl Follower {
    /// `database_url` begins with `postgres://`, `mysql://` or `sqlite:`, and names the primary.
    pub fn builder(wall: &Seawall, database_url: &str) -> FollowerBuilder {
        FollowerBuilder {
            wall: wall.clone(),
            url: database_url.to_owned(),
            rules: Vec::new(),
            uses_triggers: false,
            replica_lag: Duration::ZERO,
        }
    }

    /// As [`Progress::caught_up`], for this follower's rules. Cancel safe.
    ///
    /// # Errors
    ///
    /// [`Error::NotCaughtUp`] after 30 seconds, or [`Error::Database`].
    pub async fn caught_up(&self) -> Result<()> {
        self.progress.caught_up().await
    }

    /// A handle that waits for this follower's rules, and that can be cloned.
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// Stops once another follower is ready to take over, if there is one, and after ten seconds at
    /// the latest. Call it before [`Seawall::shutdown`]. If cancelled, it stops at once.
    ///
    /// # Errors
    ///
    /// [`Error::Seawall`] if the last checkpoint could not be stored. No change is lost by that.
    pub async fn shutdown(self) -> Result<()> {
        self.stop.cancel();
        (self.task.await).unwrap_or(Err(seawall::Error::Closed.into()))
    }
}

/// A follower's settings. Made by [`Follower::builder`].
#[derive(Clone)]
#[must_use]
pub struct FollowerBuilder {
    wall: Seawall,
    url: String,
    rules: Vec<Rule>,
    uses_triggers: bool,
    replica_lag: Duration,
}

impl FollowerBuilder {
    /// Adds a rule. A follower has from 1 to 1,000.
    pub fn rule(self, rule: Rule) -> Self {
        self.rules([rule])
    }

    /// Adds several rules.
    pub fn rules(mut self, rules: impl IntoIterator<Item = Rule>) -> Self {
        self.rules.extend(rules);
        self
    }

    /// Reads what the triggers of [`trigger_sql`](Self::trigger_sql) write, for a user who may not
    /// read the log. SQLite is always followed in this way.
    pub fn triggers(mut self) -> Self {
        self.uses_triggers = true;
        self
    }

    /// For loaders that read a replica: repeats each invalidation after `lag`, as
    /// [`CacheBuilder::replica_lag`](seawall::CacheBuilder::replica_lag) does.
    pub fn replica_lag(mut self, lag: Duration) -> Self {
        self.replica_lag = lag;
        self
    }

    /// The statements that install the triggers for these rules. They may be run again. This reads
    /// the database's catalogue, and changes nothing. Cancel safe.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for an unknown table or column, or [`Error::Database`].
    pub async fn trigger_sql(&self) -> Result<String> {
        let (source, mapping) = self.open()?;
        in_time(source.trigger_sql(&mapping)).await
    }

    /// A handle that waits for these rules, for a process that doesn't follow them itself.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if a rule or the URL is not understood.
    pub fn progress(&self) -> Result<Progress> {
        let (source, mapping) = self.open()?;
        Ok(Progress::of_rules(&self.wall, &source, &mapping.ids))
    }

    /// Checks the database and the rules, and starts the follower. It doesn't wait for the follower
    /// to catch up. From here on the follower mends what it can, and reports what it cannot.
    /// Cancel safe.
    ///
    /// # Errors
    ///
    /// [`Error::Setup`] for a wrong setting or a missing right, [`Error::Invalid`] for a rule that
    /// fits no table or not its cache's key, or [`Error::Database`].
    pub async fn start(self) -> Result<Follower> {
        let (source, mapping) = self.open()?;
        let column_types = in_time(source.prepare(&mapping)).await?;
        let sender = Sender::new(&self.wall, self.replica_lag, &mapping, &column_types).await?;

        let progress = Progress::of_rules(&self.wall, &source, &mapping.ids);
        let feed = Feed::new(mapping.ids.clone(), column_types);
        let coordinator = Coordinator::new(self.wall, source, mapping, feed);
        let stop = CancellationToken::new();
        let task = tokio::spawn(coordinator.run(sender, stop.clone()));
        Ok(Follower {
            progress,
            stop,
            task: AbortOnDropHandle::new(task),
        })
    }

    fn open(&self) -> Result<(Arc<dyn Source>, Mapping)> {
        // In one order, so that followers with the same rules recognize each other.
        let mut rules = self.rules.clone();
        rules.sort();
        rules.dedup();
        if !(1..=MOST_RULES).contains(&rules.len()) {
            let reason = format!("a follower needs from 1 to {MOST_RULES} rules");
            return Err(Error::Invalid(reason));
        }
        rules.iter().try_for_each(|rule| rule.check(&self.wall))?;
        let namespace = self.wall.namespace();
        let mapping = Mapping {
            ids: rules.iter().map(|rule| rule.id(namespace)).collect(),
            rules,
            uses_triggers: self.uses_triggers,
        };
        Ok((source::open(&self.url)?, mapping))
    }
}

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Follower").field(&self.progress).finish()
    }
}

/// Leaves the URL out, which may hold a password.
impl fmt::Debug for FollowerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FollowerBuilder")
            .field("rules", &self.rules)
            .finish_non_exhaustive()
    }
}
