//! Looking at locks from outside, and taking them away.

use std::time::{Duration, SystemTime};

use zookeeper_client::{Client, Error};

use super::child::{self, Child, Label, REVOKED};
use super::node::UNTOUCHED;
use super::queue;
use crate::lock::ClaimInfo;
use crate::lock::backend::queue::admitted;
use crate::lock::engine::first_token;

/// A busy lock may change hands during every look.
const MOST_LOOKS: u32 = 3;

#[derive(Default)]
pub(super) struct Survey {
    /// First in line first.
    pub claims: Vec<Surveyed>,
    /// The paths of the other children.
    pub below: Vec<String>,
}

pub(super) struct Surveyed {
    pub path: String,
    pub info: ClaimInfo,
    /// Curator's nodes don't say.
    pub lease: Option<Duration>,
}

pub(super) async fn survey(zk: &Client, lock: &str) -> Result<Survey, Error> {
    let mut looks = 0;
    let (children, nodes) = loop {
        looks += 1;
        let children = match zk
            .list_children(if lock.is_empty() { "/" } else { lock })
            .await
        {
            Err(Error::NoNode) => return Ok(Survey::default()),
            children => children?,
        };
        let queue = match queue::ordered(zk, lock, &children).await {
            Err(Error::NoNode) => continue,
            queue => queue?,
        };
        let listed = queue.len();
        let nodes = queue::read(zk, lock, queue).await?;
        // One that has gone may have been downgraded, and be there under another name.
        if nodes.len() == listed || looks >= MOST_LOOKS {
            break (children, nodes);
        }
    };
    let holders = admitted(nodes.iter().map(|(child, ..)| child.mode));
    let claims = nodes.iter().enumerate().map(|(at, (child, data, stat))| {
        let label = Label::read(data);
        let is_revoked = stat.version != UNTOUCHED;
        let address = || (!is_revoked).then(|| String::from_utf8_lossy(data).into());
        let info = ClaimInfo {
            mode: child.mode,
            host: label.as_ref().map(|l| l.host.clone()).or_else(address),
            pid: label.as_ref().map(|label| label.pid),
            since: SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(stat.ctime as u64)),
            token: (at < holders).then(|| first_token(child::grant(data, stat))),
            is_revoked,
        };
        Surveyed {
            path: format!("{lock}/{}", child.name),
            info,
            lease: label.map(|label| Duration::from_millis(label.lease_ms)),
        }
    });
    let below = children.iter().filter(|name| Child::parse(name).is_none());
    Ok(Survey {
        claims: claims.collect(),
        below: below.map(|name| format!("{lock}/{name}")).collect(),
    })
}

/// Takes what we may not read, such as another user's locks, for empty.
pub(super) async fn if_allowed(zk: &Client, lock: &str) -> Result<Survey, Error> {
    match survey(zk, lock).await {
        Err(Error::NoAuth) => Ok(Survey::default()),
        survey => survey,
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
