//! Ends the pause in grants early after a planned failover.
//!
//! `apply.lua` pauses whenever another server process takes over, since locks may have been lost.
//! A client that was connected to the old primary can find out that none was, and then tells the
//! script so. One such client is enough to end the pause for all.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::format::{Action, Operation, StoredClaim};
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
    let (link, mut previous) = (&hashes.link, None::<Previous>);
    let mut _clean_up = None;
    loop {
        link.connected.notified().await;
        if let Some(new) = link.link.present()
            && link.settings.server.can_fail_over()
        {
            let is_replaced = |old: &Previous| old.connection.run_id() != new.run_id();
            let has_failed_over = previous.as_ref().is_some_and(is_replaced);
            let pause_end = settle_pause(&hashes, previous, &new).await;
            if has_failed_over {
                let task = clean_up(hashes.clone(), new.clone(), pause_end);
                _clean_up = Some(AbortOnDropHandle::new(tokio::spawn(task)));
            }
            previous = Some(Previous {
                connection: new,
                pause_end,
            });
        }
        _ = hashes.first_connection_checked.set(());
    }
}

/// Ends the new server's pause if it can. Returns the time at which the pause ends, if that is known.
async fn settle_pause(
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
            match timeout(LONGEST_HANDOVER, try_end_pause(hashes, &old, new)).await {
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
async fn try_end_pause(hashes: &Hashes, old: &Connection, new: &Arc<Connection>) -> Result<bool> {
    let mut backoff = new_backoff();
    loop {
        match new.handover_from(old).await {
            Handover::InProgress if new.end_cause().is_none() => backoff.wait().await,
            Handover::InProgress | Handover::Unproven => return Ok(false),
            Handover::Complete => break,
            Handover::OldPrimaryIntact => {
                copy_holders(hashes, old, new).await?;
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
    Ok(true)
}

/// Renews the old primary's holders on the new one, which stores those that it lacks.
async fn copy_holders(hashes: &Hashes, old: &Connection, new: &Connection) -> Result<()> {
    let renewal = |_: &Hash, name: &str, claim: &StoredClaim, time_left| {
        (claim.grant > 0).then(|| Operation::on_stored(Action::Renew, name, claim, time_left))
    };
    call_in_batches(
        hashes,
        new,
        &operations_on_claims(hashes, old, renewal).await?,
    )
    .await
}

/// A claim is stored again only during the pause. If this client has not ended that, another may still be
/// copying holders, so this looks once more when that must be over.
async fn clean_up(hashes: Arc<Hashes>, new: Arc<Connection>, pause_end: Option<Moment>) {
    let release = || timeout(LONGEST_HANDOVER, release_ended_claims(&hashes, &new));
    _ = release().await;
    if pause_end != Some(Moment::PAST) {
        sleep(LONGEST_HANDOVER).await;
        _ = release().await;
    }
}

/// Releases the claims that this client has ended and the new primary still has. The release of such a
/// claim went only to the old primary, or a copy or a late renewal stored the claim again after it.
async fn release_ended_claims(hashes: &Hashes, new: &Connection) -> Result<()> {
    let claims = &hashes.link.client.claims;
    if claims.total_made() == 0 {
        return Ok(());
    }
    let release = |hash: &Hash, name: &str, claim: &StoredClaim, time_left| {
        (claim.client_id == hash.client_id.as_bytes() && claims.has_ended(claim.serial))
            .then(|| Operation::on_stored(Action::Release, name, claim, time_left))
    };
    let (mut releases, mut backoff) = (
        operations_on_claims(hashes, new, release).await?,
        new_backoff(),
    );
    while !releases.is_empty() {
        // An `unlock` that is under way goes first, or it would find its claim gone and report a loss.
        let due = releases.extract_if(.., |release| !claims.contains(release.serial));
        call_in_batches(hashes, new, &Vec::from_iter(due)).await?;
        backoff.wait().await;
    }
    Ok(())
}

/// Collects an operation for any of a server's claims that have not expired. `operation` gets the
/// claim's hash, the name of its lock, the claim, and the time that it has left.
async fn operations_on_claims(
    hashes: &Hashes,
    server: &Connection,
    operation: impl Fn(&Hash, &str, &StoredClaim, Duration) -> Option<Operation>,
) -> Result<Vec<Operation>> {
    let mut operations = Vec::new();
    for hash in &hashes.all {
        let mut cursor = 0;
        loop {
            let page = Page::scan(server, &hash.key, cursor).await?;
            for (name, claim) in page.live_claims() {
                let time_left = Duration::from_micros(claim.expiry - page.read_at);
                operations.extend(operation(hash, name, claim, time_left));
            }
            cursor = page.next;
            if cursor == 0 {
                break;
            }
        }
    }
    Ok(operations)
}

async fn call_in_batches(
    hashes: &Hashes,
    server: &Connection,
    operations: &[Operation],
) -> Result<()> {
    for batch in operations.chunks(Hashes::LARGEST_BATCH) {
        let replies = hashes.call_each(server, batch).await;
        replies.into_iter().try_for_each(|reply| reply.map(drop))?;
    }
    Ok(())
}

fn new_backoff() -> Backoff {
    Backoff::new(Duration::from_millis(5), Duration::from_millis(50))
}
