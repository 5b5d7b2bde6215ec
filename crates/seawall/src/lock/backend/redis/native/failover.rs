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
                Ok(Ok(Some(own_copies))) => {
                    _ = timeout(LONGEST_HANDOVER, release_ended(hashes, new, own_copies)).await;
                    return Some(Moment::PAST);
                }
                Ok(Err(cause)) => tracing::debug!(%cause, "cannot check the failover"),
                _ => tracing::debug!("the failover may have lost locks"),
            }
        }
    }
    // A client that may only read goes on without this.
    let stored = hashes.store_states(new).await;
    stored.ok().map(|()| hashes.link.pause_notice.end())
}

/// Ends the pause if no lock can be missing. If it did, it returns a release for each of this client's
/// claims that was copied.
async fn resume(
    hashes: &Hashes,
    old: &Connection,
    new: &Arc<Connection>,
) -> Result<Option<Vec<Operation>>> {
    let mut backoff = new_backoff();
    let mut own_copies = Vec::new();
    loop {
        match new.handover_from(old).await {
            Handover::InProgress if new.end_cause().is_none() => backoff.wait().await,
            Handover::InProgress | Handover::Unproven => return Ok(None),
            Handover::Complete => break,
            Handover::OldPrimaryIntact => {
                for hash in &hashes.all {
                    own_copies.extend(copy_holders(hashes, hash, old, new).await?);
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
    link.client.claims.recheck_all();
    Ok(Some(own_copies))
}

/// Releases the copies of claims that this client has let go of. A claim's own release may have
/// reached the new primary before a copy did, whether this client made the copy or another one.
///
/// Nothing is copied after the pause, so a claim that ends from now on needs no help.
async fn release_ended(hashes: &Hashes, new: &Connection, mut releases: Vec<Operation>) {
    let claims = &hashes.link.client.claims;
    releases.retain(|release| claims.has_ended(release.serial));
    let mut backoff = new_backoff();
    while !releases.is_empty() {
        // An `unlock` that is under way goes first, or it would find its claim gone and report a loss.
        let due = releases.extract_if(.., |release| !claims.contains(release.serial));
        hashes.call_each(new, &Vec::from_iter(due)).await;
        backoff.wait().await;
    }
}

fn new_backoff() -> Backoff {
    Backoff::new(Duration::from_millis(5), Duration::from_millis(50))
}

/// Renews the old primary's holders on the new one, which stores those that it lacks.
/// Returns a release for each that is this client's own.
async fn copy_holders(
    hashes: &Hashes,
    hash: &Hash,
    old: &Connection,
    new: &Connection,
) -> Result<Vec<Operation>> {
    let (mut releases, mut cursor) = (Vec::new(), 0);
    loop {
        let page = Page::scan(old, &hash.key, cursor).await?;
        let mut renewals = Vec::new();
        for (name, claim) in page.holders() {
            let time_left = Duration::from_micros(claim.expiry - page.read_at);
            let operation = |action| Operation::on_stored(action, name, claim, time_left);
            renewals.push(operation(Action::Renew));
            if claim.client_id == hash.client_id.as_bytes() {
                releases.push(operation(Action::Release));
            }
        }
        for renewals in renewals.chunks(Hashes::LARGEST_BATCH) {
            let replies = hashes.call_each(new, renewals).await;
            replies.into_iter().try_for_each(|reply| reply.map(drop))?;
        }
        cursor = page.next;
        if cursor == 0 {
            return Ok(releases);
        }
    }
}
