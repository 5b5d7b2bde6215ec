//! A claim's position in its queue, and the task that tells a waiter when it holds the lock.

use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;
use zookeeper_client::{Client, Error, OneshotWatcher};

use super::child::Child;
use super::node::CreatedNode;
use super::queue;
use crate::lock::backend::IfBusy;
use crate::lock::backend::queue::check_can_join;
use crate::lock::claim::Claim;
use crate::lock::claim_table::ClaimTable;
use crate::lock::error::LockError;

pub(super) enum Position {
    Holding,
    /// With a watch on what the claim waits for, if it waits.
    Behind(Option<OneshotWatcher>),
    /// The claim may not join this queue.
    Rejected(LockError),
    Gone,
}

pub(super) async fn position(
    zk: &Client,
    created_node: &CreatedNode,
    mut children: Vec<String>,
    if_busy: IfBusy,
) -> Result<Position, Error> {
    let (lock, name) = created_node
        .path
        .rsplit_once('/')
        .expect("a claim is a child");
    loop {
        match queue::ordered(zk, lock, &children).await {
            Err(Error::NoNode) => {}
            Err(error) => return Err(error),
            Ok(mut queue) => {
                let Some(at) = queue.iter().position(|child| child.name == name) else {
                    return Ok(Position::Gone);
                };
                queue.truncate(at + 1);
                // Every claim ahead is checked, not only the first. One that is itself rejected stays in
                // the queue for a moment, and might become the first.
                let may_follow =
                    |ahead: &Child| check_can_join(queue[at].mode, Some(ahead.mode), at);
                if let Err(error) = queue[..at].iter().try_for_each(may_follow) {
                    return Ok(Position::Rejected(error));
                }
                if queue::holders(&queue) > at {
                    return Ok(Position::Holding);
                }
                if if_busy == IfBusy::GiveUp {
                    return Ok(Position::Behind(None));
                }
                if let Some(watcher) = queue::watch(zk, lock, &queue).await? {
                    return Ok(Position::Behind(Some(watcher)));
                }
            }
        }
        children = zk.list_children(lock).await?;
    }
}

/// The task only reads, so a hand-over costs no write beyond the release.
pub(super) fn watch_until_granted(
    zk: Client,
    created_node: CreatedNode,
    mut watcher: OneshotWatcher,
    (claims, claim): (Arc<ClaimTable>, Arc<Claim>),
) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        let (lock, _) = created_node
            .path
            .rsplit_once('/')
            .expect("a claim is a child");
        loop {
            watcher.changed().await;
            let recheck = async {
                let children = zk.list_children(lock).await?;
                position(&zk, &created_node, children, IfBusy::Wait).await
            };
            match recheck.await {
                Ok(Position::Behind(Some(next))) => watcher = next,
                Ok(Position::Holding) => return claims.grant(claim.serial, created_node.grant),
                _ => return claim.wake(),
            }
        }
    }))
}
