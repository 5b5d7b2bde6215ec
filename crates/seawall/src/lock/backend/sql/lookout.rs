//! One task for each client, which reads the queues that its waiters stand in.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use tokio::time::{Instant, timeout_at};

use super::row;
use super::table::Table;
use crate::lock::engine::Claim;
use crate::lock::error::Result;

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// Notifications can be lost without a sign.
const PAUSE_WHILE_NOTIFIED: Duration = Duration::from_secs(1);
const NAMES_PER_READ: usize = 500;

#[derive(Default)]
pub(super) struct Lookout {
    state: Mutex<State>,
    roused: Notify,
    /// Set when the first claim has to wait.
    pub needed: SetOnce<()>,
}

#[derive(Default)]
struct State {
    /// The serials of the claims that are not granted, by lock.
    waiting: HashMap<Arc<str>, HashSet<u64>>,
    changed: HashSet<Arc<str>>,
    is_notified: bool,
    has_newcomer: bool,
}

impl Lookout {
    /// Called before the claim's request is sent, so that no news of its lock is missed.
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

    /// A claim has to wait.
    pub fn rouse(&self) {
        _ = self.needed.set(());
        self.state.lock().has_newcomer = true;
        self.roused.notify_one();
    }

    pub fn changed(&self, name: &str) {
        let State {
            waiting, changed, ..
        } = &mut *self.state.lock();
        if let Some((name, _)) = waiting.get_key_value(name) {
            changed.insert(name.clone());
            self.roused.notify_one();
        }
    }

    #[cfg(feature = "postgres")]
    pub fn set_notified(&self, is_notified: bool) {
        let mut state = self.state.lock();
        state.is_notified = is_notified;
        state.changed = state.waiting.keys().cloned().collect();
        self.roused.notify_one();
    }

    /// Looks at a lock when told of a change, and at all of them after ever longer pauses.
    pub async fn keep_watch(&self, table: &Table) {
        let (mut pause, mut last_round) = (FIRST_PAUSE, Instant::now());
        loop {
            let (is_idle, is_notified) = {
                let state = self.state.lock();
                (state.waiting.is_empty(), state.is_notified)
            };
            let due = last_round
                + if is_notified {
                    PAUSE_WHILE_NOTIFIED
                } else {
                    pause
                };
            if is_idle {
                self.roused.notified().await;
                last_round = Instant::now();
            } else {
                _ = timeout_at(due, self.roused.notified()).await;
            }

            let is_round = !is_idle && Instant::now() >= due;
            let names: Vec<Arc<str>> = {
                let state = &mut *self.state.lock();
                if std::mem::take(&mut state.has_newcomer) {
                    pause = FIRST_PAUSE;
                }
                if is_round {
                    state.changed.extend(state.waiting.keys().cloned());
                }
                state.changed.drain().collect()
            };
            let began = Instant::now();
            for names in names.chunks(NAMES_PER_READ) {
                if let Err(error) = self.look(table, names).await {
                    tracing::debug!(%error, "the queues of locks could not be read");
                    break;
                }
            }
            if is_round {
                // Never more than half of a connection's time, however many locks are awaited.
                pause = LONGEST_PAUSE.min(pause * 5 / 4).max(began.elapsed());
                last_round = Instant::now();
            }
        }
    }

    /// Expired claims count until a request has deleted them, since they might yet be renewed.
    async fn look(&self, table: &Table, names: &[Arc<str>]) -> Result<()> {
        let read = table.sql.read(names.iter().map(|name| &**name));
        let mut rows = table.run(read).await?;
        for holder in row::queues(&mut rows).flat_map(row::holders) {
            let is_own = holder.client == table.sql.id && !holder.revoked;
            if is_own && self.remove(&holder.name, holder.serial) {
                table.sql.client.claims.granted(holder.serial, holder.place);
            }
        }
        Ok(())
    }
}
