//! Where a claim stands, and the task that tells it when its turn has come.

use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;
use zookeeper_client::{Client, Error, OneshotWatcher};

use super::child::Child;
use super::node::Placed;
use super::queue;
use crate::lock::LockError;
use crate::lock::backend::IfBusy;
use crate::lock::backend::queue::check_entry;
use crate::lock::engine::{Claim, Claims};

pub(super) enum Position {
    Holding,
    /// With a watch on what the claim waits for, if it waits.
    Behind(Option<OneshotWatcher>),
    /// The claim may not join this queue.
    Barred(LockError),
    Gone,
}

pub(super) async fn position(
    zk: &Client,
    placed: &Placed,
    mut children: Vec<String>,
    if_busy: IfBusy,
) -> Result<Position, Error> {
    let (lock, name) = placed.path.rsplit_once('/').expect("a claim is a child");
    loop {
        match queue::ordered(zk, lock, &children).await {
            Err(Error::NoNode) => {}
            Err(error) => return Err(error),
            Ok(mut queue) => {
                let Some(at) = queue.iter().position(|child| child.name == name) else {
                    return Ok(Position::Gone);
                };
                queue.truncate(at + 1);
                // All of them, since one that is barred stays for a moment, and might be first soon.
                let may_follow = |ahead: &Child| check_entry(queue[at].mode, Some(ahead.mode), at);
                if let Err(error) = queue[..at].iter().try_for_each(may_follow) {
                    return Ok(Position::Barred(error));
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

/// Only reads, so a hand-over costs no write beyond the release.
pub(super) fn follow(
    zk: Client,
    placed: Placed,
    mut watcher: OneshotWatcher,
    (claims, claim): (Arc<Claims>, Arc<Claim>),
) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        let (lock, _) = placed.path.rsplit_once('/').expect("a claim is a child");
        loop {
            watcher.changed().await;
            let look = async {
                let children = zk.list_children(lock).await?;
                position(&zk, &placed, children, IfBusy::Wait).await
            };
            match look.await {
                Ok(Position::Behind(Some(next))) => watcher = next,
                Ok(Position::Holding) => return claims.granted(claim.serial, placed.grant),
                _ => return claim.nudge(),
            }
        }
    }))
}
