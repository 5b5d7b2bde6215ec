//! Reading a lock's queue, and waiting for it to move.

use std::collections::HashSet;

use futures_util::future::try_join_all;
use zookeeper_client::{Client, Error, OneshotWatcher, Stat};

use super::child::{self, Child};
use crate::lock::backend::queue::count_holders;
use crate::lock::info::LockMode;

/// The claims among the `children` of `lock`, first in line first.
pub(super) async fn ordered(
    zk: &Client,
    lock: &str,
    children: &[String],
) -> Result<Vec<Child>, Error> {
    let mut queue: Vec<_> = children.iter().filter_map(|c| Child::parse(c)).collect();
    queue.sort_by_key(|child| child.sequence);
    if !queue.iter().any(Child::is_past_wrap) {
        return Ok(queue);
    }
    let listed = queue.len();
    let mut nodes = read(zk, lock, queue).await?;
    // A node that has gone may have been replaced by a downgrade, so the caller must list them again.
    if nodes.len() < listed {
        return Err(Error::NoNode);
    }
    nodes.sort_by_cached_key(|(_, data, stat)| child::grant(data, stat));
    Ok(nodes.into_iter().map(|(child, ..)| child).collect())
}

/// Adds each child's data, and leaves out those that have gone.
pub(super) async fn read(
    zk: &Client,
    lock: &str,
    queue: Vec<Child>,
) -> Result<Vec<(Child, Vec<u8>, Stat)>, Error> {
    let read = |child: Child| {
        let node = zk.get_data(&format!("{lock}/{}", child.name));
        async move {
            match node.await {
                Err(Error::NoNode) => Ok(None),
                node => node.map(|(data, stat)| Some((child, data, stat))),
            }
        }
    };
    let nodes = try_join_all(queue.into_iter().map(read)).await?;
    Ok(nodes.into_iter().flatten().collect())
}

pub(super) fn holders(queue: &[Child]) -> usize {
    count_holders(queue.iter().map(|child| child.mode))
}

/// Watches what the last claim of `queue` waits for. `None` if that has changed already.
pub(super) async fn watch(
    zk: &Client,
    lock: &str,
    queue: &[Child],
) -> Result<Option<OneshotWatcher>, Error> {
    let Some((waiter, ahead)) = queue.split_last() else {
        return Ok(None);
    };
    let conflicts = |other: &&Child| waiter.mode.is_exclusive() || other.mode.is_exclusive();
    match (waiter.mode, ahead.iter().rfind(conflicts)) {
        // The permits can come from any claim ahead.
        (LockMode::Permits { .. }, _) | (_, None) => {
            let (children, watcher) = zk.list_and_watch_children(lock).await?;
            let children: HashSet<_> = children.into_iter().collect();
            let is_unchanged = ahead.iter().all(|child| children.contains(&child.name));
            Ok(is_unchanged.then_some(watcher))
        }
        (_, Some(predecessor)) => {
            let path = format!("{lock}/{}", predecessor.name);
            match zk.get_and_watch_data(&path).await {
                Ok((_, _, watcher)) => Ok(Some(watcher)),
                Err(Error::NoNode) => Ok(None),
                Err(error) => Err(error),
            }
        }
    }
}
