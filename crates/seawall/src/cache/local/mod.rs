//! The tier in this process's memory. Reads take no lock; writes take one.
//!
//! A `clear` touches no record. It begins a new *generation*, and records of earlier ones count as
//! invalidated until a sweep frees them.

mod eviction;
mod record;

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use eviction::Eviction;
use papaya::Guard;
use parking_lot::Mutex;
use record::{Lookup, Map, Record, RecordKey};

use crate::clock::Moment;
use crate::coherence::TagTable;
use crate::key::ErasedKey;
use crate::value::CachedValue;

/// What a record takes, with its place in the map and in a queue.
const RECORD_BYTES: usize = 140;
/// The map frees removed records in batches. Those this large should not wait for theirs.
const LARGE_BYTES: usize = 32 * 1024;
/// Nor should a table that the map has outgrown, so every so many records the batch is freed anyway.
const RECORDS_BETWEEN_FLUSHES: u32 = 1024;
/// From this many records on, the map is enlarged ahead of need. This many fill three quarters of a
/// table, and `reserve` doubles a table only once it is that full.
const FIRST_GROWTH: usize = 3 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Validity {
    Current,
    /// Redis has lost data since the value was fetched, and with it perhaps an invalidation.
    Unconfirmed,
    Invalidated,
}

pub(crate) struct LocalTier {
    pub is_enabled: bool,
    map: Map,
    hasher: foldhash::fast::RandomState,
    eviction: Mutex<Eviction>,
    generation: AtomicU32,
    /// The generation that the last `clear` began.
    cleared_at: AtomicU32,
    /// No record is useless before this moment, unless it has been invalidated.
    next_expiry: AtomicU64,
    next_growth: AtomicUsize,
}

impl LocalTier {
    pub fn new(capacity: usize) -> Self {
        Self {
            is_enabled: capacity > 0,
            map: Map::default(),
            hasher: foldhash::fast::RandomState::default(),
            eviction: Mutex::new(Eviction::new(capacity)),
            generation: AtomicU32::new(0),
            cleared_at: AtomicU32::new(0),
            next_expiry: AtomicU64::new(u64::MAX),
            next_growth: AtomicUsize::new(FIRST_GROWTH),
        }
    }

    /// While it lives, no record is freed.
    #[inline]
    pub fn guard(&self) -> impl Guard {
        self.map.guard()
    }

    /// The quick case: a value that is fresh, current, and not due for a refresh.
    #[inline]
    pub fn hit<'g>(
        &self,
        (text, fingerprint): (&[u8], Option<u64>),
        now: Moment,
        tags: &TagTable,
        guard: &'g impl Guard,
    ) -> Option<&'g CachedValue> {
        let record = self.map.get(&self.lookup(text), guard)?;
        let cached = &record.cached;
        let is_hit = now.to_nanos() < record.refresh_at.load(Relaxed)
            && now < cached.expires_at
            && cached.generation == self.generation()
            && fingerprint.is_none_or(|fingerprint| fingerprint == record.key_fingerprint)
            && cached.has_valid_tags(tags);
        is_hit.then(|| record.use_value())
    }

    /// Whatever is held and has not been invalidated, expired or not.
    pub fn get(&self, key: &ErasedKey) -> Option<(CachedValue, Validity)> {
        let guard = self.map.guard();
        let record = self.map.get(&self.lookup(&key.text), &guard)?;
        let validity = self.validity(&record.cached);
        let is_held =
            record.key_fingerprint == key.fingerprint && validity != Validity::Invalidated;
        is_held.then(|| (record.use_value().clone(), validity))
    }

    /// Whether the value is due for a refresh. If so, it is not due again before `retry_at`.
    pub fn take_refresh(&self, key: &ErasedKey, now: Moment, retry_at: Moment) -> bool {
        let guard = self.map.guard();
        let postpone = |due| (due <= now.to_nanos()).then_some(retry_at.to_nanos());
        let record = self.map.get(&self.lookup(&key.text), &guard);
        let due = record.map(|record| &record.refresh_at);
        due.is_some_and(|due| due.try_update(Relaxed, Relaxed, postpone).is_ok())
    }

    /// Returns whether the caller should have [`grow`](Self::grow) called.
    #[must_use]
    pub fn insert(
        &self,
        key: &ErasedKey,
        mut cached: CachedValue,
        refresh_at: Moment,
        kept_until: Moment,
    ) -> bool {
        let own_bytes = (RECORD_BYTES + key.text.len()) as u32;
        cached.weight = cached.weight.saturating_add(own_bytes);
        let record = Record {
            cached,
            key_fingerprint: key.fingerprint,
            refresh_at: refresh_at.to_nanos().into(),
            uses: 0.into(),
            is_in_main: false.into(),
        };

        let mut eviction = self.eviction.lock();
        if !eviction.fits(&record) {
            drop(eviction);
            self.remove(&key.text);
            return false;
        }
        let (lookup, guard) = (self.lookup(&key.text), self.map.guard());
        let before = self.map.get_key_value(&lookup, &guard);
        let before = before.map(|(key, old)| (key.id, old));
        before.inspect(|(_, old)| eviction.count_out(old));
        let id = eviction.add(lookup.hash, &record, before);
        if before.is_some_and(|(old_id, _)| old_id != id) {
            self.map.remove(&lookup, &guard);
        }
        let text = key.text.clone();
        self.map.insert(RecordKey { text, id }, record, &guard);
        self.note_expiry(kept_until);

        let replaced = before.map_or(0, |(_, old)| old.weight());
        let freed = replaced + eviction.make_room(&self.map, &guard);
        if freed >= LARGE_BYTES || id.serial.is_multiple_of(RECORDS_BETWEEN_FLUSHES) {
            guard.flush();
        }
        let (records, _) = eviction.records_and_bytes();
        let next = |due| (due < records).then_some(2 * due);
        self.next_growth.try_update(Relaxed, Relaxed, next).is_ok()
    }

    /// Moves the records to a larger table, which blocks this thread and no other. Left to itself, the
    /// map would fill its table to the brim, and then have one unlucky load set up the next.
    pub fn grow(&self) {
        let guard = self.map.guard();
        // Any margin will do, since a table doubles.
        self.map.reserve(1024, &guard);
        guard.flush();
    }

    pub fn remove(&self, text: &[u8]) {
        let (mut eviction, guard) = (self.eviction.lock(), self.map.guard());
        if let Some(record) = self.map.remove(&self.lookup(text), &guard) {
            eviction.count_out(record);
            if record.weight() >= LARGE_BYTES {
                guard.flush();
            }
        }
    }

    /// Frees the records that have been invalidated, or are of no use after `now`.
    pub fn sweep(&self, now: Moment, kept_until: impl Fn(&CachedValue) -> Moment) {
        self.next_expiry.store(u64::MAX, Relaxed);
        let guard = self.map.guard();
        for (key, record) in self.map.iter(&guard) {
            let until = kept_until(&record.cached);
            if now < until && self.validity(&record.cached) != Validity::Invalidated {
                self.note_expiry(until);
                continue;
            }
            let mut eviction = self.eviction.lock();
            let latest = self.map.get(key, &guard);
            if latest.is_some_and(|latest| std::ptr::eq(latest, record)) {
                eviction.count_out(record);
                self.map.remove(key, &guard);
            }
        }
        self.eviction.lock().make_room(&self.map, &guard);
        guard.flush();
    }

    pub fn next_expiry(&self) -> Moment {
        Moment::from_nanos(self.next_expiry.load(Relaxed))
    }

    pub fn records_and_bytes(&self) -> (usize, usize) {
        self.eviction.lock().records_and_bytes()
    }

    #[inline]
    pub fn generation(&self) -> u32 {
        self.generation.load(Acquire)
    }

    /// Makes all values so far invalidated, or else only unconfirmed.
    pub fn begin_generation(&self, is_clear: bool) {
        let _only_one_at_a_time = self.eviction.lock();
        let generation = self.generation() + 1;
        if is_clear {
            self.cleared_at.store(generation, Release);
            self.note_expiry(Moment::PAST);
        }
        self.generation.store(generation, Release);
    }

    /// What has become of a value since its fetch began, the invalidation of its own key aside.
    pub fn validity(&self, cached: &CachedValue) -> Validity {
        let is_latest = cached.generation == self.generation();
        if cached.generation < self.cleared_at.load(Acquire) || cached.has_invalidated_tag() {
            Validity::Invalidated
        } else if is_latest {
            Validity::Current
        } else {
            Validity::Unconfirmed
        }
    }

    fn note_expiry(&self, moment: Moment) {
        if moment < self.next_expiry() {
            self.next_expiry.fetch_min(moment.to_nanos(), Relaxed);
        }
    }

    #[inline]
    fn lookup<'a>(&self, text: &'a [u8]) -> Lookup<'a> {
        let hash = self.hasher.hash_one(text) as u32;
        Lookup { text, hash }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn the_map_grows_beside_inserts_and_loses_none() {
        let (tier, records) = (LocalTier::new(usize::MAX), FIRST_GROWTH + 20_000);
        let cached = CachedValue::uncached(Some(Arc::new(())), Moment::PAST);
        let key = |number: usize| ErasedKey::new(number).unwrap();
        let mut grown_at = Vec::new();
        std::thread::scope(|scope| {
            for number in 0..records {
                if tier.insert(&key(number), cached.clone(), Moment::NEVER, Moment::NEVER) {
                    grown_at.push(number);
                    scope.spawn(|| tier.grow());
                }
            }
        });
        assert_eq!(grown_at, [FIRST_GROWTH]);
        assert!((0..records).all(|number| tier.get(&key(number)).is_some()));
    }
}
