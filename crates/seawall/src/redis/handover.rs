//! Finds out whether a change of primary was planned, so that no write was lost in it.
//!
//! The new primary cannot tell, because it does not know what it has missed. The old one can. A
//! planned failover leaves it running, so it is asked, if possible over the socket of the previous
//! connection. That reaches it even if the URL's name now leads to the new primary.

use std::time::Duration;

use futures_util::future::join_all;
use redis::InfoDict;

use super::identity::server_id;
use super::node::Node;
use super::replication::{Replication, is_primary};
use super::server::Topology;
use super::{Connection, Failure};

/// Expiry times that the old primary wrote are judged by the new one's clock, so a handover counts
/// only if the two clocks agree this closely.
pub(crate) const MOST_CLOCK_SKEW: Duration = Duration::from_millis(10);

/// What is known of a change of primary. Earlier variants know less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Handover {
    /// Writes may have been lost.
    Unproven,
    /// The servers are not done with the change, so asking again may give a better answer.
    InProgress,
    /// The new primary may lack writes. But the old one still has them all, and no further write to
    /// it can be confirmed. `SENTINEL FAILOVER` leaves things so for some seconds.
    OldPrimaryIntact,
    /// The new primaries have every write, as after `FAILOVER` or `CLUSTER FAILOVER`.
    Complete,
}

impl Connection {
    /// Compares this connection's primaries with those of the connection that it replaced.
    pub(crate) async fn handover_from(&self, old: &Self) -> Handover {
        let hides_identity = self.generation.is_some() || old.generation.is_some();
        if hides_identity || self.nodes.len() != old.nodes.len() {
            return Handover::Unproven;
        }
        let of_node = async |node| {
            self.handover_to(node, old)
                .await
                .unwrap_or(Handover::Unproven)
        };
        let each = join_all(self.nodes.iter().map(of_node)).await;
        each.into_iter().min().unwrap_or(Handover::Unproven)
    }

    async fn handover_to(&self, new: &Node, old: &Self) -> Result<Handover, Failure> {
        if old
            .nodes
            .iter()
            .any(|old| server_id(&old.info) == server_id(&new.info))
        {
            return Ok(Handover::Complete);
        }
        // A promoted replica records the replication id of its primary, and the offset it had reached.
        let field = |info: &InfoDict, name: &str| info.get::<String>(name);
        let followed = field(&new.info, "master_replid2");
        let is_predecessor = |old: &&Node| field(&old.info, "master_replid") == followed;
        let Some(old) = old.nodes.iter().find(is_predecessor) else {
            return Ok(Handover::Unproven);
        };

        let reopened;
        let (socket, now) = match Replication::of(old).await {
            // A primary that is demoted disconnects the clients that are blocked in `WAIT`.
            Err(Failure::Broken(_)) => {
                reopened = self.reopen(old).await?;
                (&reopened, reopened.info.clone())
            }
            replication => (old, replication?.info),
        };
        let has_same = |name, other: &Node| field(&now, name) == field(&other.info, name);
        let handover = if has_same("master_replid2", new) && has_same("second_repl_offset", new) {
            // The old primary records the same two when it continues as a replica of the new one. If
            // it had been ahead, it would have needed a full synchronisation, which clears them.
            Handover::Complete
        } else if !has_same("master_replid", old) {
            Handover::Unproven
        } else if is_primary(&now) && self.sentinels_agree_on(new).await {
            Handover::OldPrimaryIntact
        } else {
            Handover::InProgress
        };
        let is_proven = handover > Handover::InProgress;
        Ok(match is_proven && !clocks_agree(socket, new).await? {
            true => Handover::InProgress,
            false => handover,
        })
    }

    /// Opens another socket to the same server process.
    async fn reopen(&self, node: &Node) -> Result<Node, Failure> {
        let connector = self.server.dialer.prepare().await?;
        let reopened = Node::open_alone(&connector, &node.addr, self.timeout).await?;
        let process = |node: &Node| node.info.get::<String>("run_id");
        match process(&reopened) == process(node) {
            true => Ok(reopened),
            false => Err(Failure::broken(
                "another process has the old primary's address",
            )),
        }
    }

    async fn sentinels_agree_on(&self, node: &Node) -> bool {
        let Topology::Sentinel(sentinels) = &*self.server.topology else {
            return false;
        };
        let consensus = sentinels.ask().await;
        consensus.is_ok_and(|consensus| consensus.is_agreed && consensus.primary.addr == node.addr)
    }
}

/// The new clock is read between two readings of the old one. Slow round trips only make this
/// stricter.
async fn clocks_agree(old: &Node, new: &Node) -> Result<bool, Failure> {
    let time = async |node: &Node| {
        let (seconds, micros) = node.query(&redis::cmd("TIME")).await?;
        Ok::<_, Failure>(Duration::from_secs(seconds).saturating_add(Duration::from_micros(micros)))
    };
    let (before, between, after) = (time(old).await?, time(new).await?, time(old).await?);
    Ok(between.abs_diff(before).max(between.abs_diff(after)) <= MOST_CLOCK_SKEW)
}
