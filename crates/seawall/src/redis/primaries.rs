//! What a connection knows about each of its primaries, for code that repairs its data after one of
//! them has been replaced.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::identity::server_id;
use super::node::Node;
use super::{Connection, Failure, SLOTS, slot_of};

/// One of a connection's primaries.
pub(crate) struct PrimaryNode<'a> {
    connection: &'a Connection,
    node: &'a Node,
}

impl Connection {
    /// Whether the ids of the primaries account for every server that holds data. They don't if
    /// the servers hide their identity, or stand behind a proxy that spreads keys over shards.
    pub(crate) fn knows_its_primaries(&self) -> bool {
        self.generation.is_none()
    }

    /// Those that are not away.
    pub(crate) fn primaries(&self) -> impl Iterator<Item = PrimaryNode<'_>> {
        let connection = self;
        self.reachable_nodes()
            .map(move |node| PrimaryNode { connection, node })
    }

    pub(crate) fn primary_of(&self, key: &str) -> PrimaryNode<'_> {
        PrimaryNode {
            connection: self,
            node: &self.nodes[self.node_of(key.as_bytes())],
        }
    }

    pub(crate) fn reaches_slots(&self, mut slots: RangeInclusive<u16>) -> bool {
        slots.all(|slot| !self.nodes[self.node_of_slot(slot)].is_away())
    }

    /// The slots that some primary is migrating or importing, in order.
    pub(crate) async fn moving_slots(&self) -> Result<BTreeSet<u16>, Failure> {
        let command = redis::cmd("CLUSTER").arg("NODES").clone();
        let queries: Vec<_> = self
            .reachable_nodes()
            .map(|node| node.query::<String>(&command))
            .collect();
        let tables = try_join_all(queries).await?;
        // A node lists them in its own line alone, as `[SLOT->-ID]` or `[SLOT-<-ID]`.
        let slot = |word: &str| word.strip_prefix('[')?.split_once('-')?.0.parse().ok();
        let words = tables
            .iter()
            .flat_map(|table| table.split_ascii_whitespace());
        Ok(words.filter_map(slot).collect())
    }

    /// All slots of the primaries that have any of `slots`.
    pub(crate) fn slots_of_shards(&self, slots: &[u16]) -> Vec<RangeInclusive<u16>> {
        let nodes: BTreeSet<_> = slots.iter().map(|&slot| self.node_of_slot(slot)).collect();
        // One of the slots may be moving to another primary just now.
        let given: BTreeSet<_> = slots.iter().copied().collect();
        let is_included =
            |slot: &u16| nodes.contains(&self.node_of_slot(*slot)) || given.contains(slot);
        let included: Vec<_> = (0..SLOTS).filter(is_included).collect();
        let ranges = included.chunk_by(|slot, next| slot + 1 == *next);
        ranges
            .map(|range| range[0]..=range[range.len() - 1])
            .collect()
    }
}

impl PrimaryNode<'_> {
    /// It changes with every restart and every promotion.
    pub(crate) fn id(&self) -> String {
        server_id(&self.node.info)
    }

    /// It changes with every restart.
    pub(crate) fn process_id(&self) -> String {
        self.node.info.get("run_id").unwrap_or_default()
    }

    pub(crate) fn has_key(&self, key: &str) -> bool {
        self.has_slot(slot_of(key.as_bytes()))
    }

    pub(crate) fn has_slot(&self, slot: u16) -> bool {
        let connection = self.connection;
        std::ptr::eq(&connection.nodes[connection.node_of_slot(slot)], self.node)
    }

    /// A lower bound on how long its process has been running.
    pub(crate) fn uptime(&self) -> Duration {
        let seconds: u32 = self.node.info.get("uptime_in_seconds").unwrap_or(0);
        Duration::from_secs(seconds.saturating_sub(1).into()) + self.connection.opened.elapsed()
    }

    /// How many replicas were following it when it was last asked.
    pub(crate) fn online_replicas(&self) -> usize {
        self.node.online_replicas.load(Relaxed)
    }

    /// How many replicas could replace it, including those that are away.
    pub(crate) fn known_replicas(&self) -> usize {
        self.node.replicas.load(Relaxed)
    }

    /// Whether `count` replicas soon acknowledge this connection's last write to it.
    pub(crate) async fn wait_for_replicas(&self, count: usize) -> Result<bool, Failure> {
        Ok(self.node.wait_for_replicas(count).await? >= count)
    }
}
