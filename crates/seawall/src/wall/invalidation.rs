//! Several invalidations, of any caches, that share one wait.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tracing::Instrument;

use super::{Invalidator, Seawall};
use crate::coherence::InvalidateOptions;
use crate::key::{self, Text};
use crate::store::{ALL_CACHES, Change, Subject, Tag};
use crate::{Error, KeyShape};

/// Keys, tags and whole caches to invalidate together. Made by [`Seawall::invalidation`].
///
/// ```
/// # use seawall::{BoxError, Cache, Seawall};
/// # async fn example(wall: Seawall, users: Cache<u64, String>, by_email: Cache<String, u64>) -> Result<(), BoxError> {
/// wall.invalidation()
///     .key(&users, &7)
///     .key(&by_email, "ann@shop.example")
///     .tag_everywhere("tenant-3")
///     .send()
///     .await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "nothing is invalidated unless this is sent"]
pub struct Invalidation {
    wall: Seawall,
    changes: Vec<Arc<Change>>,
    keys: Vec<Keys>,
    /// `None` until there is something to send.
    options: Option<InvalidateOptions>,
    /// A bad key was never cached, and must not keep the others from being invalidated.
    first_error: Result<(), Error>,
}

/// The keys of one cache.
struct Keys {
    cache: Invalidator,
    texts: Vec<Text>,
    /// The shape of the first key.
    shape: KeyShape,
    /// Whether the keys are surely of the cache's own type, so that their shape can be registered.
    are_typed: bool,
}

impl Seawall {
    /// Begins an invalidation of several caches.
    pub fn invalidation(&self) -> Invalidation {
        Invalidation {
            wall: self.clone(),
            changes: Vec::new(),
            keys: Vec::new(),
            options: None,
            first_error: Ok(()),
        }
    }

    /// As [`Cache::invalidate_tag`](crate::Cache::invalidate_tag), in every cache, with one wait.
    ///
    /// # Errors
    ///
    /// [`Error::Deferred`] or [`Error::Closed`].
    pub async fn invalidate_tag(&self, tag: &str) -> Result<(), Error> {
        self.invalidation().tag_everywhere(tag).send().await
    }

    /// Resolves once the invalidations that were [`Deferred`](Error::Deferred) have been sent and
    /// hold in every process. It waits for as long as Redis is away. Cancel safe.
    ///
    /// # Errors
    ///
    /// [`Error::Closed`] if this handle was shut down before they could be sent, and
    /// [`Error::Deferred`] if they were sent but a failover could still undo them. Call it again then.
    pub async fn flush(&self) -> Result<(), Error> {
        self.coherence().flush().await
    }
}

impl Invalidation {
    /// Adds a key of a [`Cache`](crate::Cache) or an [`Invalidator`].
    pub fn key(self, cache: impl AsRef<Invalidator>, key: &(impl Serialize + ?Sized)) -> Self {
        self.keys(cache, [key])
    }

    /// Adds many keys of one cache.
    pub fn keys<'a, Q: Serialize + ?Sized + 'a>(
        mut self,
        cache: impl AsRef<Invalidator>,
        keys: impl IntoIterator<Item = &'a Q>,
    ) -> Self {
        self.add_keys(cache.as_ref(), keys, KeyShape::of_key_or_text, false);
        self
    }

    /// Adds a tag of one cache.
    pub fn tag(self, cache: impl AsRef<Invalidator>, tag: &str) -> Self {
        let cache = cache.as_ref();
        self.add(cache, tag_subject(&cache.cache, tag))
    }

    /// Adds a tag of every cache. It is repeated after the longest `replica_lag` of the caches that
    /// this process has built.
    pub fn tag_everywhere(mut self, tag: &str) -> Self {
        let repeat_after = self.wall.longest_replica_lag();
        self.add_options(InvalidateOptions {
            repeat_after,
            ..InvalidateOptions::default()
        });
        self.changes.push(Change::new(
            &ALL_CACHES.into(),
            tag_subject(ALL_CACHES, tag),
        ));
        self
    }

    /// Adds a whole cache.
    pub fn clear(self, cache: impl AsRef<Invalidator>) -> Self {
        self.add(cache.as_ref(), Subject::Everything)
    }

    /// Sends it all, with what [`Cache::invalidate`](crate::Cache::invalidate) promises, and is as
    /// cancel safe. It uses the longest `replica_lag` of its caches, and is `eventual` if all are.
    ///
    /// # Errors
    ///
    /// [`Error::Deferred`] or [`Error::Closed`]; or [`Error::BadKey`], after which all the rest has
    /// been invalidated.
    pub async fn send(mut self) -> Result<(), Error> {
        let (coherence, options) = (self.wall.coherence(), self.options.unwrap_or_default());
        for keys in &mut self.keys {
            self.changes.extend(Change::parts(
                &keys.cache.cache,
                Subject::Keys(std::mem::take(&mut keys.texts)),
            ));
        }
        let span = tracing::info_span!(
            "invalidate",
            cache = self.changes.first().map(|change| &*change.cache)
        );
        // The check has a task of its own, so that neither a cancellation nor an outage ends it.
        self.keys
            .retain(|keys| keys.cache.may_conflict(&keys.shape, keys.are_typed));
        let check = (!self.keys.is_empty()).then(|| {
            self.wall
                .runtime()
                .spawn(clear_conflicting(self.keys, options))
        });
        coherence
            .invalidate(self.changes, options)
            .instrument(span)
            .await?;
        if let Some(check) = check {
            check.await.unwrap_or(Err(Error::Closed))?;
        }
        self.first_error
    }

    /// The changes for the outbox, whose rows each hold about `row_bytes` of keys.
    #[cfg(feature = "sql")]
    pub(crate) async fn into_parts(
        mut self,
        row_bytes: usize,
    ) -> Result<(Seawall, Vec<Arc<Change>>, InvalidateOptions), Error> {
        self.first_error?;
        for keys in self.keys {
            let conflict = keys
                .cache
                .clear_if_conflicting(&keys.shape, keys.are_typed)
                .await;
            self.changes.extend(conflict.unwrap_or_default());
            self.changes
                .extend(Change::of_keys(&keys.cache.cache, keys.texts, row_bytes));
        }
        Ok((self.wall, self.changes, self.options.unwrap_or_default()))
    }

    /// As [`keys`](Self::keys), for keys of the cache's own type.
    pub(crate) fn own_keys<'a, Q: Serialize + ?Sized + 'a>(
        mut self,
        cache: &Invalidator,
        keys: impl IntoIterator<Item = &'a Q>,
        shape_of: fn(&Q) -> KeyShape,
    ) -> Self {
        self.add_keys(cache, keys, shape_of, true);
        self
    }

    fn add_keys<'a, Q: Serialize + ?Sized + 'a>(
        &mut self,
        cache: &Invalidator,
        keys: impl IntoIterator<Item = &'a Q>,
        shape_of: fn(&Q) -> KeyShape,
        are_typed: bool,
    ) {
        for key in keys {
            self.add_key(cache, key::text(key), &|| shape_of(key), are_typed);
        }
    }

    fn add_key(
        &mut self,
        cache: &Invalidator,
        text: Result<Text, Error>,
        shape: &dyn Fn() -> KeyShape,
        are_typed: bool,
    ) {
        if !self.accepts(cache) {
            return;
        }
        match (
            text,
            self.keys
                .iter_mut()
                .rfind(|keys| keys.cache.cache == cache.cache),
        ) {
            (Err(error), _) => self.first_error = self.first_error.clone().and(Err(error)),
            (Ok(text), Some(keys)) => keys.texts.push(text),
            (Ok(text), None) => self.keys.push(Keys {
                cache: cache.clone(),
                texts: vec![text],
                shape: shape(),
                are_typed,
            }),
        }
    }

    fn add(mut self, cache: &Invalidator, subject: Subject) -> Self {
        if self.accepts(cache) {
            self.changes.push(Change::new(&cache.cache, subject));
        }
        self
    }

    /// Takes on the cache's options, unless the cache belongs to another fleet's handle.
    fn accepts(&mut self, cache: &Invalidator) -> bool {
        let is_ours = cache.wall.id() == self.wall.id();
        if is_ours {
            self.add_options(cache.options);
        } else if self.first_error.is_ok() {
            let reason = format!("the cache `{}` belongs to another `Seawall`", cache.cache);
            self.first_error = Err(Error::BadKey(reason));
        }
        is_ours
    }

    fn add_options(&mut self, more: InvalidateOptions) {
        let options = self.options.get_or_insert(more);
        options.eventual &= more.eventual;
        options.repeat_after = options.repeat_after.max(more.repeat_after);
    }
}

async fn clear_conflicting(caches: Vec<Keys>, options: InvalidateOptions) -> Result<(), Error> {
    for Keys {
        cache,
        shape,
        are_typed,
        ..
    } in caches
    {
        let coherence = cache.wall.coherence();
        let mut conflict = cache.clear_if_conflicting(&shape, are_typed).await;
        if conflict.is_err() {
            // The keys have been deferred, or are about to be. The check is repeated once they are sent.
            tokio::time::sleep(cache.wall.settings().timeout.min(Duration::from_secs(1))).await;
            coherence.flush().await?;
            cache.registration.expire();
            conflict = cache.clear_if_conflicting(&shape, are_typed).await;
        }
        if let Ok(Some(clear)) = conflict {
            coherence.invalidate(vec![clear], options).await?;
        }
    }
    Ok(())
}

/// The invalidation of a user's tag, which also ends the absences that might have had it.
fn tag_subject(cache: &str, tag: &str) -> Subject {
    Subject::Tags(vec![Tag::new(cache, tag), Tag::any_user_tag(cache)])
}

impl fmt::Debug for Invalidation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invalidation").finish_non_exhaustive()
    }
}
