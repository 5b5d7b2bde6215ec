//! One task for each client, which reads the queues of the locks that its claims wait for, and tells
//! the waiters that have been granted.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use tokio::time::{Instant, timeout_at};

use super::row;
use super::table::Table;
use crate::lock::claim::Claim;
use crate::lock::error::Result;

const FIRST_INTERVAL: Duration = Duration::from_millis(1);
const LONGEST_INTERVAL: Duration = Duration::from_millis(50);
/// Notifications can be lost without a sign, so polling never stops altogether.
const INTERVAL_WHILE_NOTIFIED: Duration = Duration::from_secs(1);
const NAMES_PER_READ: usize = 500;

#[derive(Default)]
pub(super) struct QueuePoller {
    state: Mutex<State>,
    wake: Notify,
    /// Set when the first claim has to wait.
    pub needed: SetOnce<()>,
}

#[derive(Default)]
struct State {
    /// The serials of the claims that are not granted, by lock.
    waiting: HashMap<Arc<str>, HashSet<u64>>,
    /// The locks whose queues should be read next.
    changed: HashSet<Arc<str>>,
    /// Whether PostgreSQL's notifications are known to arrive.
    is_notified: bool,
    has_new_waiter: bool,
}

impl QueuePoller {
    /// Called before the claim's request is sent, so that no change of its lock is missed.
    pub fn add(&self, claim: &Claim) {
        let waiting = &mut self.state.lock().waiting;
        let serials = waiting.entry(claim.name.clone()).or_default();
        serials.insert(claim.serial);
    }

    /// Returns whether the claim was there.
    pub fn remove(&self, name: &str, serial: u64) -> bool {
        let waiting = &mut self.state.lock().waiting;
        let removed = waiting.get_mut(name).is_some_and(|s| s.remove(&serial));
        if waiting.get(name).is_some_and(HashSet::is_empty) {
            waiting.remove(name);
        }
        removed
    }

    /// Called when a request has found that its claim has to wait.
    pub fn start_waiting(&self) {
        _ = self.needed.set(());
        self.state.lock().has_new_waiter = true;
        self.wake.notify_one();
    }

    pub fn changed(&self, name: &str) {
        let State {
            waiting, changed, ..
        } = &mut *self.state.lock();
        if let Some((name, _)) = waiting.get_key_value(name) {
            changed.insert(name.clone());
            self.wake.notify_one();
        }
    }

    #[cfg(feature = "postgres")]
    pub fn set_notified(&self, is_notified: bool) {
        let mut state = self.state.lock();
        state.is_notified = is_notified;
        state.changed = state.waiting.keys().cloned().collect();
        self.wake.notify_one();
    }

    /// Reads a lock's queue when told of a change, and all the queues at growing intervals.
    pub async fn run(&self, table: &Table) {
        let mut waiting_since = Instant::now();
        let (mut interval, mut last_poll) = (FIRST_INTERVAL, Instant::now());
        loop {
            let (is_idle, is_notified) = {
                let state = self.state.lock();
                (state.waiting.is_empty(), state.is_notified)
            };
            let due = last_poll
                + if is_notified {
                    INTERVAL_WHILE_NOTIFIED
                } else {
                    interval
                };
            if is_idle {
                self.wake.notified().await;
                last_poll = Instant::now();
            } else {
                _ = timeout_at(due, self.wake.notified()).await;
            }

            let polls_all = !is_idle && Instant::now() >= due;
            let names: Vec<Arc<str>> = {
                let state = &mut *self.state.lock();
                if std::mem::take(&mut state.has_new_waiter) {
                    (interval, waiting_since) = (FIRST_INTERVAL, Instant::now());
                }
                if polls_all {
                    state.changed.extend(state.waiting.keys().cloned());
                }
                state.changed.drain().collect()
            };
            let began = Instant::now();
            for names in names.chunks(NAMES_PER_READ) {
                if let Err(error) = self.read_queues(table, names).await {
                    tracing::debug!(%error, "the queues of locks could not be read");
                    break;
                }
            }
            if polls_all {
                // A hand-over is seen late by up to the interval, so that stays a small part of the
                // time waited so far. Polling takes at most half of one connection's time.
                interval = (waiting_since.elapsed() / 5)
                    .clamp(FIRST_INTERVAL, LONGEST_INTERVAL)
                    .max(began.elapsed());
                last_poll = Instant::now();
            }
        }
    }

    /// Expired claims count until a request has deleted them, since they might yet be renewed.
    async fn read_queues(&self, table: &Table, names: &[Arc<str>]) -> Result<()> {
        let read = table.sql.read(names.iter().map(|name| &**name));
        let mut rows = table.run(read).await?;
        for holder in row::queues(&mut rows).flat_map(row::holders) {
            let is_own = holder.client == table.sql.id && !holder.revoked;
            if is_own && self.remove(&holder.name, holder.serial) {
                table.sql.client.claims.grant(holder.serial, holder.place);
            }
        }
        Ok(())
    }
}
