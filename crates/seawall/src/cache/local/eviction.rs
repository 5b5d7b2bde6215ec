//! Keeps the local tier within its capacity, by S3-FIFO.
//!
//! A new value enters the *small* queue, and is evicted unless it is read again there. So a scan
//! passes through without harm. Values that were read again move to the *main* queue, and go round
//! for as long as they are read. *Ghosts* remember keys that lately left the small queue, which
//! enter the main queue when they return. A hit only raises a count in its record. Absences have a
//! queue and a share of their own.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use papaya::Guard;

use super::record::{Map, Record, RecordId};

const ABSENT_SHARE: usize = 16;
const SMALL_SHARE: usize = 10;

#[derive(Default)]
struct Queue {
    /// The ids of removed records stay until their turn, or until they outnumber the others.
    ids: VecDeque<RecordId>,
    records: usize,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Eviction {
    value_capacity: usize,
    absent_capacity: usize,
    small: Queue,
    main: Queue,
    absent: Queue,
    /// A table of hashes. A newer one overwrites an older one that has the same slot.
    ghosts: Vec<u32>,
    last_serial: u32,
}

impl Eviction {
    pub fn new(capacity: usize) -> Self {
        Self {
            value_capacity: capacity - capacity / ABSENT_SHARE,
            absent_capacity: capacity / ABSENT_SHARE,
            ..Self::default()
        }
    }

    pub fn records_and_bytes(&self) -> (usize, usize) {
        let queues = [&self.small, &self.main, &self.absent];
        let records = queues.iter().map(|queue| queue.records).sum();
        (records, queues.iter().map(|queue| queue.bytes).sum())
    }

    pub fn fits(&self, record: &Record) -> bool {
        let capacity = match record.cached.value {
            Some(_) => self.value_capacity,
            None => self.absent_capacity,
        };
        record.weight() <= capacity
    }

    /// Queues a record. One that follows another of its kind takes over that one's place.
    pub fn add(
        &mut self,
        hash: u32,
        record: &Record,
        before: Option<(RecordId, &Record)>,
    ) -> RecordId {
        let is_alike = |old: &Record| old.cached.value.is_some() == record.cached.value.is_some();
        let id = match before.filter(|(_, old)| is_alike(old)) {
            Some((id, old)) => {
                record.uses.store(old.uses.load(Relaxed), Relaxed);
                record
                    .is_in_main
                    .store(old.is_in_main.load(Relaxed), Relaxed);
                id
            }
            None => {
                let is_ghost = self.ghost(hash).is_some_and(|ghost| *ghost == hash);
                record.is_in_main.store(is_ghost, Relaxed);
                self.last_serial = self.last_serial.wrapping_add(1);
                let serial = self.last_serial;
                let id = RecordId { hash, serial };
                self.queue_of(record).ids.push_back(id);
                id
            }
        };
        self.count_in(record);
        id
    }

    pub fn count_out(&mut self, record: &Record) {
        let queue = self.queue_of(record);
        queue.records -= 1;
        queue.bytes -= record.weight();
    }

    /// Evicts until everything fits, and gives the bytes that this freed.
    pub fn make_room(&mut self, map: &Map, guard: &impl Guard) -> usize {
        let mut freed = 0;
        while let Some(id) = self.next_candidate() {
            let Some(record) = map.get(&id, guard) else {
                continue;
            };
            self.count_out(record);
            let was_in_main = record.is_in_main.load(Relaxed);
            if let Some(uses) = record.uses.load(Relaxed).checked_sub(1) {
                record.uses.store(uses, Relaxed);
                record.is_in_main.store(true, Relaxed);
                self.queue_of(record).ids.push_back(id);
                self.count_in(record);
                continue;
            }
            if !was_in_main && record.cached.value.is_some() {
                self.add_ghost(id.hash);
            }
            freed += record.weight();
            map.remove(&id, guard);
        }

        for queue in [&mut self.small, &mut self.main, &mut self.absent] {
            if queue.ids.len() > 2 * queue.records + 1024 {
                queue.ids.retain(|id| map.contains_key(id, guard));
            }
        }
        freed
    }

    fn next_candidate(&mut self) -> Option<RecordId> {
        let queue = if self.absent.bytes > self.absent_capacity {
            &mut self.absent
        } else if self.small.bytes + self.main.bytes <= self.value_capacity {
            return None;
        } else if self.small.bytes > self.value_capacity / SMALL_SHARE {
            &mut self.small
        } else {
            &mut self.main
        };
        queue.ids.pop_front()
    }

    fn count_in(&mut self, record: &Record) {
        let queue = self.queue_of(record);
        queue.records += 1;
        queue.bytes += record.weight();
    }

    fn queue_of(&mut self, record: &Record) -> &mut Queue {
        match (&record.cached.value, record.is_in_main.load(Relaxed)) {
            (None, _) => &mut self.absent,
            (Some(_), false) => &mut self.small,
            (Some(_), true) => &mut self.main,
        }
    }

    fn add_ghost(&mut self, hash: u32) {
        let values = self.small.records + self.main.records + 1;
        if self.ghosts.len() < values / 2 + 1 {
            self.ghosts = vec![0; values];
        }
        if let Some(ghost) = self.ghost(hash) {
            *ghost = hash;
        }
    }

    fn ghost(&mut self, hash: u32) -> Option<&mut u32> {
        let index = (hash as usize).checked_rem(self.ghosts.len())?;
        self.ghosts.get_mut(index)
    }
}
