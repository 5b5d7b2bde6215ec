//! Turns the backlog's changes into invalidations.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use seawall::{Invalidator, KeyShape, KnownCache, Seawall};
use tokio::time::{Instant, timeout};

use crate::changes::{Change, Changes, Values};
use crate::column::{ColumnType, ColumnTypes};
use crate::error::{Error, Result};
use crate::feed::Feed;
use crate::key_shape::{self, can_grow};
use crate::rule::{Action, EVERY_CACHE, Rule, fill};
use crate::source::Mapping;

/// How often the shapes of the caches' keys are read again. A cache shows its shape only once it is
/// used, and a deploy may change it.
const SHAPE_INTERVAL: Duration = Duration::from_secs(1);
/// A row has more tags than this only if many of its columns have several spellings.
const MOST_SPELLINGS: usize = 256;

pub(crate) struct Sender {
    wall: Seawall,
    replica_lag: Duration,
    caches: Vec<KnownCache>,
    column_types: Arc<ColumnTypes>,
    /// How keys are written, for each rule that fits its cache. One that doesn't clears the cache.
    formats: Vec<Option<KeyShape>>,
    /// The rules for which this follower has sent keys or tags.
    sent_rules: BTreeSet<usize>,
}

impl Sender {
    pub async fn new(
        wall: &Seawall,
        replica_lag: Duration,
        mapping: &Mapping,
        column_types: &ColumnTypes,
    ) -> Result<Self> {
        let mut sender = Self {
            wall: wall.clone(),
            replica_lag,
            // A process may start while Redis is away.
            caches: wall.known_caches().await.unwrap_or_default(),
            column_types: Arc::new(column_types.clone()),
            formats: Vec::new(),
            sent_rules: BTreeSet::new(),
        };
        let accept = |(fit, rule): (Result<_>, &Rule)| match sender.shape(rule) {
            // The variant that the rule is meant for may not have been used yet.
            Some(KeyShape::Untagged(_)) => Ok(fit.unwrap_or(None)),
            _ => fit,
        };
        let fits = sender.fit_formats(mapping).zip(&mapping.rules);
        sender.formats = fits.map(accept).collect::<Result<_>>()?;
        for rule in &mapping.rules {
            if rule.cache != EVERY_CACHE && sender.shape(rule).is_none() {
                tracing::warn!(%rule, "no process has built the cache of this rule yet");
            }
        }
        Ok(sender)
    }

    /// Ends only when Seawall is shut down.
    pub async fn run(mut self, mapping: &Mapping, feed: &Feed) -> Result<Infallible> {
        let mut shapes_read = Instant::now();
        loop {
            if shapes_read.elapsed() >= SHAPE_INTERVAL {
                let caches = self.wall.known_caches().await.unwrap_or_default();
                self.refresh_formats(caches, mapping, feed);
                shapes_read = Instant::now();
            }

            let due = {
                let shared = &mut *feed.lock();
                let is_read_by_another =
                    |rule| (shared.peers).is_read_by_another(&mapping.ids[rule], &shared.history);
                shared
                    .backlog
                    .take_due(shared.is_leader, is_read_by_another)
            };
            let Some(changes) = due else {
                _ = timeout(SHAPE_INTERVAL / 4, feed.has_changes.notified()).await;
                continue;
            };

            // A reader registers its key's shape before it loads. So the shapes that are read now,
            // after the commits, include that of every key which may have an old value.
            let may_be_outdated = |(index, _): (usize, _)| {
                let rule = &mapping.rules[index];
                rule.action == Action::Key && self.shape(rule).is_none_or(can_grow)
            };
            if changes.iter().any(may_be_outdated) {
                let caches = self.wait_for_caches().await?;
                self.refresh_formats(caches, mapping, feed);
                shapes_read = Instant::now();
            }
            self.send(changes, mapping, feed).await?;
        }
    }

    /// Reads the fleet's caches, however long Redis is away.
    async fn wait_for_caches(&self) -> Result<Vec<KnownCache>> {
        loop {
            match self.wall.known_caches().await {
                Err(seawall::Error::Redis(_)) => tokio::time::sleep(SHAPE_INTERVAL / 4).await,
                outcome => return Ok(outcome?),
            }
        }
    }

    fn shape(&self, rule: &Rule) -> Option<&KeyShape> {
        let cache = self.caches.iter().find(|cache| cache.name == rule.cache);
        cache.map(|cache| &cache.key)
    }

    fn fit_formats(&self, mapping: &Mapping) -> impl Iterator<Item = Result<Option<KeyShape>>> {
        let rules = mapping.rules.iter().zip(&*self.column_types);
        rules.map(|(rule, types)| {
            let shape = self.shape(rule).unwrap_or(&KeyShape::Unknown);
            let fit = || key_shape::for_rule(rule, shape, types);
            (rule.action == Action::Key).then(fit).transpose()
        })
    }

    /// If a format changes, the keys that were written in the old one may have missed their
    /// entries, so the cache is cleared.
    fn refresh_formats(&mut self, caches: Vec<KnownCache>, mapping: &Mapping, feed: &Feed) {
        // Redis may have lost the list, which the caches then write again.
        let is_missing = |old: &KnownCache| caches.iter().all(|new| new.name != old.name);
        self.caches.retain(is_missing);
        self.caches.extend(caches);
        self.column_types = Arc::clone(&feed.lock().column_types);

        let mut problem = None;
        let note = |fit: Result<_>| fit.map_err(|e| problem = Some(e.to_string())).ok()?;
        let formats: Vec<_> = self.fit_formats(mapping).map(note).collect();
        let mut missed = Changes::altered(&self.formats, &formats);
        missed.retain(|rule| self.sent_rules.contains(&rule));
        feed.push(missed, u64::MAX);
        self.formats = formats;

        let before = std::mem::replace(&mut feed.lock().key_problem, problem.clone());
        if let Some(problem) = problem.filter(|problem| before.as_ref() != Some(problem)) {
            tracing::warn!(?problem, "each change will clear the cache");
        }
    }

    /// Returns once every process has applied the invalidations, however long Redis is away.
    async fn send(&mut self, changes: Changes, mapping: &Mapping, feed: &Feed) -> Result<()> {
        let mut invalidation = self.wall.invalidation();
        let (mut cleared, mut count) = (BTreeSet::new(), 0);
        for (index, change) in changes.iter() {
            let rule = &mapping.rules[index];
            let Some(texts) = self.texts(index, rule, change) else {
                cleared.insert(rule.cache.clone());
                continue;
            };
            self.sent_rules.insert(index);
            count += texts.len() as u64;
            if rule.cache == EVERY_CACHE && self.replica_lag.is_zero() {
                invalidation = texts
                    .iter()
                    .fold(invalidation, |all, tag| all.tag_everywhere(tag));
                continue;
            }
            for cache in self.invalidators([&rule.cache]).await? {
                invalidation = match rule.action {
                    Action::Key => invalidation.keys(&cache, &texts),
                    _ => texts
                        .iter()
                        .fold(invalidation, |all, tag| all.tag(&cache, tag)),
                };
            }
        }
        drop(changes);
        let cleared = self.invalidators(&cleared).await?;
        for cache in &cleared {
            tracing::debug!(?cache, "clearing");
            invalidation = invalidation.clear(cache);
        }

        match invalidation.send().await {
            // What is deferred would be lost with this process, so it doesn't count as sent.
            Err(seawall::Error::Deferred { .. }) => self.wall.flush().await?,
            outcome => outcome?,
        }
        let mut shared = feed.lock();
        shared.backlog.sent();
        shared.last_send = Some(Instant::now());
        shared.invalidations += count;
        shared.clears += cleared.len() as u64;
        feed.has_advanced.notify_one();
        Ok(())
    }

    /// The keys or tags of a rule's change, or `None` if its cache must be cleared.
    fn texts(&self, index: usize, rule: &Rule, change: &Change) -> Option<Vec<String>> {
        let Change::Rows { rows, .. } = change else {
            return None;
        };
        let (types, mut texts) = (&self.column_types[index], Vec::with_capacity(rows.len()));
        for values in rows {
            texts.extend(match &rule.action {
                Action::Key => keys(self.formats[index].as_ref()?, values, types)?,
                Action::Tag(template) => tags(template, values, types)?,
                Action::Clear => return None,
            });
        }
        Some(texts)
    }

    /// One for each of these caches. `*` stands for all that the fleet has.
    async fn invalidators(
        &self,
        caches: impl IntoIterator<Item = &String>,
    ) -> Result<Vec<Invalidator>> {
        let mut names: BTreeSet<String> = caches.into_iter().cloned().collect();
        if names.remove(EVERY_CACHE) {
            let known = self.wait_for_caches().await?;
            names.extend(known.iter().chain(&self.caches).map(|c| c.name.to_string()));
        }
        let invalidator = |name| match self.wall.invalidator(name) {
            Ok(invalidator) => Ok(invalidator.replica_lag(self.replica_lag)),
            Err(cause) => Err(Error::Invalid(cause.to_string())),
        };
        names.into_iter().map(invalidator).collect()
    }
}

/// Every key by which a reader may ask for the row. `None` if there are too many.
fn keys(shape: &KeyShape, values: &Values, types: &[ColumnType]) -> Option<Vec<String>> {
    let columns = values.iter().zip(types).map(|(value, column)| match value {
        Some(value) => column.spellings(value).into_iter().map(Some).collect(),
        None => vec![None],
    });
    shape.parse_stored_columns(&Vec::from_iter(columns))
}

/// A row with a NULL among its values has no tag. `None` if it has too many.
fn tags(template: &[String], values: &Values, types: &[ColumnType]) -> Option<Vec<String>> {
    let spellings = |(value, column): (&Option<Box<str>>, &ColumnType)| match (value, column) {
        (None, _) => Vec::new(),
        (Some(value), ColumnType::Bool) => vec![(&**value == "t").to_string()],
        (Some(value), _) => column
            .spellings(value)
            .into_iter()
            .map(Into::into)
            .collect(),
    };
    let picks = combinations(values.iter().zip(types).map(spellings).collect())?;
    Some(picks.iter().map(|values| fill(template, values)).collect())
}

/// Each way to pick one text for each part, or `None` if there are too many.
fn combinations(parts: Vec<Vec<String>>) -> Option<Vec<Vec<String>>> {
    let mut picks = vec![Vec::new()];
    for texts in parts {
        if picks.len() * texts.len() > MOST_SPELLINGS {
            return None;
        }
        let extended = |pick: &Vec<String>| {
            let with = |text: &String| [pick, std::slice::from_ref(text)].concat();
            texts.iter().map(with).collect::<Vec<_>>()
        };
        picks = picks.iter().flat_map(extended).collect();
    }
    Some(picks)
}
