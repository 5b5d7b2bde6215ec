//! Reading a lock's holders and waiters, and revoking them.

use std::time::{Duration, SystemTime};

use zookeeper_client::{Client, Error};

use super::child::{self, Child, NodeData, REVOKED};
use super::node::FIRST_VERSION;
use super::queue;
use crate::lock::backend::queue::count_holders;
use crate::lock::info::ClaimInfo;
use crate::lock::token::first_token;

/// A busy lock may change hands during every attempt to read it.
const MAX_ATTEMPTS: u32 = 3;

#[derive(Default)]
pub(super) struct Inspection {
    /// First in line first.
    pub claims: Vec<InspectedClaim>,
    /// The paths of the other children.
    pub other_children: Vec<String>,
}

pub(super) struct InspectedClaim {
    pub path: String,
    pub info: ClaimInfo,
    /// `None` for Curator's nodes, which do not record it.
    pub lease: Option<Duration>,
}

pub(super) async fn inspect(zk: &Client, lock: &str) -> Result<Inspection, Error> {
    let mut attempts = 0;
    let (children, nodes) = loop {
        attempts += 1;
        let children = match zk
            .list_children(if lock.is_empty() { "/" } else { lock })
            .await
        {
            Err(Error::NoNode) => return Ok(Inspection::default()),
            children => children?,
        };
        let queue = match queue::ordered(zk, lock, &children).await {
            Err(Error::NoNode) => continue,
            queue => queue?,
        };
        let listed = queue.len();
        let nodes = queue::read(zk, lock, queue).await?;
        // A node that has gone may have been downgraded, and so be there under another name.
        if nodes.len() == listed || attempts >= MAX_ATTEMPTS {
            break (children, nodes);
        }
    };
    let holders = count_holders(nodes.iter().map(|(child, ..)| child.mode));
    let claims = nodes.iter().enumerate().map(|(at, (child, data, stat))| {
        let node_data = NodeData::read(data);
        let is_revoked = stat.version != FIRST_VERSION;
        let address = || (!is_revoked).then(|| String::from_utf8_lossy(data).into());
        let info = ClaimInfo {
            mode: child.mode,
            host: node_data.as_ref().map(|l| l.host.clone()).or_else(address),
            pid: node_data.as_ref().map(|node_data| node_data.pid),
            since: SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(stat.ctime as u64)),
            token: (at < holders).then(|| first_token(child::grant(data, stat))),
            is_revoked,
        };
        InspectedClaim {
            path: format!("{lock}/{}", child.name),
            info,
            lease: node_data.map(|node_data| Duration::from_millis(node_data.lease_ms)),
        }
    });
    let other_children = children.iter().filter(|name| Child::parse(name).is_none());
    Ok(Inspection {
        claims: claims.collect(),
        other_children: other_children
            .map(|name| format!("{lock}/{name}"))
            .collect(),
    })
}

/// Treats a node that this client may not read, such as another user's lock, as empty.
pub(super) async fn if_allowed(zk: &Client, lock: &str) -> Result<Inspection, Error> {
    match inspect(zk, lock).await {
        Err(Error::NoAuth) => Ok(Inspection::default()),
        inspection => inspection,
    }
}

pub(super) async fn mark_revoked(zk: &Client, path: &str) -> Result<(), Error> {
    unless_gone(zk.set_data(path, REVOKED, None).await.map(drop))
}

/// Resolves once the node has gone.
pub(super) async fn gone(zk: &Client, path: &str) {
    loop {
        match zk.get_and_watch_data(path).await {
            Ok((_, _, watcher)) => _ = watcher.changed().await,
            Err(Error::NoNode) => return,
            Err(_) => std::future::pending().await,
        }
    }
}

pub(super) async fn delete(zk: &Client, path: &str) -> Result<(), Error> {
    unless_gone(zk.delete(path, None).await)
}

fn unless_gone(outcome: Result<(), Error>) -> Result<(), Error> {
    match outcome {
        Err(Error::NoNode) => Ok(()),
        outcome => outcome,
    }
}
