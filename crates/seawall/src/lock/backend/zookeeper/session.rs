//! The ZooKeeper session, which is replaced when it expires, and the nodes that live in it.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use zookeeper_client::{Error, MultiWriteError};

use super::ensemble::Ensemble;
use super::hosts::any_may_be_starting;
use super::node::{FIRST_VERSION, Node};
use crate::backoff::Backoff;
use crate::lock::claim_table::ClaimTable;
use crate::lock::lease::LeaseTime;

const RETRY_DELAYS: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(500));
/// How long the first connection waits for a server that is starting. Such a server listens before
/// it serves: at first it closes connections, and then it is slow to answer.
const FIRST_CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// Few enough that the longest paths fit into the server's megabyte.
const CHECKS_PER_WRITE: usize = 200;

pub(super) struct Session {
    pub zk: zookeeper_client::Client,
    /// By the claim's serial.
    pub nodes: Mutex<HashMap<u64, Arc<Node>>>,
    abandoned: Notify,
}

/// The present session, or why there is none. `None` until the first attempt has ended.
pub(super) type SessionState = Option<Result<Arc<Session>, Error>>;

impl Session {
    pub fn node(&self, serial: u64) -> Option<Arc<Node>> {
        self.nodes.lock().get(&serial).cloned()
    }

    pub fn abandon(&self, node: &Node) {
        node.is_abandoned.store(true, Relaxed);
        self.abandoned.notify_one();
    }

    /// Says for each claim whether its node exists and is not revoked.
    ///
    /// The check has to be a write, because a server that is cut off from the others goes on answering
    /// reads while they expire the session.
    pub async fn confirm(&self, serials: &[u64]) -> Result<Vec<bool>, Error> {
        let mut is_active = vec![false; serials.len()];
        let mut unchecked: Vec<_> = serials.iter().map(|s| self.node(*s)).enumerate().collect();
        while !unchecked.is_empty() {
            let (mut write, mut checked) = (self.zk.new_multi_writer(), Vec::new());
            let batch = unchecked.split_off(unchecked.len().saturating_sub(CHECKS_PER_WRITE));
            for (index, node) in batch {
                if let Some(node) = node
                    && let Some(created_node) = node.created_node(&self.zk).await?
                {
                    write.add_check_version(&created_node.path, FIRST_VERSION)?;
                    checked.push((index, node, created_node.path));
                }
            }
            match write.commit().await {
                Ok(_) => checked
                    .iter()
                    .for_each(|(index, ..)| is_active[*index] = true),
                Err(MultiWriteError::RequestFailed { source }) => return Err(source),
                Err(MultiWriteError::OperationFailed { index, .. }) => {
                    let (_, node, path) = &checked[index];
                    let now = node.created_node(&self.zk).await?;
                    // A downgrade may have moved the node meanwhile.
                    if now.is_none_or(|created_node| created_node.path == *path) {
                        checked.swap_remove(index);
                    }
                    unchecked.extend(checked.into_iter().map(|(i, node, _)| (i, Some(node))));
                }
            }
        }
        Ok(is_active)
    }

    /// Deletes the nodes whose release has failed. They have no lease of their own, and would
    /// otherwise last as long as the session.
    async fn delete_abandoned(&self) {
        let mut backoff = RETRY_DELAYS;
        loop {
            self.abandoned.notified().await;
            backoff.wait().await;
            let mut nodes = self.nodes.lock().clone();
            nodes.retain(|_, node| node.is_abandoned.load(Relaxed));
            for (serial, node) in nodes {
                match node.delete(&self.zk).await {
                    Ok(_) | Err(Error::NoAuth) => _ = self.nodes.lock().remove(&serial),
                    Err(_) => self.abandoned.notify_one(),
                }
            }
        }
    }

    async fn ended(&self) {
        let mut states = self.zk.state_watcher();
        while !states.state().is_terminated() {
            states.changed().await;
        }
    }
}

pub(super) async fn keep_open(
    ensemble: Arc<Ensemble>,
    lease: LeaseTime,
    first_lease: Arc<OnceLock<LeaseTime>>,
    claims: Arc<ClaimTable>,
    current: watch::Sender<SessionState>,
) {
    let (began, mut backoff) = (Instant::now(), RETRY_DELAYS);
    loop {
        let connected = ensemble.connect(lease.length(), lease.call_timeout()).await;
        let is_first = current.borrow().is_none() && began.elapsed() < FIRST_CONNECT_LIMIT;
        if is_first
            && matches!(
                connected,
                Err(Error::NoHosts | Error::Timeout | Error::ConnectionLoss)
            )
            && any_may_be_starting(&ensemble.address, lease.call_timeout()).await
        {
            backoff.wait().await;
            continue;
        }
        let session = connected.and_then(|zk| {
            // The leader times a session from when it last heard of it, and followers tell it only
            // every half tick. With the gap between pings, that can be a third of the timeout.
            let fitted = lease.at_most(zk.session_timeout() * 2 / 3);
            if fitted.length() < first_lease.get_or_init(|| fitted).length() {
                return Err(Error::BadArguments(
                    &"the server's maxSessionTimeout was lowered",
                ));
            }
            Ok(Arc::new(Session {
                zk,
                nodes: Mutex::default(),
                abandoned: Notify::new(),
            }))
        });
        current.send_replace(Some(session.clone()));
        let Ok(session) = session else {
            backoff.wait().await;
            continue;
        };
        backoff.reset();
        claims.recheck_all();
        tokio::select! {
            () = session.ended() => {}
            () = session.delete_abandoned() => {}
        }
        tracing::warn!(server = %ensemble.address, "the ZooKeeper session has ended");
        current.send_replace(Some(Err(Error::SessionExpired)));
        claims.recheck_all();
    }
}
