//! Keeps the local tier within its capacity, by S3-FIFO.
//!
//! A new value goes on *probation*, and leaves unless it is read again there; so a scan passes
//! through without harm. *Proven* values go round for as long as they are read. *Ghosts* remember
//! keys that left probation lately, which are proven when they return. A hit only bumps a count in
//! its record. Absences have a queue and a share of their own.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use papaya::Guard;

use super::record::{Map, Record, Ticket};

const ABSENT_SHARE: usize = 16;
const PROBATION_SHARE: usize = 10;

#[derive(Default)]
struct Queue {
    /// Those of removed records stay until their turn, or until they outnumber the others.
    tickets: VecDeque<Ticket>,
    records: usize,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Eviction {
    value_capacity: usize,
    absent_capacity: usize,
    probation: Queue,
    proven: Queue,
    absent: Queue,
    /// Hashes, each in the place that it picks; a newer one takes an older one's.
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
        let queues = [&self.probation, &self.proven, &self.absent];
        let records = queues.iter().map(|queue| queue.records).sum();
        (records, queues.iter().map(|queue| queue.bytes).sum())
    }

    pub fn fits<V>(&self, record: &Record<V>) -> bool {
        let capacity = match record.held.value {
            Some(_) => self.value_capacity,
            None => self.absent_capacity,
        };
        record.weight as usize <= capacity
    }

    /// Queues a record. One that follows another of its kind takes over that one's place.
    pub fn add<V>(
        &mut self,
        hash: u32,
        record: &Record<V>,
        before: Option<(Ticket, &Record<V>)>,
    ) -> Ticket {
        let is_alike = |old: &Record<V>| old.held.value.is_some() == record.held.value.is_some();
        let ticket = match before.filter(|(_, old)| is_alike(old)) {
            Some((ticket, old)) => {
                record.uses.store(old.uses.load(Relaxed), Relaxed);
                record.is_proven.store(old.is_proven.load(Relaxed), Relaxed);
                ticket
            }
            None => {
                let is_ghost = self.ghost(hash).is_some_and(|ghost| *ghost == hash);
                record.is_proven.store(is_ghost, Relaxed);
                self.last_serial = self.last_serial.wrapping_add(1);
                let serial = self.last_serial;
                let ticket = Ticket { hash, serial };
                self.queue_of(record).tickets.push_back(ticket);
                ticket
            }
        };
        self.count_in(record);
        ticket
    }

    pub fn count_out<V>(&mut self, record: &Record<V>) {
        let queue = self.queue_of(record);
        queue.records -= 1;
        queue.bytes -= record.weight as usize;
    }

    /// Evicts until everything fits, and gives the bytes that this freed.
    pub fn make_room<V>(&mut self, map: &Map<V>, guard: &impl Guard) -> usize {
        let mut freed = 0;
        while let Some(ticket) = self.next_in_line() {
            let Some(record) = map.get(&ticket, guard) else {
                continue;
            };
            self.count_out(record);
            let was_proven = record.is_proven.load(Relaxed);
            if let Some(uses) = record.uses.load(Relaxed).checked_sub(1) {
                record.uses.store(uses, Relaxed);
                record.is_proven.store(true, Relaxed);
                self.queue_of(record).tickets.push_back(ticket);
                self.count_in(record);
                continue;
            }
            if !was_proven && record.held.value.is_some() {
                self.add_ghost(ticket.hash);
            }
            freed += record.weight as usize;
            map.remove(&ticket, guard);
        }

        for queue in [&mut self.probation, &mut self.proven, &mut self.absent] {
            if queue.tickets.len() > 2 * queue.records + 1024 {
                queue
                    .tickets
                    .retain(|ticket| map.contains_key(ticket, guard));
            }
        }
        freed
    }

    fn next_in_line(&mut self) -> Option<Ticket> {
        let queue = if self.absent.bytes > self.absent_capacity {
            &mut self.absent
        } else if self.probation.bytes + self.proven.bytes <= self.value_capacity {
            return None;
        } else if self.probation.bytes > self.value_capacity / PROBATION_SHARE {
            &mut self.probation
        } else {
            &mut self.proven
        };
        queue.tickets.pop_front()
    }

    fn count_in<V>(&mut self, record: &Record<V>) {
        let queue = self.queue_of(record);
        queue.records += 1;
        queue.bytes += record.weight as usize;
    }

    fn queue_of<V>(&mut self, record: &Record<V>) -> &mut Queue {
        match (&record.held.value, record.is_proven.load(Relaxed)) {
            (None, _) => &mut self.absent,
            (Some(_), false) => &mut self.probation,
            (Some(_), true) => &mut self.proven,
        }
    }

    fn add_ghost(&mut self, hash: u32) {
        let values = self.probation.records + self.proven.records + 1;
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
