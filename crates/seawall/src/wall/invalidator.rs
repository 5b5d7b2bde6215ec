use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::Seawall;
use crate::coherence::InvalidateOptions;
use crate::store::{Change, Subject, Tag};
use crate::{BuildError, Error, key};

/// Invalidates one cache, for a process that writes to the database but has no loader.
///
/// Its methods promise what [`Cache`](crate::Cache)'s do, and are as cancel safe. It takes a key of
/// any type: what counts is the key's text form, so `42_u8`, `42_i64` and `"42"` name the same entry.
#[derive(Clone)]
pub struct Invalidator {
    pub(crate) wall: Seawall,
    pub(crate) cache: Arc<str>,
    pub(crate) options: InvalidateOptions,
}

impl Invalidator {
    pub(super) fn new(wall: &Seawall, cache: &str) -> Result<Self, BuildError> {
        BuildError::require(crate::name::is_valid(cache), "name", crate::name::RULE)?;
        Ok(Self {
            wall: wall.clone(),
            cache: cache.into(),
            options: InvalidateOptions::default(),
        })
    }

    /// As [`CacheBuilder::eventual`](crate::CacheBuilder::eventual).
    #[must_use]
    pub fn eventual(mut self) -> Self {
        self.options.eventual = true;
        self
    }

    /// As [`CacheBuilder::replica_lag`](crate::CacheBuilder::replica_lag). The writer makes the
    /// repeat, so every writer needs the setting.
    #[must_use]
    pub fn replica_lag(mut self, lag: Duration) -> Self {
        self.options.repeat_after = lag;
        self
    }

    /// As [`Cache::invalidate`](crate::Cache::invalidate).
    ///
    /// # Errors
    ///
    /// [`Error::Deferred`], [`Error::BadKey`] or [`Error::Closed`].
    pub async fn invalidate(&self, key: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        self.send(Subject::Keys(vec![key::text(key)?])).await
    }

    /// As [`Cache::invalidate_many`](crate::Cache::invalidate_many).
    ///
    /// # Errors
    ///
    /// [`Error::Deferred`], [`Error::BadKey`] or [`Error::Closed`].
    pub fn invalidate_many<'a, Q: Serialize + ?Sized + 'a>(
        &self,
        keys: impl IntoIterator<Item = &'a Q>,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        // A bad key was never cached, and must not keep the good ones from being invalidated.
        let mut outcome = Ok(());
        let texts = keys
            .into_iter()
            .filter_map(|key| key::text(key).map_err(|bad| outcome = Err(bad)).ok())
            .collect();
        async move { self.send(Subject::Keys(texts)).await.and(outcome) }
    }

    /// As [`Cache::invalidate_tag`](crate::Cache::invalidate_tag).
    ///
    /// # Errors
    ///
    /// [`Error::Deferred`] or [`Error::Closed`].
    pub async fn invalidate_tag(&self, tag: &str) -> Result<(), Error> {
        let tags = vec![Tag::new(&self.cache, tag), Tag::absence(&self.cache)];
        self.send(Subject::Tags(tags)).await
    }

    /// As [`Cache::clear`](crate::Cache::clear).
    ///
    /// # Errors
    ///
    /// [`Error::Deferred`] or [`Error::Closed`].
    pub async fn clear(&self) -> Result<(), Error> {
        self.send(Subject::Everything).await
    }

    async fn send(&self, subject: Subject) -> Result<(), Error> {
        let changes = Change::parts(&self.cache, subject);
        self.wall
            .coherence()
            .invalidate(changes, self.options)
            .await
    }
}

impl fmt::Debug for Invalidator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invalidator")
            .field("cache", &self.cache)
            .finish_non_exhaustive()
    }
}
