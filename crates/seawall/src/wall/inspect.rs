//! A look at what Redis holds for one key.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::Seawall;
use crate::codec::ValueFormat;
use crate::store::{ALL_CACHES, Header, StoreResult, Tag};
use crate::{Codec, Error, key};

/// An entry in Redis. Made by [`Seawall::inspect`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredEntry {
    /// What a read would make of it.
    pub state: EntryState,
    /// `None` for an absence.
    pub codec: Option<Codec>,
    /// The encoded value.
    pub value: Vec<u8>,
    /// The [`version`](crate::CacheBuilder::version) of the cache that loaded it.
    pub version: u32,
    /// The time since it was loaded.
    pub age: Duration,
    /// The time until it expires, or `None` for never.
    pub expires_in: Option<Duration>,
    /// How long its load took.
    pub load_time: Duration,
    /// How many tags and dependencies it has. A tag counts twice: for its cache, and for all caches.
    pub tags: usize,
}

/// What a read would make of a [`StoredEntry`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EntryState {
    /// It is served.
    Fresh,
    /// It is served only as a stale value.
    Expired,
    /// It is a miss: it is from before a `clear`, the invalidation of a tag or of something that
    /// its loader read, or a loss of data.
    Invalidated,
}

impl fmt::Display for EntryState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fresh => "fresh",
            Self::Expired => "expired",
            Self::Invalidated => "invalidated",
        })
    }
}

impl Seawall {
    /// What Redis holds for a key, of any type with its text form. Loads nothing. On `memory://`,
    /// and for bytes that are no entry, it gives `None`. Cancel safe.
    ///
    /// # Errors
    ///
    /// [`Error::BadKey`], or [`Error::Redis`] if Redis is away.
    pub async fn inspect(
        &self,
        cache: &str,
        key: &(impl Serialize + ?Sized),
    ) -> Result<Option<StoredEntry>, Error> {
        let text = key::text(key)?;
        self.stored_entry(cache, &text).await.map_err(Error::Redis)
    }

    async fn stored_entry(&self, cache: &str, text: &[u8]) -> StoreResult<Option<StoredEntry>> {
        let Some(store) = self.coherence().store() else {
            return Ok(None);
        };
        let run = store.run().await?;
        store.check_reaches(text).await?;
        let entry = store.read(run, cache, &[text]).await?.pop().flatten();
        let Some((header, value)) = entry.as_deref().and_then(Header::decode) else {
            return Ok(None);
        };
        let value = match header.is_compressed {
            true => ValueFormat::decompress(value),
            false => Ok(value.to_vec()),
        };
        let Ok(value) = value else {
            return Ok(None);
        };
        let (view, unchanged_since) = store.query(run, cache, &header.tags).await?;
        let now = view.clock.micros;
        let has_valid_tags = unchanged_since
            .iter()
            .all(|&since| since <= header.stamp.position);
        let is_recent = !header.stamp.is_before(view.valid_from(cache))
            && header.stamp.position >= view.missed.last_for(text);
        let state = match has_valid_tags && is_recent {
            true if now < header.expires_at => EntryState::Fresh,
            true => EntryState::Expired,
            false => EntryState::Invalidated,
        };
        let left = Duration::from_micros(header.expires_at.saturating_sub(now));
        Ok(Some(StoredEntry {
            state,
            codec: header.codec,
            value,
            version: header.version,
            age: Duration::from_micros(now.saturating_sub(header.loaded_at)),
            expires_in: (header.expires_at != u64::MAX).then_some(left),
            load_time: Duration::from_micros(header.load_micros.into()),
            tags: header
                .tags
                .iter()
                .filter(|&&tag| tag != Tag::any_user_tag(ALL_CACHES))
                .count(),
        }))
    }
}
