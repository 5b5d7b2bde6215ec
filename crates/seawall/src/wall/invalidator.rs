use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::Seawall;
use super::registry::Registration;
use crate::coherence::InvalidateOptions;
use crate::store::{Change, StoreResult, Subject};
use crate::{BuildError, Error, KeyShape};

/// Invalidates one cache, for a process that writes to the database but has no loader.
///
/// Its methods promise what [`Cache`](crate::Cache)'s do, and are as cancel safe. It takes a key of
/// any type: what counts is the key's text form, so `42_u8`, `42_i64` and `"42"` name the same entry.
///
/// ```
/// # use seawall::{BoxError, Error, Seawall};
/// # async fn example(wall: Seawall) -> Result<(), BoxError> {
/// let products = wall.invalidator("products")?;
/// // After the row has been changed and committed:
/// products.invalidate(&42).await.or_else(Error::accept_deferred)?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Invalidator {
    pub(crate) wall: Seawall,
    pub(crate) cache: Arc<str>,
    pub(crate) options: InvalidateOptions,
    pub(crate) registration: Arc<Registration>,
}

impl Invalidator {
    pub(super) fn new(wall: &Seawall, cache: &str) -> Result<Self, BuildError> {
        BuildError::require(crate::name::is_valid(cache), "name", crate::name::RULE)?;
        let cache = cache.into();
        Ok(Self {
            wall: wall.clone(),
            registration: Arc::new(Registration::new(&cache)),
            cache,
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
        self.invalidate_many([key]).await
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
        self.wall.invalidation().keys(self, keys).send()
    }

    /// As [`Cache::invalidate_tag`](crate::Cache::invalidate_tag).
    ///
    /// # Errors
    ///
    /// [`Error::Deferred`] or [`Error::Closed`].
    pub async fn invalidate_tag(&self, tag: &str) -> Result<(), Error> {
        self.wall.invalidation().tag(self, tag).send().await
    }

    /// As [`Cache::clear`](crate::Cache::clear).
    ///
    /// # Errors
    ///
    /// [`Error::Deferred`] or [`Error::Closed`].
    pub async fn clear(&self) -> Result<(), Error> {
        self.wall.invalidation().clear(self).send().await
    }

    /// Makes the cache known by its name, before any of its keys has been used.
    pub(crate) fn register_name(&self) {
        if let Some(store) = self.wall.coherence().store().cloned() {
            let registration = Arc::clone(&self.registration);
            let register = async move { registration.register(&*store, &KeyShape::Unknown).await };
            self.wall.runtime().spawn(register);
        }
    }

    /// Whether keys of this shape are not yet known to fit the cache.
    pub(crate) fn may_conflict(&self, shape: &KeyShape, may_register: bool) -> bool {
        let can_check = self.wall.coherence().has_store() && *shape != KeyShape::Unknown;
        can_check
            && (self.registration.is_outdated(shape, may_register)
                || self.registration.conflict(shape).is_some())
    }

    /// If the fleet writes its keys in another shape, it would miss the invalidation of these. The
    /// row has been written all the same, so this returns a `clear` to send in its place.
    pub(crate) async fn clear_if_conflicting(
        &self,
        shape: &KeyShape,
        may_register: bool,
    ) -> StoreResult<Option<Arc<Change>>> {
        let Some(store) = self
            .wall
            .coherence()
            .store()
            .filter(|_| self.may_conflict(shape, may_register))
        else {
            return Ok(None);
        };
        self.registration
            .update(&**store, shape, may_register)
            .await?;
        let conflict = self.registration.conflict(shape);
        Ok(conflict.map(|cause| {
            tracing::warn!(%cause, "clearing a whole cache in place of one key");
            Change::new(&self.cache, Subject::Everything)
        }))
    }

    pub(crate) async fn send(&self, subject: Subject) -> Result<(), Error> {
        let changes = Change::parts(&self.cache, subject);
        self.wall
            .coherence()
            .invalidate(changes, self.options)
            .await
    }
}

impl AsRef<Self> for Invalidator {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl fmt::Debug for Invalidator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invalidator")
            .field("cache", &self.cache)
            .finish_non_exhaustive()
    }
}
