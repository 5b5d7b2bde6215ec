//! Lets a cache's connection to a cluster open while some primaries are away.
//!
//! Such a connection is *partial*. Calls to a primary that is away fail at once, and the others go on
//! as usual. Like any connection it never gains a server: it ends when a missing primary answers again,
//! and the next one has that primary.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::{join_all, select_all};
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::time::{sleep, timeout};

use super::link::LEAST_CONNECT_TIMEOUT;
use super::node::Node;
use super::primary_check::check_role;
use super::server::{Primary, Purpose};
use super::{Connection, Failure, Server};

/// How much longer than the quickest primary one may take to open, if it was silent last time.
/// Every other shard's calls wait for this.
const PATIENCE_WITH_SILENT: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(200);

/// The primaries that did not answer when they were last asked. All links to a server share it, so
/// that only one of them has to wait for a timeout.
#[derive(Default)]
pub(super) struct SilentNodes(Mutex<HashSet<String>>);

impl Server {
    /// Locks don't, because every client must agree on the servers before a lock is granted.
    pub(super) fn allows_partial_connections(&self) -> bool {
        self.is_cluster() && self.purpose == Purpose::Cache
    }

    /// Opens each primary that answers in time, and fails only if none does.
    pub(super) async fn open_reachable<F: Future<Output = Result<Node, Failure>>>(
        &self,
        primaries: &[Primary],
        call_timeout: Duration,
        open: impl Fn(usize) -> F,
    ) -> Result<Vec<Result<Node, Failure>>, Failure> {
        let has_opened_one = SetOnce::new();
        let open_in_time = async |index: usize| {
            let addr = primaries[index].addr.to_string();
            let patience = match self.silent_nodes.0.lock().contains(&addr) {
                true => PATIENCE_WITH_SILENT,
                false => call_timeout.max(LEAST_CONNECT_TIMEOUT) / 2,
            };
            let too_late = async {
                has_opened_one.wait().await;
                sleep(patience).await;
            };
            let node = tokio::select! {
                biased;
                node = open(index) => node?,
                () = too_late => {
                    self.silent_nodes.0.lock().insert(addr);
                    return Err(Failure::TimedOut(patience));
                }
            };
            self.check_ready(&node)?;
            let _ = has_opened_one.set(());
            Ok(node)
        };
        let opens: Vec<_> = (0..primaries.len()).map(open_in_time).collect();
        let nodes = join_all(opens).await;
        match nodes.first() {
            Some(Err(failure)) if !has_opened_one.initialized() => Err(failure.clone()),
            _ => Ok(nodes),
        }
    }

    /// Fails unless a node that has just answered can serve its keys.
    fn check_ready(&self, node: &Node) -> Result<(), Failure> {
        self.silent_nodes.0.lock().remove(&node.addr.to_string());
        if node.info.get("loading") == Some(1) {
            let cause = format!("{} is still loading its data", node.addr);
            return Err(Failure::broken(cause));
        }
        check_role(self, node)
    }
}

impl Connection {
    /// Whether some of the cluster's primaries are away.
    pub(crate) fn is_partial(&self) -> bool {
        self.identity.is_partial
    }

    /// Whether one shard may fail while the others go on. It may not if the servers hide their
    /// identity, because any failure there may have been a loss of data on all of them.
    pub(crate) fn has_independent_shards(&self) -> bool {
        self.server.allows_partial_connections() && self.knows_its_primaries()
    }

    /// Fails if the key's primary is away.
    pub(crate) fn check_reaches(&self, key: &[u8]) -> Result<(), Failure> {
        self.nodes[self.node_of(key)].check_reachable()
    }

    /// Tells the next connection which primaries not to wait for.
    pub(super) fn note_silent_nodes(&self) {
        let silent = self.nodes.iter().filter(|node| node.is_silent());
        let addrs = silent.map(|node| node.addr.to_string());
        self.server.silent_nodes.0.lock().extend(addrs);
    }

    /// Resolves once a primary that was away is ready, and ends the connection.
    pub(super) async fn await_missing_primary(&self) -> Failure {
        let await_node = async |away: &Node| {
            let try_node = async || {
                let connector = self.server.dialer.prepare().await?;
                let node = Node::open_alone(&connector, &away.addr, self.timeout).await?;
                self.server.check_ready(&node)
            };
            while !matches!(timeout(LEAST_CONNECT_TIMEOUT, try_node()).await, Ok(Ok(()))) {
                sleep(RETRY).await;
            }
            away.end_if_fatal(Failure::broken(format!("{} is back", away.addr)))
        };
        let away = self.nodes.iter().filter(|node| node.is_away());
        let waits: Vec<_> = away.map(|node| Box::pin(await_node(node))).collect();
        match waits.is_empty() {
            true => std::future::pending().await,
            false => select_all(waits).await.0,
        }
    }
}
