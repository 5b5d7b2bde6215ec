//! Makes a cached value: from an entry that Redis had, or from a row that the loader gave. A loaded
//! row also gets its lifetime and its tags here, and becomes an entry.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::state::CacheState;
use super::value::{CachedValue, Conditions};
use crate::clock::Moment;
use crate::codec::{Decoded, ValueFormat};
use crate::coherence::LogSnapshot;
use crate::key::ErasedKey;
use crate::origin::{Dependencies, Loaded};
use crate::store::{ALL_CACHES, Fingerprints, Header, NewEntry, ServerClock, Tag};
use crate::{BoxError, Error};

const MOST_TAGS: usize = 4096;
/// The most dependencies of one value, and of all values of a batch together. Past either limit
/// a value depends on every key of the caches that were read.
const MOST_DEPENDENCIES: usize = 1024;
const MOST_DEPENDENCIES_OF_A_BATCH: usize = 100_000;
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

/// How far this process had applied invalidations when a fetch began.
#[derive(Clone, Copy, Default)]
pub(super) struct FetchStart {
    pub generation: u32,
    /// `None` if the value is known to be invalidated.
    pub tag_sequence: Option<u64>,
}

/// A row that has been loaded, and is ready for both tiers.
pub(super) struct NewValue {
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

impl CacheState {
    pub fn fetch_start(&self) -> FetchStart {
        FetchStart {
            generation: self.local.generation(),
            tag_sequence: Some(self.coherence.tags.sequence()),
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
            let decompressed = header
                .is_compressed
                .then(|| ValueFormat::decompress(encoded))
                .transpose()?;
            let decoded = self
                .format
                .decode(codec, decompressed.as_deref().unwrap_or(encoded))?;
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
        // Format 1 does not say whether the lifetime was the value's own.
        let has_own_deadline = header.fingerprints.is_none() && self.hooks.ttl_for.is_some();
        let deadline = if has_own_deadline {
            header.expires_at
        } else {
            header.deadline
        };
        let times =
            [header.loaded_at, header.expires_at, deadline].map(|micros| clock.local(micros));
        Some(self.cached_value(key, decoded, times, &header.tags, start))
    }

    /// `warm_ttl` is the TTL that `warm` asked for. `expired` is the value that the loader was shown.
    pub fn new_value(
        &self,
        key: &ErasedKey,
        loaded: Loaded,
        (warm_ttl, expired): (Option<Duration>, Option<&CachedValue>),
        mut start: FetchStart,
    ) -> Result<NewValue, Error> {
        let (hooks, now) = (&self.hooks, Moment::now());
        let mut bytes = Vec::with_capacity(512);
        bytes.resize(Header::length(0), 0);
        let decoded = loaded
            .value
            .as_ref()
            .map(|value| self.format.round_trip(&**value, &mut bytes));
        let decoded = decoded.transpose()?;

        let mut dependencies = loaded.dependencies;
        // A value that the loader found unchanged still depends on what it was built from.
        let is_unchanged = |old: &&CachedValue| {
            old.value
                .as_ref()
                .zip(loaded.value.as_ref())
                .is_some_and(|(a, b)| Arc::ptr_eq(a, b))
        };
        if let Some(old) = expired
            .filter(is_unchanged)
            .filter(|old| old.has_dependencies())
        {
            Arc::make_mut(dependencies.get_or_insert_default())
                .tags
                .extend(old.tags());
        }
        let dependencies = dependencies.as_deref();
        let mut deadline = dependencies
            .and_then(|read| read.deadline)
            .unwrap_or(Moment::NEVER);
        let ttl = match loaded.value.as_deref() {
            Some(value) => {
                let own = hooks.ttl_for.as_ref().map(|ttl_for| ttl_for(key, value));
                let until = hooks
                    .expires_at
                    .as_ref()
                    .map(|expires_at| expires_at(key, value));
                let left =
                    until.map(|until| until.duration_since(SystemTime::now()).unwrap_or_default());
                deadline = own
                    .into_iter()
                    .chain(left)
                    .fold(deadline, |earliest, span| earliest.min(now + span));
                self.expiry.of_value(own, warm_ttl)
            }
            None => self.expiry.of_absence(),
        };

        let mut tags = self.own_tags(key, loaded.value.as_deref())?;
        tags.extend(
            dependencies
                .into_iter()
                .flat_map(|read| bounded_tags(read, loaded.batch_size)),
        );
        let has_other_wall = tags.contains(&Tag::UNTRACKED);
        if has_other_wall {
            self.warn(
                "a value is not cached",
                &"its loader read a cache of another `Seawall`",
            );
        }
        let is_built_from_stale =
            dependencies.is_some_and(|read| read.reads_without_fresh_answer > 0);
        if dependencies.is_some_and(|read| read.has_invalidated_value) {
            start.tag_sequence = None;
        }
        Ok(NewValue {
            shape: decoded.as_ref().map_or(0, |decoded| decoded.shape),
            cached: self.cached_value(
                key,
                decoded,
                [now, (now + ttl).min(deadline), deadline],
                &tags,
                start,
            ),
            took: loaded.took,
            is_built_from_stale,
            may_be_stored: !is_built_from_stale && !has_other_wall,
            has_dependencies: dependencies.is_some(),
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
        let stamp = if new.has_dependencies {
            snapshot.stamp_for_dependent()?
        } else {
            snapshot.stamp
        };
        let (cached, mut bytes) = (
            &new.cached,
            new.may_be_stored.then(|| std::mem::take(&mut new.bytes))?,
        );
        let compressed = self.format.compress(&bytes[Header::length(0)..]);
        let header = Header {
            codec: cached.value.as_ref().map(|_| self.format.writes()),
            version: self.version,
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
            _ => {
                bytes =
                    header.with_value(compressed.as_deref().unwrap_or(&bytes[Header::length(0)..]))
            }
        }

        let may_keep = cached.value.is_some() || self.may_store_absence(key);
        let keep = if may_keep {
            self.expiry.kept_until(cached).since(cached.loaded_at)
        } else {
            Duration::ZERO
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
        [loaded_at, expires_at, deadline]: [Moment; 3],
        tags: &[Tag],
        start: FetchStart,
    ) -> CachedValue {
        let weigh = |decoded: &Decoded| {
            self.hooks
                .weigher
                .as_ref()
                .map_or(decoded.weight, |weigher| weigher(key, &*decoded.value))
        };
        let conditions = (deadline != Moment::NEVER || !tags.is_empty()).then(|| {
            let tags = self.coherence.tags.flags_for(tags, start.tag_sequence);
            Arc::new(Conditions { deadline, tags })
        });
        let conditions_bytes = conditions
            .as_ref()
            .map_or(0, |_| CONDITIONS_BYTES + TAG_BYTES * tags.len());
        let weight = decoded
            .as_ref()
            .map_or(0, weigh)
            .saturating_add(conditions_bytes);
        CachedValue {
            value: decoded.map(|decoded| decoded.value),
            loaded_at,
            expires_at,
            conditions,
            generation: start.generation,
            weight: weight.try_into().unwrap_or(u32::MAX),
        }
    }

    /// Each of the user's tags counts twice: within this cache, and among all caches.
    fn own_tags(
        &self,
        key: &ErasedKey,
        value: Option<&(dyn std::any::Any + Send + Sync)>,
    ) -> Result<Vec<Tag>, Error> {
        let mut names = self
            .hooks
            .key_tags
            .as_ref()
            .map_or(Vec::new(), |tags| tags(key));
        let mut tags = Vec::new();
        match (&self.hooks.tags, value) {
            (Some(value_tags), Some(value)) => names.extend(value_tags(key, value)),
            (Some(_), None) => {
                tags.extend([Tag::any_user_tag(&self.name), Tag::any_user_tag(ALL_CACHES)])
            }
            (None, _) => {}
        }
        if names.len() > MOST_TAGS {
            let reason = format!("it has {} tags, and the limit is {MOST_TAGS}", names.len());
            return Err(Error::BadValue(reason));
        }
        tags.extend(
            names
                .iter()
                .flat_map(|name| [Tag::new(&self.name, name), Tag::new(ALL_CACHES, name)]),
        );
        Ok(tags)
    }

    /// Caps the absences in Redis, so that a flood of unknown keys cannot push values out.
    fn may_store_absence(&self, key: &ErasedKey) -> bool {
        let per_ttl = ABSENT_BYTES / (ABSENCE_BYTES + key.text.len());
        self.absences
            .allows(Moment::now(), self.expiry.absent_ttl / per_ttl as u32)
    }

    fn warn(&self, what: &str, cause: &dyn std::fmt::Display) {
        if self.warnings.allows(Moment::now(), WARNING_INTERVAL) {
            // A decoder's message can quote the value.
            match self.counters.samples_keys() {
                true => tracing::warn!(cache = &*self.name, %cause, "{what}"),
                false => tracing::warn!(cache = &*self.name, "{what}"),
            }
        }
    }
}

fn bounded_tags(read: &Dependencies, batch_size: usize) -> Vec<Tag> {
    let tags = read.tags.iter().copied();
    if read.tags.len() <= MOST_DEPENDENCIES.min(MOST_DEPENDENCIES_OF_A_BATCH / batch_size) {
        return tags.collect();
    }
    let caches = tags.filter(|tag| tag.is_whole_cache());
    caches
        .flat_map(|cache| [cache, cache.any_invalidation()])
        .chain([Tag::any_user_tag(ALL_CACHES)])
        .collect()
}
