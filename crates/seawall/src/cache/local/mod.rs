//! The tier in this process's memory. Reads take no lock; writes take one.

mod eviction;
mod marks;
mod record;

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;

use eviction::Eviction;
use marks::Marks;
pub(super) use marks::Standing;
use papaya::Guard;
use parking_lot::Mutex;
use record::{Map, Name, Probe, Record};

use super::held::{Arrival, Held};
use crate::clock::Moment;
use crate::key::Text;

/// What a record, its place in the map, its ticket and its value's `Arc` take.
const RECORD_BYTES: usize = 150;
/// The map frees removed records in batches; those this large should not wait for theirs.
const LARGE_BYTES: usize = 32 * 1024;

pub(super) struct Local<V> {
    pub marks: Marks,
    pub is_enabled: bool,
    map: Map<V>,
    hasher: foldhash::fast::RandomState,
    eviction: Mutex<Eviction>,
}

impl<V> Local<V> {
    pub fn new(capacity: usize) -> Self {
        Self {
            marks: Marks::default(),
            is_enabled: capacity > 0,
            map: Map::default(),
            hasher: foldhash::fast::RandomState::default(),
            eviction: Mutex::new(Eviction::new(capacity)),
        }
    }

    /// The quick case: an entry that is fresh, known to be current, and not due for a refresh.
    #[inline]
    pub fn hit<R>(&self, text: &[u8], now: Moment, take: impl FnOnce(&Held<V>) -> R) -> Option<R> {
        let guard = self.map.guard();
        let record = self.map.get(&self.probe(text), &guard)?;
        let is_calm = now.to_nanos() < record.calm_until.load(Relaxed);
        (is_calm && now < record.held.expires_at && self.standing(record) == Standing::Current)
            .then(|| {
                record.note_use();
                take(&record.held)
            })
    }

    /// Whatever is held and has not been invalidated, expired or not.
    pub fn look(&self, text: &[u8]) -> Option<(Held<V>, Standing)> {
        let guard = self.map.guard();
        let record = self.map.get(&self.probe(text), &guard)?;
        let standing = self.standing(record);
        (standing != Standing::Invalidated).then(|| {
            record.note_use();
            (record.held.clone(), standing)
        })
    }

    /// Whether the entry is due for a refresh. If so, it is not due again before `retry_at`.
    pub fn take_refresh(&self, text: &[u8], now: Moment, retry_at: Moment) -> bool {
        let guard = self.map.guard();
        self.map
            .get(&self.probe(text), &guard)
            .is_some_and(|record| {
                let postpone = |due| (due <= now.to_nanos()).then_some(retry_at.to_nanos());
                record
                    .calm_until
                    .try_update(Relaxed, Relaxed, postpone)
                    .is_ok()
            })
    }

    /// Keeps an entry that was current at `tick`.
    pub fn insert(&self, text: &Text, arrival: &Arrival<V>, tick: u64) {
        if !self.is_enabled {
            return;
        }
        let value_bytes = arrival.held.value.as_ref().map_or(0, |_| size_of::<V>());
        let weight = RECORD_BYTES + text.len() + value_bytes + arrival.encoded_bytes;
        let record = Record {
            held: arrival.held.clone(),
            calm_until: arrival.refresh_at.to_nanos().into(),
            checked: tick.into(),
            weight: weight.try_into().unwrap_or(u32::MAX),
            uses: 0.into(),
            is_proven: false.into(),
        };

        let mut eviction = self.eviction.lock();
        if !eviction.fits(&record) {
            drop(eviction);
            return self.remove(text);
        }
        let (probe, guard) = (self.probe(text), self.map.guard());
        let before = self.map.get_key_value(&probe, &guard);
        let mut freed = 0;
        if let Some((_, old)) = before {
            eviction.count_out(old);
            freed = old.weight as usize;
        }
        let before = before.map(|(name, old)| (name.ticket, old));
        let ticket = eviction.add(probe.hash, &record, before);
        if before.is_some_and(|(old_ticket, _)| old_ticket != ticket) {
            self.map.remove(&probe, &guard);
        }
        let text = text.clone();
        self.map.insert(Name { text, ticket }, record, &guard);

        if freed + eviction.make_room(&self.map, &guard) >= LARGE_BYTES {
            guard.flush();
        }
    }

    pub fn remove(&self, text: &[u8]) {
        let (mut eviction, guard) = (self.eviction.lock(), self.map.guard());
        if let Some(record) = self.map.remove(&self.probe(text), &guard) {
            eviction.count_out(record);
            if record.weight as usize >= LARGE_BYTES {
                guard.flush();
            }
        }
    }

    pub fn records_and_bytes(&self) -> (usize, usize) {
        self.eviction.lock().records_and_bytes()
    }

    #[inline]
    fn standing(&self, record: &Record<V>) -> Standing {
        let (tick, checked) = (self.marks.tick(), record.checked.load(Relaxed));
        if checked == tick {
            return Standing::Current;
        }
        let standing = self.marks.standing(record.held.tags(), checked);
        if standing == Standing::Current {
            record.checked.fetch_max(tick, Relaxed);
        }
        standing
    }

    #[inline]
    fn probe<'a>(&self, text: &'a [u8]) -> Probe<'a> {
        let hash = self.hasher.hash_one(text) as u32;
        Probe { text, hash }
    }
}
