//! What a server's `INFO` says about its role and its replicas.

use redis::InfoDict;

use super::Failure;
use super::node::Node;

/// A replica reports to its primary once a second, so one with a greater lag is out of touch.
const MOST_LAG_SECONDS: u32 = 2;

pub(super) struct Replication {
    pub info: InfoDict,
}

impl Replication {
    pub(super) async fn of(node: &Node) -> Result<Self, Failure> {
        let info = node.query(redis::cmd("INFO").arg("replication")).await?;
        Ok(Self { info })
    }

    /// How many replicas have finished their first synchronisation.
    pub(super) fn online(&self) -> usize {
        self.lags().count()
    }

    /// Redis keeps its backlog for an hour after the last replica has left.
    pub(super) fn has_had_replicas(&self) -> bool {
        self.info.get("repl_backlog_active") == Some(1)
    }

    /// How many of the online replicas the server has just heard from.
    pub(super) fn recent(&self) -> usize {
        self.lags().filter(|&lag| lag <= MOST_LAG_SECONDS).count()
    }

    /// Each replica has a field such as `slave0:ip=10.0.0.2,port=6379,state=online,offset=7,lag=0`.
    fn lags(&self) -> impl Iterator<Item = u32> {
        let replicas = (0..).map_while(|index| self.info.get::<String>(&format!("slave{index}")));
        replicas.filter_map(|replica| {
            let part = |name| replica.split(',').find_map(|part| part.strip_prefix(name));
            let lag = part("lag=").and_then(|lag| lag.parse().ok());
            // Dragonfly calls the state `stable_sync`.
            matches!(part("state=")?, "online" | "stable_sync").then(|| lag.unwrap_or(0))
        })
    }
}

/// A proxy that reports no role is taken to lead to a primary.
pub(super) fn is_primary(info: &InfoDict) -> bool {
    info.get::<String>("role")
        .is_none_or(|role| role == "master")
}
