//! Makes a cached value from an entry that Redis had, or from a row that the loader gave. A loaded
//! row also becomes an entry here.

use std::any::Any;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use super::OfValue;
use super::cached::{CachedValue, Conditions};
use super::dependencies::Dependencies;
use super::lifetime::{Expiry, Lifetime};
use super::tags::Tagging;
use crate::clock::Moment;
use crate::codec::{AnyValue, Decoded, ValueFormat};
use crate::coherence::{Coherence, LogSnapshot};
use crate::key::ErasedKey;
use crate::rate_limiter::RateLimiter;
use crate::store::{Fingerprints, Header, NewEntry, ServerClock, Tag};
use crate::{BoxError, Error};

/// The memory that a value's conditions take, and each of its tags.
const CONDITIONS_BYTES: usize = 64;
const TAG_BYTES: usize = 48;
/// How much of Redis one process may fill with one cache's absences in each `absent_ttl`.
const ABSENT_BYTES: usize = 4 * 1024 * 1024;
/// What an absence takes in Redis beyond its key.
const ABSENCE_BYTES: usize = 200;
/// Even an entry that never expires has a TTL in Redis, so that a `volatile-*` policy can evict it.
const LONGEST_KEPT: Duration = Duration::from_secs(365 * 24 * 60 * 60);
const WARNING_INTERVAL: Duration = Duration::from_secs(600);

/// The settings of a cache that concern its values.
#[derive(Default)]
pub(crate) struct ValueSettings {
    pub expiry: Expiry,
    pub tagging: Tagging,
    pub weigher: OfValue<usize>,
    pub version: u32,
    pub has_private_keys: bool,
}

/// Converts the values of one cache.
pub(crate) struct Converter {
    pub settings: ValueSettings,
    pub format: ValueFormat,
    cache: Arc<str>,
    coherence: Arc<Coherence>,
    /// Limits how many absences go to Redis.
    absences: RateLimiter,
    warnings: RateLimiter,
}

/// How far this process had applied invalidations when a fetch began.
#[derive(Clone, Copy, Default)]
pub(crate) struct FetchStart {
    pub generation: u32,
    /// `None` if the value is known to be invalidated.
    pub tag_sequence: Option<u64>,
}

/// What the database said of one key.
pub(crate) struct Loaded {
    pub value: Option<AnyValue>,
    pub took: Duration,
    /// What the loader read from caches, if anything. All keys of a batch share it.
    pub dependencies: Option<Arc<Dependencies>>,
    pub batch_size: usize,
}

/// A row that has been loaded, and is ready for both tiers.
pub(crate) struct NewValue {
    pub cached: CachedValue,
    pub took: Duration,
    pub is_built_from_stale: bool,
    /// It may not if it was built from a stale value, or from one of another `Seawall`.
    pub may_be_stored: bool,
    has_dependencies: bool,
    shape: u64,
    tags: Vec<Tag>,
    /// Room for the header, and then the encoded value.
    bytes: Vec<u8>,
}

impl Loaded {
    /// If the loader found the expired value unchanged, that still depends on what it was built from.
    pub fn inherit_from(&mut self, expired: &CachedValue) {
        let values = expired.value.as_ref().zip(self.value.as_ref());
        if values.is_some_and(|(old, new)| Arc::ptr_eq(old, new)) && expired.has_dependencies() {
            let dependencies = Arc::make_mut(self.dependencies.get_or_insert_default());
            dependencies.tags.extend(expired.tags());
        }
    }
}

impl Converter {
    pub fn new(
        cache: &Arc<str>,
        settings: ValueSettings,
        format: ValueFormat,
        coherence: &Arc<Coherence>,
    ) -> Self {
        Self {
            absences: RateLimiter::new(settings.expiry.absent_ttl),
            warnings: RateLimiter::new(Duration::ZERO),
            settings,
            format,
            cache: Arc::clone(cache),
            coherence: Arc::clone(coherence),
        }
    }

    /// Returns `None` if the entry was written for another type of value.
    pub fn decode_entry(
        &self,
        key: &ErasedKey,
        (header, encoded): (&Header, &[u8]),
        clock: ServerClock,
        start: FetchStart,
    ) -> Option<CachedValue> {
        let decode = |codec| -> Result<Decoded, BoxError> {
            let decoded = match header.is_compressed {
                true => self
                    .format
                    .decode(codec, &ValueFormat::decompress(encoded)?)?,
                false => self.format.decode(codec, encoded)?,
            };
            match header.fingerprints {
                Some(written) if written.value_shape != decoded.shape => {
                    Err("its type has other fields".into())
                }
                _ => Ok(decoded),
            }
        };
        let decoded = header.codec.map(decode).transpose();
        let decoded = decoded
            .map_err(|cause| self.warn("a value in Redis is loaded again", &cause))
            .ok()?;
        let lifetime = self.settings.expiry.stored_lifetime(header, clock);
        Some(self.cached_value(key, decoded, lifetime, &header.tags, start))
    }

    /// `warm_ttl` is the TTL that `warm` asked for.
    pub fn new_value(
        &self,
        key: &ErasedKey,
        loaded: Loaded,
        warm_ttl: Option<Duration>,
        mut start: FetchStart,
    ) -> Result<NewValue, Error> {
        let (settings, none) = (&self.settings, Dependencies::default());
        let value = loaded.value.as_deref().map(|value| value as &dyn Any);
        let read = loaded.dependencies.as_deref().unwrap_or(&none);
        let lifetime = settings
            .expiry
            .new_lifetime(key, value, read.deadline(), warm_ttl);

        let mut bytes = Vec::with_capacity(512);
        bytes.resize(Header::length(0), 0);
        let decoded = value.map(|value| self.format.round_trip(value, &mut bytes));
        let decoded = decoded.transpose()?;

        let mut tags = settings.tagging.tags(&self.cache, key, value)?;
        tags.extend(read.bounded_tags(loaded.batch_size));
        if read.has_invalidated_value {
            // Without this record, the value counts as invalidated from the start.
            start.tag_sequence = None;
        }
        let has_other_wall = tags.contains(&Tag::UNTRACKED);
        if has_other_wall {
            let cause = "its loader read a cache of another `Seawall`";
            self.warn("a value is not cached", &cause);
        }
        Ok(NewValue {
            shape: decoded.as_ref().map_or(0, |decoded| decoded.shape),
            cached: self.cached_value(key, decoded, lifetime, &tags, start),
            took: loaded.took,
            is_built_from_stale: read.has_stale_value(),
            may_be_stored: !read.has_stale_value() && !has_other_wall,
            has_dependencies: loaded.dependencies.is_some(),
            tags,
            bytes,
        })
    }

    /// The entry for Redis, if the value can have one. `snapshot` is from before its load.
    pub fn encode_entry(
        &self,
        (key, fingerprint): (&ErasedKey, u64),
        new: &mut NewValue,
        snapshot: &LogSnapshot,
    ) -> Option<NewEntry> {
        let stamp = match new.has_dependencies {
            true => snapshot.stamp_for_dependent()?,
            false => snapshot.stamp,
        };
        let mut bytes = new.may_be_stored.then(|| std::mem::take(&mut new.bytes))?;
        let (cached, encoded) = (&new.cached, &bytes[Header::length(0)..]);
        let compressed = self.format.compress(encoded);
        let header = Header {
            codec: cached.value.as_ref().map(|_| self.format.writes()),
            version: self.settings.version,
            stamp,
            loaded_at: snapshot.clock.server(cached.loaded_at),
            expires_at: snapshot.clock.server(cached.expires_at),
            load_micros: new.took.as_micros().try_into().unwrap_or(u32::MAX),
            deadline: snapshot.clock.server(cached.deadline()),
            fingerprints: Some(Fingerprints {
                key: fingerprint,
                value_shape: new.shape,
            }),
            is_compressed: compressed.is_some(),
            tags: std::mem::take(&mut new.tags),
        };
        match compressed {
            None if header.tags.is_empty() => header.write(&mut bytes),
            _ => bytes = header.with_value(compressed.as_deref().unwrap_or(encoded)),
        }

        let keep = match cached.value.is_some() || self.may_store_absence(key) {
            true => self
                .settings
                .expiry
                .kept_until(cached)
                .since(cached.loaded_at),
            false => Duration::ZERO,
        };
        Some(NewEntry {
            bytes,
            keep: keep.min(LONGEST_KEPT),
            tags: header.tags,
        })
    }

    fn cached_value(
        &self,
        key: &ErasedKey,
        decoded: Option<Decoded>,
        lifetime: Lifetime,
        tags: &[Tag],
        start: FetchStart,
    ) -> CachedValue {
        let mut weight = match (&decoded, &self.settings.weigher) {
            (Some(decoded), Some(weigher)) => weigher(key, &*decoded.value),
            (Some(decoded), None) => decoded.weight,
            (None, _) => 0,
        };
        let deadline = lifetime.deadline;
        let conditions = (deadline != Moment::NEVER || !tags.is_empty()).then(|| {
            weight = weight.saturating_add(CONDITIONS_BYTES + TAG_BYTES * tags.len());
            let tags = self.coherence.tags.flags_for(tags, start.tag_sequence);
            Arc::new(Conditions { deadline, tags })
        });
        CachedValue {
            value: decoded.map(|decoded| decoded.value),
            loaded_at: lifetime.loaded_at,
            expires_at: lifetime.expires_at,
            conditions,
            generation: start.generation,
            weight: weight.try_into().unwrap_or(u32::MAX),
        }
    }

    /// Caps the absences in Redis, so that a flood of unknown keys cannot push values out.
    fn may_store_absence(&self, key: &ErasedKey) -> bool {
        let per_ttl = ABSENT_BYTES / (ABSENCE_BYTES + key.text.len());
        let interval = self.settings.expiry.absent_ttl / per_ttl as u32;
        self.absences.allows(Moment::now(), interval)
    }

    fn warn(&self, what: &str, cause: &dyn Display) {
        if self.warnings.allows(Moment::now(), WARNING_INTERVAL) {
            // A decoder's message can quote the value.
            match self.settings.has_private_keys {
                true => tracing::warn!(cache = &*self.cache, "{what}"),
                false => tracing::warn!(cache = &*self.cache, %cause, "{what}"),
            }
        }
    }
}
