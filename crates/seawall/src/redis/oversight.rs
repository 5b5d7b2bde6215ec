//! Whether a connection's nodes are still the primaries. One that has been replaced may not know.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use redis::InfoDict;

use super::cluster::Map;
use super::node::Node;
use super::server::{Primary, Topology};
use super::{Connection, Failure, Server};
use crate::clock::Moment;

/// Well under the second for which a new primary's first invalidations wait.
const SENTINEL_PERIOD: Duration = Duration::from_millis(250);
/// A replaced node of a cluster redirects or refuses by itself; this is for idle connections.
const CLUSTER_PERIOD: Duration = Duration::from_millis(500);
/// `WAIT` holds up the calls behind it.
const LONGEST_WAIT: Duration = Duration::from_millis(50);
/// How long replicas that were too slow are not waited for.
const LAG_PAUSE: Duration = Duration::from_secs(1);
/// A replica reports once a second.
const MOST_LAG_SECONDS: u32 = 2;

impl Connection {
    /// Ends the connection once discovery names other primaries.
    pub(super) async fn superseded(&self) -> Failure {
        let period = match *self.server.topology {
            // A server forgets its promotion in time, and new connections then differ from this one.
            Topology::Single(_) if was_promoted(&self.nodes[0].info) => CLUSTER_PERIOD,
            Topology::Single(_) => return std::future::pending().await,
            Topology::Sentinel(_) => SENTINEL_PERIOD,
            Topology::Cluster(_) => CLUSTER_PERIOD,
        };
        loop {
            tokio::time::sleep(period).await;
            if let Err(failure) = self.check_primaries().await {
                return failure;
            }
        }
    }

    /// Calls don't depend on discovery, so it is no failure that discovery fails.
    pub(super) async fn check_primaries(&self) -> Result<(), Failure> {
        match self.is_current().await {
            Ok(false) => Err(self.nodes[0].note(Failure::broken(
                "the primary has changed, or is cut off from a replica and from most Sentinels",
            ))),
            _ => Ok(()),
        }
    }

    /// Succeeds if `node` was the primary at some moment after its last reply was asked for.
    ///
    /// A promoted replica no longer acknowledges, so it is proof enough that all of them do. When
    /// one doesn't, it may only be slow or dead, and discovery decides.
    pub(super) async fn confirm(&self, node: &Node) -> Result<(), Failure> {
        let replicas = node.replicas.load(Relaxed);
        if replicas == 0 {
            return Ok(());
        }
        if node.lags_until.load(Relaxed) < Moment::now().to_nanos() {
            let mut wait = redis::cmd("WAIT");
            wait.arg(replicas).arg(LONGEST_WAIT.as_millis());
            if node
                .query(&wait)
                .await
                .is_ok_and(|acks: usize| acks >= replicas)
            {
                return Ok(());
            }
            node.lags_until
                .store((Moment::now() + LAG_PAUSE).to_nanos(), Relaxed);
        }
        match self.is_vouched_for(node).await {
            true => Ok(()),
            false => Err(Failure::broken(format!(
                "neither its replicas nor a majority confirm that {} is still the primary",
                node.place
            ))),
        }
    }

    /// Whether some node that still answers names other primaries than this connection's.
    pub(super) async fn is_outlived(&self) -> bool {
        let answers = join_all(self.nodes.iter().map(primaries_by)).await;
        answers.iter().flatten().any(|named| !self.has_just(named))
    }

    fn has_just(&self, primaries: &[Primary]) -> bool {
        let is_named = |node: &Node| primaries.iter().any(|known| known.place == node.place);
        primaries.len() == self.nodes.len() && self.nodes.iter().all(is_named)
    }

    async fn is_current(&self) -> Result<bool, Failure> {
        let primaries = match &*self.server.topology {
            Topology::Sentinel(sentinels) => {
                let verdict = sentinels.ask().await;
                let is_settled = verdict.as_ref().is_ok_and(|verdict| verdict.is_settled);
                // With neither, this process may be on the small side of a split network.
                if !is_settled && !has_its_replicas(&self.nodes[0]).await? {
                    return Ok(false);
                }
                vec![verdict?.primary]
            }
            Topology::Single(_) => {
                let info = &self.info("replication").await?[0];
                return Ok(history_of(info) == history_of(&self.nodes[0].info));
            }
            Topology::Cluster(_) => {
                primaries_by(&self.nodes[fastrand::usize(..self.nodes.len())]).await?
            }
        };
        let discovered = |node: &Node| primaries.iter().find(|known| known.place == node.place);
        if !self.has_just(&primaries) {
            return Ok(false);
        }
        for (node, info) in self.nodes.iter().zip(self.info("replication").await?) {
            if !is_primary(&info) || history_of(&info) != history_of(&node.info) {
                return Ok(false);
            }
            // Or a replica that discovery doesn't count could acknowledge for one that it does.
            let attached = info.get("connected_slaves").unwrap_or(0);
            let promotable = discovered(node).map_or(0, |primary| primary.replicas);
            node.replicas.store(promotable.max(attached), Relaxed);
        }
        Ok(true)
    }

    async fn is_vouched_for(&self, node: &Node) -> bool {
        if let Topology::Sentinel(sentinels) = &*self.server.topology {
            let verdict = sentinels.ask().await;
            return verdict.is_ok_and(|v| v.is_settled && v.primary.place == node.place);
        }
        let mut answers: FuturesUnordered<_> = self.nodes.iter().map(primaries_by).collect();
        let mut votes = 0;
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(primaries) if primaries.iter().any(|known| known.place == node.place) => {
                    votes += 1
                }
                Ok(_) => return false,
                Err(_) => {}
            }
        }
        votes > self.nodes.len() / 2
    }
}

/// Whether every replica that could take its place has been heard from just now.
async fn has_its_replicas(node: &Node) -> Result<bool, Failure> {
    let info: String = node.query(redis::cmd("INFO").arg("replication")).await?;
    let is_in_step = |line: &&str| {
        let lag = line
            .rsplit_once(",lag=")
            .and_then(|(_, lag)| lag.split(',').next()?.parse().ok());
        lag.is_some_and(|lag: u32| lag <= MOST_LAG_SECONDS)
    };
    Ok(info.lines().filter(is_in_step).count() >= node.replicas.load(Relaxed))
}

async fn primaries_by(node: &Node) -> Result<Vec<Primary>, Failure> {
    Ok(Map::read(&node.query(&Map::question()).await?, &node.place)?.primaries)
}

/// Fails if the node is not what the URL takes it for.
pub(super) fn check_role(server: &Server, node: &Node) -> Result<(), Failure> {
    let fault = if node.info.get("cluster_enabled") == Some(1) && !server.is_cluster() {
        "is a node of a cluster; use redis+cluster://"
    } else if node.info.contains_key(&"sentinel_masters") && !server.is_sentinel {
        "is a Sentinel; use redis+sentinel://"
    } else if node.info.contains_key(&"master_link_status") {
        "is a replica, not a primary"
    } else {
        return Ok(());
    };
    Err(Failure::broken(format!("{} {fault}", node.place)))
}

fn is_primary(info: &InfoDict) -> bool {
    info.get::<String>("role")
        .is_some_and(|role| role == "master")
}

/// Changes when a process is demoted and promoted again, which can lose data with no restart.
/// Unlike `master_replid`, it stays when a first replica attaches.
pub(super) fn history_of(info: &InfoDict) -> String {
    let fields = ["master_replid2", "second_repl_offset"];
    fields
        .map(|name| info.get::<String>(name).unwrap_or_default())
        .concat()
}

fn was_promoted(info: &InfoDict) -> bool {
    info.get("second_repl_offset")
        .is_some_and(|offset: i64| offset >= 0)
}
