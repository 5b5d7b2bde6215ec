//! Checks that a connection's nodes are still the primaries. A primary that is cut off can be
//! replaced without learning of it, and then goes on accepting writes that will be lost.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use redis::InfoDict;

use super::cluster::SlotMap;
use super::identity::promotion_id;
use super::node::Node;
use super::plain_url::PlainUrl;
use super::replication::{Replication, is_primary};
use super::server::{Primary, Purpose, Topology};
use super::{Connection, Failure, Server};
use crate::clock::Moment;

/// How often the Sentinels are asked, or a server with replicas, or a cluster that lacks a primary.
/// The first invalidations on a new primary wait a second for processes that still use the old one,
/// so this must be well under that.
const FAILOVER_PERIOD: Duration = Duration::from_millis(250);
/// How often a cluster is asked. A replaced node redirects or refuses calls by itself, so only idle
/// connections depend on this.
const CLUSTER_PERIOD: Duration = Duration::from_millis(500);
/// For how long `WAIT` is skipped after the replicas were too slow for it.
const LAG_PAUSE: Duration = Duration::from_secs(1);
/// How often a plain URL's server is asked whether it has gained a replica.
const LONE_SERVER_PERIOD: Duration = Duration::from_secs(1);

impl Connection {
    /// Checks the primaries periodically, and resolves once they have changed.
    pub(super) async fn watch_primaries(&self) -> Failure {
        if self.server.purpose == Purpose::Sentinel {
            return std::future::pending().await;
        }
        let node = &self.nodes[0];
        loop {
            let period = match &self.plain_url {
                None if self.server.is_cluster() && !self.is_partial() => CLUSTER_PERIOD,
                Some(_) if node.replicas.load(Relaxed) == 0 => LONE_SERVER_PERIOD,
                _ => FAILOVER_PERIOD,
            };
            let before = node.last_activity();
            tokio::time::sleep(period).await;
            // An idle connection to a lone server stays quiet. A promoted server is an exception: it
            // clears `master_replid2` after a while, and new connections then compute another run id.
            let is_idle = !self.server.can_fail_over() && node.last_activity() == before;
            if (!is_idle || was_promoted(&node.info))
                && let Err(failure) = self.check_primaries().await
            {
                return failure;
            }
        }
    }

    /// Ends the connection if the primaries have changed. If the check itself fails, the connection
    /// stays, since calls can go on without discovery.
    pub(super) async fn check_primaries(&self) -> Result<(), Failure> {
        match self.is_current().await {
            Ok(false) => Err(self.nodes[0].end_if_fatal(Failure::broken(
                "the primary has changed, or that cannot be ruled out",
            ))),
            _ => Ok(()),
        }
    }

    /// Whether [`confirm`](Self::confirm) has anything to do.
    pub(super) fn needs_confirmation(&self) -> bool {
        self.server.can_fail_over() || self.has_outdated_replica_count()
    }

    /// Succeeds if `node` was the primary at some moment after the caller's last write to it.
    /// Returns how many replicas are known to have that write.
    pub(super) async fn confirm(&self, node: &Node) -> Result<usize, Failure> {
        if self.has_outdated_replica_count() {
            self.check_primaries().await?;
        }
        let (beat, replicated) = tokio::join!(self.beat(), self.confirm_role(node));
        match replicated {
            Some(replicated) => beat.map(|()| replicated),
            None => Err(Failure::broken(format!(
                "neither its replicas nor anyone else confirms that {} is still the primary",
                node.addr
            ))),
        }
    }

    /// A server may have gained a replica while the connection was idle.
    fn has_outdated_replica_count(&self) -> bool {
        let is_outdated = |url: &PlainUrl| url.counted().elapsed() > 2 * LONE_SERVER_PERIOD;
        self.plain_url.as_ref().is_some_and(is_outdated)
    }

    /// A promoted replica no longer acknowledges writes, so if all replicas do, none has been
    /// promoted. One that doesn't may only be slow or dead, and then discovery decides.
    ///
    /// Returns how many replicas have acknowledged, or `None` if the node may have been replaced.
    async fn confirm_role(&self, node: &Node) -> Option<usize> {
        let (replicas, mut replicated) = (node.replicas.load(Relaxed), 0);
        if replicas == 0 {
            return Some(0);
        }
        if node.lags_until.load(Relaxed) < Moment::now().to_nanos() {
            let is_acknowledged = match node.wait_for_replicas(replicas).await {
                Ok(acknowledgements) => {
                    replicated = acknowledgements;
                    replicated >= replicas
                }
                // Without `WAIT`, every write would open a second socket. A promoted replica closes
                // its link, so it is nearly as good that all of them are still attached.
                Err(Failure::Refused(_)) if self.plain_url.is_some() => {
                    hears_all_replicas(node).await.unwrap_or(false)
                }
                Err(_) => false,
            };
            if is_acknowledged {
                return Some(replicated);
            }
            node.lags_until
                .store((Moment::now() + LAG_PAUSE).to_nanos(), Relaxed);
        }
        self.discovery_confirms(node).await.then_some(replicated)
    }

    /// Whether some node that still answers names other primaries than this connection's.
    pub(super) async fn has_outdated_primaries(&self) -> bool {
        let answers = join_all(self.nodes.iter().map(primaries_known_to)).await;
        answers
            .iter()
            .flatten()
            .any(|named| !self.has_exactly(named))
    }

    fn has_exactly(&self, primaries: &[Primary]) -> bool {
        let is_named = |node: &Node| primaries.iter().any(|known| known.addr == node.addr);
        primaries.len() == self.nodes.len() && self.nodes.iter().all(is_named)
    }

    async fn is_current(&self) -> Result<bool, Failure> {
        if let Some(plain_url) = &self.plain_url {
            return plain_url.is_current(self).await;
        }
        let primaries = match &*self.server.topology {
            Topology::Sentinel(sentinels) => {
                let consensus = sentinels.ask().await;
                let is_agreed = consensus
                    .as_ref()
                    .is_ok_and(|consensus| consensus.is_agreed);
                // If neither the Sentinels nor the replicas can be heard, this process and the
                // primary may be on the small side of a split network.
                if !is_agreed && !hears_all_replicas(&self.nodes[0]).await? {
                    return Ok(false);
                }
                vec![consensus?.primary]
            }
            _ => {
                let nodes: Vec<_> = self.reachable_nodes().collect();
                primaries_known_to(nodes[fastrand::usize(..nodes.len())]).await?
            }
        };
        let discovered = |node: &Node| primaries.iter().find(|known| known.addr == node.addr);
        if !self.has_exactly(&primaries) {
            return Ok(false);
        }
        let infos = self.info("replication").await?;
        for (node, info) in self.reachable_nodes().zip(infos) {
            if !is_primary(&info) || promotion_id(&info) != promotion_id(&node.info) {
                return Ok(false);
            }
            // `WAIT` only counts acknowledgements. It must ask for those of all attached replicas,
            // or one that cannot be promoted could stand in for one that has been.
            let attached = info.get("connected_slaves").unwrap_or(0);
            let promotable = discovered(node).map_or(0, |primary| primary.replicas);
            node.replicas.store(promotable.max(attached), Relaxed);
            node.online_replicas
                .store(Replication { info }.online(), Relaxed);
        }
        Ok(true)
    }

    async fn discovery_confirms(&self, node: &Node) -> bool {
        if let Some(plain_url) = &self.plain_url {
            return plain_url.leads_here(self).await;
        }
        if let Topology::Sentinel(sentinels) = &*self.server.topology {
            let consensus = sentinels.ask().await;
            return consensus.is_ok_and(|v| v.is_agreed && v.primary.addr == node.addr);
        }
        let mut answers: FuturesUnordered<_> = self.nodes.iter().map(primaries_known_to).collect();
        let mut votes = 0;
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(primaries) if primaries.iter().any(|known| known.addr == node.addr) => {
                    votes += 1
                }
                Ok(_) => return false,
                Err(_) => {}
            }
        }
        votes > self.nodes.len() / 2
    }
}

/// Whether the node has just heard from every replica that could replace it.
async fn hears_all_replicas(node: &Node) -> Result<bool, Failure> {
    Ok(Replication::of(node).await?.recent() >= node.replicas.load(Relaxed))
}

async fn primaries_known_to(node: &Node) -> Result<Vec<Primary>, Failure> {
    Ok(SlotMap::read(&node.query(&SlotMap::command()).await?, &node.addr)?.primaries)
}

/// Fails if the node's role doesn't match the URL's scheme.
pub(super) fn check_role(server: &Server, node: &Node) -> Result<(), Failure> {
    let fault = if node.info.get("cluster_enabled") == Some(1) && !server.is_cluster() {
        "is a node of a cluster; use redis+cluster://"
    } else if node.info.contains_key(&"sentinel_masters") && server.purpose != Purpose::Sentinel {
        "is a Sentinel; use redis+sentinel://"
    } else if node.info.contains_key(&"master_link_status") {
        "is a replica, not a primary"
    } else {
        return Ok(());
    };
    Err(Failure::broken(format!("{} {fault}", node.addr)))
}

fn was_promoted(info: &InfoDict) -> bool {
    info.get("second_repl_offset")
        .is_some_and(|offset: i64| offset >= 0)
}
