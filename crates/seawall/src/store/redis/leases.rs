//! Renews a process's leases together, and ends them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::entries::MOST_KEYS;
use crate::redis::{Connection, Failure, Link, Script};
use crate::store::lease::{Grant, LeaseTable};
use crate::store::{Keep, LEASE_TIME};

static FILL: Script = Script::new(include_str!("fill.lua"));
static RENEW: Script = Script::new(include_str!("renew.lua"));

/// One script call carries at most this much beyond its first entry.
const FILL_BYTES: usize = 1024 * 1024;
/// Lua would hash and copy every byte of a larger entry, so that gets a `SET` of its own. Nor is it
/// pushed to waiters.
const LARGEST_IN_A_SCRIPT: usize = 64 * 1024;
/// Only a process that dies halfway leaves a staged entry behind.
const STAGED_FOR: Duration = Duration::from_secs(30);
const SOUNDING: Duration = Duration::from_millis(25);

type Ending = (Arc<Grant>, Option<(Vec<u8>, Keep)>);
type Sent = Arc<SetOnce<Result<(), Failure>>>;

pub(super) async fn tend(link: Arc<Link>, leases: Arc<LeaseTable>) {
    tokio::join!(
        tend_leases(&link, &leases),
        sound_for_waiters(&link, &leases)
    );
}

/// A waiter sends nothing, so would not notice an outage. Losing the connection wakes it.
async fn sound_for_waiters(link: &Link, leases: &LeaseTable) {
    let mut awaited = leases.awaited.subscribe();
    while awaited.changed().await.is_ok() {
        sleep(SOUNDING).await;
        while leases.has_waiters() {
            let command = redis::cmd("PTTL")
                .arg(&*awaited.borrow_and_update())
                .clone();
            let _ = link.query::<i64>(&command).await;
            sleep(SOUNDING).await;
        }
    }
}

async fn tend_leases(link: &Link, leases: &LeaseTable) {
    let mut renewals = interval(LEASE_TIME / 4);
    renewals.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = renewals.tick() => renew(link, leases).await,
            () = leases.has_abandoned.notified() => {
                let grants = std::mem::take(&mut *leases.abandoned.lock());
                release(link, grants).await;
            }
        }
    }
}

async fn renew(link: &Link, leases: &LeaseTable) {
    let grants: Vec<_> = leases.held.lock().values().cloned().collect();
    if grants.is_empty() {
        return;
    }
    // A lease that cannot be renewed runs out, which costs a second load at worst.
    if let Ok(connection) = link.connection().await {
        let calls = grants.chunks(connection.keys_per_call(MOST_KEYS));
        join_all(calls.map(|grants| renew_some(&connection, grants))).await;
    }
}

async fn renew_some(connection: &Connection, grants: &[Arc<Grant>]) -> Result<(), Failure> {
    let keys: Vec<_> = grants.iter().map(|grant| &grant.lease_key).collect();
    let mut call = RENEW.call(&keys);
    call.arg(LEASE_TIME.as_millis());
    for grant in grants {
        call.arg(&grant.token);
    }
    connection.run(&call).await
}

pub(super) async fn release(link: &Link, grants: Vec<Arc<Grant>>) {
    // A lease that cannot be released runs out.
    let _ = end(link, grants.into_iter().map(|g| (g, None)).collect()).await;
}

/// Lets the fills of loads that end together, as those of a batch do, share their calls.
#[derive(Default)]
pub(super) struct Fills(Mutex<(Vec<Ending>, Sent)>);

impl Fills {
    pub async fn send(
        self: &Arc<Self>,
        link: &Arc<Link>,
        endings: impl Iterator<Item = Ending>,
    ) -> Result<(), Failure> {
        let (is_first, outcome) = {
            let (gathered, outcome) = &mut *self.0.lock();
            let is_first = gathered.is_empty();
            gathered.extend(endings);
            (is_first, Arc::clone(outcome))
        };
        if is_first {
            let (fills, link) = (Arc::clone(self), Arc::clone(link));
            tokio::spawn(async move {
                tokio::task::yield_now().await;
                let (endings, outcome) = std::mem::take(&mut *fills.0.lock());
                let _ = outcome.set(end(&link, endings).await);
            });
        }
        outcome.wait().await.clone()
    }
}

async fn end(link: &Link, endings: Vec<Ending>) -> Result<(), Failure> {
    if endings.is_empty() {
        return Ok(());
    }
    let connection = link.connection().await?;
    let is_large = |(_, entry): &Ending| size(entry) > LARGEST_IN_A_SCRIPT;
    let most_keys = connection.keys_per_call(MOST_KEYS);
    let (mut count, mut bytes) = (1, 0);
    let share_a_call = |before: &Ending, next: &Ending| {
        count += 1;
        bytes += size(&next.1);
        let fits =
            count <= most_keys && bytes <= FILL_BYTES && !is_large(before) && !is_large(next);
        if !fits {
            (count, bytes) = (1, 0);
        }
        fits
    };
    let calls = endings.chunk_by(share_a_call);
    let outcomes = join_all(calls.map(|endings| end_some(&connection, endings))).await;
    outcomes.into_iter().collect()
}

async fn end_some(connection: &Connection, endings: &[Ending]) -> Result<(), Failure> {
    let staged = match endings {
        [(grant, Some((entry, _)))] if entry.len() > LARGEST_IN_A_SCRIPT => {
            Some(([&grant.lease_key[..], b"|", &grant.token].concat(), entry))
        }
        _ => None,
    };
    let staged_key = staged.as_ref().map(|(key, _)| key);
    let keys = endings
        .iter()
        .flat_map(|(grant, _)| [&grant.entry_key, &grant.lease_key]);
    let mut call = FILL.call(&keys.chain(staged_key).collect::<Vec<_>>());
    for (grant, entry) in endings {
        call.arg(&grant.token);
        match entry {
            None => call.arg(""),
            Some(_) if staged.is_some() => call.arg("staged"),
            Some((entry, _)) => call.arg(entry),
        };
        match entry {
            None | Some((_, Keep::Not)) => call.arg("not"),
            Some((_, Keep::Forever)) => call.arg("forever"),
            Some((_, Keep::For(span))) => call.arg(span.as_millis() + 1),
        };
    }
    let Some((key, entry)) = &staged else {
        return connection.run(&call).await;
    };
    let mut stage = redis::Cmd::with_capacity(5, key.len() + entry.len() + 16);
    stage.arg("SET").arg(key).arg(entry);
    stage.arg("PX").arg(STAGED_FOR.as_millis());
    // If the first fails or is overtaken, the script finds nothing to store, and ends the lease.
    tokio::join!(biased; connection.query::<()>(&stage), connection.run(&call)).1
}

fn size(entry: &Option<(Vec<u8>, Keep)>) -> usize {
    entry.as_ref().map_or(0, |(entry, _)| entry.len())
}
