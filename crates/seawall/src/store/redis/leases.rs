//! Renews a process's leases in Redis, and ends them: with an entry, or without one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use redis::cmd;
use tokio::sync::{oneshot, watch};
use tokio::time::sleep;

use super::keys::Keys;
use super::log::{begin, script};
use crate::batch::Batcher;
use crate::redis::{Connection, Failure, Link, Script};
use crate::store::lease::{Grant, LeaseTable};
use crate::store::{LEASE_TIME, Lease, NewEntry, Tag};

static FILL: Script = Script::new(include_str!("fill.lua"));
static RENEW: Script = Script::new(include_str!("renew.lua"));
static WATCH: Script = script!("head.lua", "epoch.lua", "watched.lua", "watch.lua");

/// These limits keep each command to a few milliseconds of Redis's time.
pub(super) const MOST_KEYS: usize = 256;
pub(super) const MOST_TAGS: usize = 1000;
/// Lua would hash and copy every byte of a larger entry. Such an entry is *staged*: it is written
/// under another name, and the script renames it.
pub(super) const LARGEST_IN_A_SCRIPT: usize = 8 * 1024;
/// Waiters read a larger entry from Redis, because Redis disconnects a subscriber that lags.
const LARGEST_PUSHED: usize = 64 * 1024;
/// Only a process that dies halfway leaves a staged entry behind.
const STAGED_FOR: Duration = Duration::from_secs(30);
/// About 12 days. A tagged entry that is older may be loaded again, which watches its tags anew.
const LONGEST_WATCH: Duration = Duration::from_secs(1 << 20);
const PROBE_INTERVAL: Duration = Duration::from_millis(25);

/// A lease to end, with the entry to store if there is one.
type Fill = (Arc<Grant>, Option<NewEntry>);

pub(super) struct Leases {
    pub table: Arc<LeaseTable>,
    /// The name of the lease that was last waited for.
    pub awaited: watch::Sender<Vec<u8>>,
    link: Arc<Link>,
    keys: Arc<Keys>,
    fills: Batcher<(Fill, oneshot::Sender<Result<(), Failure>>)>,
}

impl Leases {
    pub fn new(table: Arc<LeaseTable>, link: Arc<Link>, keys: Arc<Keys>) -> Self {
        Self {
            table,
            awaited: watch::Sender::default(),
            link,
            keys,
            fills: Batcher::default(),
        }
    }

    pub async fn maintain(self: Arc<Self>) {
        let leases = self
            .table
            .maintain(|grants| self.renew(grants), |grants| self.release(grants));
        tokio::join!(leases, self.probe_while_waiting());
    }

    /// Loads that end at about the same time share their round trip.
    pub async fn fill(
        self: &Arc<Self>,
        lease: Lease,
        entry: Option<NewEntry>,
    ) -> Result<(), Failure> {
        let Some(grant) = lease.into_grant() else {
            return Ok(());
        };
        if !self.table.holds_any() && self.fills.len() == 0 {
            return self.end(&[(grant, entry)]).await;
        }
        let (sender, outcome) = oneshot::channel();
        if let Some(consumer) = self.fills.push([((grant, entry), sender)]) {
            let leases = Arc::clone(self);
            tokio::spawn(async move {
                // This lets the other loads that are ready to run add their fills.
                tokio::task::yield_now().await;
                let (fills, senders): (Vec<_>, Vec<_>) = consumer.take_all().into_iter().unzip();
                let outcome = leases.end(&fills).await;
                senders
                    .into_iter()
                    .for_each(|sender| _ = sender.send(outcome.clone()));
            });
        }
        // With no answer the runtime is stopping, and the lease runs out by itself.
        outcome.await.unwrap_or(Ok(()))
    }

    pub async fn release(&self, grants: Vec<Arc<Grant>>) {
        if !grants.is_empty() {
            let _ = self
                .end(&Vec::from_iter(
                    grants.into_iter().map(|grant| (grant, None)),
                ))
                .await;
        }
    }

    /// A waiter sends nothing, so it would not notice an outage. This probe finds the connection
    /// dead, and the loss of the connection wakes the waiter.
    async fn probe_while_waiting(&self) {
        let mut awaited = self.awaited.subscribe();
        while awaited.changed().await.is_ok() {
            sleep(PROBE_INTERVAL).await;
            while self.table.has_waiters() {
                let command = cmd("PTTL").arg(&*awaited.borrow_and_update()).clone();
                let _ = self.link.query::<i64>(&command).await;
                sleep(PROBE_INTERVAL).await;
            }
        }
    }

    async fn renew(&self, grants: Vec<Arc<Grant>>) -> Result<(), Failure> {
        let connection = self.link.connection().await?;
        let renew_some = async |grants: &[Arc<Grant>]| {
            let mut call = RENEW.call(&Vec::from_iter(grants.iter().map(|grant| &grant.lease_key)));
            call.arg(LEASE_TIME.as_millis());
            grants.iter().for_each(|grant| _ = call.arg(&*grant.token));
            connection.run::<()>(&call).await
        };
        let calls: Vec<_> = grants
            .chunks(connection.keys_per_call(MOST_KEYS))
            .map(renew_some)
            .collect();
        join_all(calls).await.into_iter().collect()
    }

    async fn end(&self, fills: &[Fill]) -> Result<(), Failure> {
        let connection = self.link.connection().await?;
        // Without this the entries are still right, but only for as long as the log remembers.
        if let Err(cause) = self.watch_tags(&connection, fills).await {
            tracing::debug!(%cause, "cannot watch the tags of new entries");
        }
        let groups = fills.chunk_by(|a, b| staged_entry(a).is_none() && staged_entry(b).is_none());
        let calls = groups.flat_map(|group| group.chunks(connection.keys_per_call(MOST_KEYS)));
        let calls: Vec<_> = calls.map(|fills| end_some(&connection, fills)).collect();
        join_all(calls).await.into_iter().collect()
    }

    async fn watch_tags(&self, connection: &Connection, fills: &[Fill]) -> Result<(), Failure> {
        // Entries whose lifetimes are within a factor of two share a call.
        let mut by_lifetime: BTreeMap<u64, BTreeSet<Tag>> = BTreeMap::new();
        for entry in fills
            .iter()
            .flat_map(|(_, entry)| entry)
            .filter(|entry| !entry.tags.is_empty())
        {
            // Waiters check the tags of an entry that is pushed to them, even if it is not kept.
            let seconds = (entry.keep + LEASE_TIME)
                .min(LONGEST_WATCH)
                .as_secs()
                .next_power_of_two();
            by_lifetime.entry(seconds).or_default().extend(&entry.tags);
        }
        for (seconds, tags) in by_lifetime {
            for tags in Vec::from_iter(tags).chunks(MOST_TAGS) {
                let mut call = begin(&WATCH, &self.keys.log, connection);
                call.arg(seconds * 1000);
                tags.iter().for_each(|tag| _ = call.arg(tag.0));
                connection.run::<()>(&call).await?;
            }
        }
        Ok(())
    }
}

fn staged_entry((_, entry): &Fill) -> Option<&[u8]> {
    let entry = entry
        .as_ref()
        .filter(|entry| entry.bytes.len() > LARGEST_IN_A_SCRIPT);
    entry.map(|entry| &*entry.bytes)
}

/// A staged entry comes alone.
async fn end_some(connection: &Connection, fills: &[Fill]) -> Result<(), Failure> {
    let (grant, _) = &fills[0];
    let staged = staged_entry(&fills[0])
        .map(|bytes| ([&grant.lease_key, &b"|"[..], &grant.token].concat(), bytes));
    let keys = fills
        .iter()
        .flat_map(|(grant, _)| [&grant.entry_key, &grant.lease_key]);
    let mut call = FILL.call(&Vec::from_iter(
        keys.chain(staged.as_ref().map(|(key, _)| key)),
    ));
    for (grant, entry) in fills {
        let bytes = entry.as_ref().filter(|_| staged.is_none());
        call.arg(&*grant.token)
            .arg(bytes.map_or(&[][..], |entry| &entry.bytes));
        match entry.as_ref().map(|entry| entry.keep) {
            None => call.arg("release"),
            Some(Duration::ZERO) => call.arg("delete"),
            Some(keep) => call.arg(keep.as_millis() + 1),
        };
    }
    let waiters = match staged {
        None => connection.run(&call).await?,
        Some((key, bytes)) => {
            let mut stage = redis::Cmd::with_capacity(5, key.len() + bytes.len() + 16);
            stage
                .arg("SET")
                .arg(key)
                .arg(bytes)
                .arg("PX")
                .arg(STAGED_FOR.as_millis());
            // If the first fails or is overtaken, the script finds nothing to store, and ends the lease.
            tokio::join!(biased; connection.query::<()>(&stage), connection.run(&call)).1?
        }
    };
    wake(connection, fills, waiters).await
}

/// Pushes each entry to its waiters. The script does not do this itself, because some services let
/// a script publish only to channels in the slot of its keys.
async fn wake(
    connection: &Connection,
    fills: &[Fill],
    waiters: Vec<(usize, String)>,
) -> Result<(), Failure> {
    let mut numbers: BTreeMap<(usize, &str), Vec<&str>> = BTreeMap::new();
    for (index, waiter) in &waiters {
        if let Some((inbox, number)) = waiter.rsplit_once('|') {
            numbers.entry((*index, inbox)).or_default().push(number);
        }
    }
    let mut pushes = Vec::new();
    for ((index, inbox), numbers) in numbers {
        let entry = fills
            .get(index.wrapping_sub(1))
            .and_then(|(_, entry)| entry.as_ref());
        let mut message =
            format!("wake:{}:{}:", numbers.join(","), u8::from(entry.is_some())).into_bytes();
        if let Some(entry) = entry.filter(|entry| entry.bytes.len() <= LARGEST_PUSHED) {
            message.extend_from_slice(&entry.bytes);
        }
        pushes.push(async move {
            connection
                .query::<()>(cmd("PUBLISH").arg(inbox).arg(message))
                .await
        });
    }
    try_join_all(pushes).await.map(drop)
}
