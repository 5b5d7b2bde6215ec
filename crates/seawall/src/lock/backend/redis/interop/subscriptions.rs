//! The waiters of one client, and the subscriptions that it has for as long as they wait.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::backoff::Backoff;
use crate::lock::claim::Claim;
use crate::redis::{Connection, Failure, Link};

#[derive(Default)]
pub(super) struct Subscriptions {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// By channel, and then by serial.
    waiters: HashMap<String, HashMap<u64, Arc<Claim>>>,
    /// Channels that have gained their first waiter, or lost their last.
    changed_channels: HashSet<String>,
}

impl Subscriptions {
    pub fn is_empty(&self) -> bool {
        self.state.lock().waiters.is_empty()
    }

    /// A new waiter is woken once its channel is subscribed, since it may have missed a release.
    pub fn add(&self, channel: String, claim: &Arc<Claim>) {
        let mut state = self.state.lock();
        let waiters = state.waiters.entry(channel.clone()).or_default();
        if waiters.insert(claim.serial, claim.clone()).is_some() {
            return;
        }
        if waiters.len() > 1 {
            return claim.wake();
        }
        state.changed_channels.insert(channel);
        self.changed.notify_one();
    }

    /// Returns whether others still wait on the channel.
    pub fn remove(&self, channel: String, claim: &Claim) -> bool {
        let mut state = self.state.lock();
        let Some(waiters) = state.waiters.get_mut(&channel) else {
            return false;
        };
        waiters.remove(&claim.serial);
        if !waiters.is_empty() {
            return true;
        }
        state.waiters.remove(&channel);
        state.changed_channels.insert(channel);
        self.changed.notify_one();
        false
    }

    pub fn wake(&self, channel: &str) {
        if let Some(waiters) = self.state.lock().waiters.get(channel) {
            waiters.values().for_each(|claim| claim.wake());
        }
    }

    /// Has the subscriptions made again if the connection is a new one.
    pub fn refresh(&self) {
        self.changed.notify_one();
    }

    /// One task sends every SUBSCRIBE and UNSUBSCRIBE, so that those for one channel stay in order.
    pub async fn keep_subscribed(&self, link: &Link) {
        let mut subscribed_on = Weak::new();
        let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(250));
        loop {
            self.changed.notified().await;
            while self.send_changes(link, &mut subscribed_on).await.is_err() {
                backoff.wait().await;
            }
            backoff.reset();
        }
    }

    async fn send_changes(
        &self,
        link: &Link,
        subscribed_on: &mut Weak<Connection>,
    ) -> Result<(), Failure> {
        let connection = link.connection().await?;
        let changes: Vec<(bool, String)> = {
            let State {
                waiters,
                changed_channels,
            } = &mut *self.state.lock();
            if subscribed_on.as_ptr() != Arc::as_ptr(&connection) {
                *subscribed_on = Arc::downgrade(&connection);
                changed_channels.extend(waiters.keys().cloned());
            }
            let change = |channel| (waiters.contains_key(&channel), channel);
            changed_channels.drain().map(change).collect()
        };
        let send = async |(is_wanted, channel): (bool, String)| {
            let mut command = redis::cmd(if is_wanted {
                "SUBSCRIBE"
            } else {
                "UNSUBSCRIBE"
            });
            match connection.query::<()>(command.arg(&channel)).await {
                // Without the right to subscribe, waiters fall back on their timers.
                Ok(()) | Err(Failure::Refused(_)) => self.wake(&channel),
                Err(failure) => return Err(failure),
            }
            Ok(())
        };
        let sends: Vec<_> = changes.into_iter().map(send).collect();
        let outcome = try_join_all(sends).await.map(drop);
        outcome.inspect_err(|_| *subscribed_on = Weak::new())
    }
}
