//! Ends the pause in grants early after a planned failover.
//!
//! `apply.lua` pauses whenever another server process takes over, since locks may have been lost.
//! A client that was connected to the old primary can find out that none was, and then tells the
//! script so. One such client is enough to end the pause for all.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::format::{Action, Operation};
use super::hashes::{Hash, Hashes};
use super::read::Page;
use crate::backoff::Backoff;
use crate::clock::Moment;
use crate::lock::backend::batch_sender::Apply;
use crate::lock::error::Result;
use crate::redis::{Connection, Handover, MOST_CLOCK_SKEW};

/// How long the servers get to finish a failover.
const LONGEST_HANDOVER: Duration = Duration::from_secs(5);

struct Previous {
    connection: Arc<Connection>,
    /// When the pause ends that its own server began with, if that is known. Until then, that server
    /// may lack locks itself, and having all its writes proves nothing.
    pause_end: Option<Moment>,
}

/// Runs for as long as the client, and looks at each new connection.
pub(super) async fn watch_connections(hashes: Arc<Hashes>) {
    let (link, mut previous) = (&hashes.link, None);
    loop {
        link.connected.notified().await;
        if let Some(new) = link.link.present()
            && link.settings.server.can_fail_over()
        {
            let pause_end = take_over(&hashes, previous, &new).await;
            previous = Some(Previous {
                connection: new,
                pause_end,
            });
        }
        _ = hashes.first_connection_checked.set(());
    }
}

/// Returns when the new server's pause ends, if that is known.
async fn take_over(
    hashes: &Hashes,
    previous: Option<Previous>,
    new: &Arc<Connection>,
) -> Option<Moment> {
    if let Some(Previous {
        connection: old,
        pause_end: Some(pause_end),
    }) = previous
    {
        if old.run_id() == new.run_id() {
            return Some(pause_end);
        }
        if pause_end <= Moment::now() {
            match timeout(LONGEST_HANDOVER, resume(hashes, &old, new)).await {
                Ok(Ok(true)) => return Some(Moment::PAST),
                outcome => tracing::debug!(?outcome, "the failover may have lost locks"),
            }
        }
    }
    // A client that may only read goes on without this.
    let stored = hashes.store_states(new).await;
    stored.ok().map(|()| hashes.link.pause_notice.end())
}

/// Ends the pause if no lock can be missing, and returns whether it did.
async fn resume(hashes: &Hashes, old: &Connection, new: &Arc<Connection>) -> Result<bool> {
    let mut backoff = Backoff::new(Duration::from_millis(5), Duration::from_millis(50));
    let mut released = Vec::new();
    loop {
        match new.handover_from(old).await {
            Handover::InProgress if new.end_cause().is_none() => backoff.wait().await,
            Handover::InProgress | Handover::Unproven => return Ok(false),
            Handover::Complete => break,
            Handover::OldPrimaryIntact => {
                for hash in &hashes.all {
                    released.extend(copy_holders(hashes, hash, old, new).await?);
                }
                // Had the old primary become a replica meanwhile, the copy could be incomplete.
                if new.handover_from(old).await < Handover::OldPrimaryIntact {
                    continue;
                }
                // Tokens come from the clock, and must pass those that the old primary gave out.
                sleep(MOST_CLOCK_SKEW).await;
                break;
            }
        }
    }
    let link = &hashes.link;
    hashes.lost_nothing.set(new, link.client.lease.length(), ());
    hashes.store_states(new).await?;
    link.pause_notice.clear();
    hashes.call_each(new, &released).await;
    link.client.claims.recheck_all();
    Ok(true)
}

/// Renews the old primary's holders on the new one, which stores those that it lacks.
///
/// Some have been released on the new primary since, and another client may be copying them too. So
/// this returns a release for each of this client's own, to send once the pause and the copying are over.
async fn copy_holders(
    hashes: &Hashes,
    hash: &Hash,
    old: &Connection,
    new: &Connection,
) -> Result<Vec<Operation>> {
    let (mut released, mut cursor) = (Vec::new(), 0);
    loop {
        let page = Page::scan(old, &hash.key, cursor).await?;
        let mut renewals = Vec::new();
        for (name, claim) in page.holders() {
            let time_left = Duration::from_micros(claim.expiry - page.read_at);
            let is_own = claim.client_id == hash.client_id.as_bytes();
            if is_own && !hashes.link.client.claims.contains(claim.serial) {
                released.push(Operation::on_stored(
                    Action::Release,
                    name,
                    claim,
                    time_left,
                ));
            } else {
                renewals.push(Operation::on_stored(Action::Renew, name, claim, time_left));
            }
        }
        for renewals in renewals.chunks(Hashes::LARGEST_BATCH) {
            let replies = hashes.call_each(new, renewals).await;
            replies.into_iter().try_for_each(|reply| reply.map(drop))?;
        }
        cursor = page.next;
        if cursor == 0 {
            return Ok(released);
        }
    }
}
