use redis::Value;

use super::{Deployment, FAILURE_MILLIS, Node, STEADY_MILLIS, until};

pub(super) const SHARDS: usize = 3;
const SLOTS: usize = 16_384;

/// The first slot, the last, and the public ports of the primary and its replicas.
type Range = (u16, u16, Vec<u16>);

impl Deployment {
    pub(super) fn start_cluster(&mut self) {
        self.nodes = (0..2 * SHARDS).map(|_| self.start_cluster_node()).collect();

        for (index, Node { redis, .. }) in self.nodes.iter().enumerate() {
            redis.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
            if index < SHARDS {
                let slots: Vec<_> =
                    (index * SLOTS / SHARDS..(index + 1) * SLOTS / SHARDS).collect();
                let added = redis::cmd("CLUSTER")
                    .arg("ADDSLOTS")
                    .arg(slots)
                    .exec(&mut redis.connection());
                added.expect("cannot assign slots");
            }
        }
        for (index, node) in self.nodes.iter().enumerate() {
            for other in &self.nodes[..index] {
                meet(node, other);
            }
        }
        for shard in 0..SHARDS {
            self.replicate(SHARDS + shard, shard);
        }
    }

    /// Adds a primary without slots and its replica to a [steady](Self::steady) cluster, and returns
    /// the primary.
    pub fn add_shard(&mut self) -> usize {
        let primary = self.nodes.len();
        for _ in 0..2 {
            let node = self.start_cluster_node();
            node.redis
                .run(&["CONFIG", "SET", "cluster-node-timeout", STEADY_MILLIS]);
            self.nodes.iter().for_each(|other| meet(&node, other));
            self.nodes.push(node);
        }
        self.replicate(primary + 1, primary);
        self.settle();
        primary
    }

    fn start_cluster_node(&self) -> Node {
        let settings = |port, bus| {
            let announced = if self.certificates.is_some() { 0 } else { port };
            format!(
                "cluster-enabled yes\ncluster-node-timeout {FAILURE_MILLIS}\n\
                 cluster-replica-validity-factor 0\ncluster-allow-replica-migration no\n\
                 cluster-announce-ip 127.0.0.1\ncluster-announce-port {announced}\n\
                 cluster-announce-bus-port {bus}\n"
            )
        };
        self.start_node(&[], settings)
    }

    fn replicate(&self, replica: usize, primary: usize) {
        let (replica, id) = (&self.nodes[replica].redis, self.id(primary));
        until("the replica has met its primary", || {
            replica
                .try_query::<()>(&["CLUSTER", "REPLICATE", &id])
                .is_ok()
        });
    }

    pub(super) fn cluster_agrees(&self) -> bool {
        let first = self.ranges(0);
        let agrees = |node: usize| {
            let state: String = self.nodes[node].redis.query(&["CLUSTER", "INFO"]);
            state.contains("cluster_state:ok") && self.ranges(node) == first
        };
        first.iter().all(|(.., ports)| ports.len() == 2) && (0..self.nodes.len()).all(agrees)
    }

    /// The slot of `key`.
    pub fn slot_of(&self, key: &str) -> u16 {
        self.nodes[0].redis.query(&["CLUSTER", "KEYSLOT", key])
    }

    /// The primary that has `slot`. Not with TLS.
    pub fn owner_of(&self, slot: u16) -> usize {
        let mut ranges = self.ranges(0).into_iter();
        let range = ranges.find(|(first, last, _)| (*first..=*last).contains(&slot));
        let port = range.expect("the slot has no owner").2[0];
        let owner = self.nodes.iter().position(|node| node.public_port == port);
        owner.expect("the owner is a stranger")
    }

    /// Moves `slot` to the next primary a key at a time, and calls `between` after each step.
    pub fn move_slot(&self, slot: u16, between: impl FnMut()) {
        let (from, primaries) = (self.owner_of(slot), self.primaries());
        let to = *primaries
            .iter()
            .find(|&&node| node > from)
            .unwrap_or(&primaries[0]);
        self.move_slot_to(slot, to, between);
    }

    /// Like [`move_slot`](Self::move_slot), to the primary `to`.
    pub fn move_slot_to(&self, slot: u16, to: usize, mut between: impl FnMut()) {
        let from = self.owner_of(slot);
        let (source, target) = (&self.nodes[from].redis, &self.nodes[to].redis);
        let (number, port) = (slot.to_string(), target.port().to_string());

        target.run(&["CLUSTER", "SETSLOT", &number, "IMPORTING", &self.id(from)]);
        source.run(&["CLUSTER", "SETSLOT", &number, "MIGRATING", &self.id(to)]);
        loop {
            between();
            let keys: Vec<String> = source.query(&["CLUSTER", "GETKEYSINSLOT", &number, "1"]);
            let Some(key) = keys.first() else { break };
            source.run(&["MIGRATE", "127.0.0.1", &port, key, "0", "30000"]);
        }
        for node in [target, source] {
            node.run(&["CLUSTER", "SETSLOT", &number, "NODE", &self.id(to)]);
        }
        until("all know the new owner", || self.cluster_agrees());
    }

    fn id(&self, node: usize) -> String {
        self.nodes[node].redis.query(&["CLUSTER", "MYID"])
    }

    fn ranges(&self, node: usize) -> Vec<Range> {
        let number = |value: &Value| redis::from_redis_value_ref(value).expect("a number");
        let port = |node: &Value| number(&node.as_sequence().expect("a node")[1]);
        let range = |range: &Vec<Value>| {
            let ports = range[2..].iter().map(port).collect();
            (number(&range[0]), number(&range[1]), ports)
        };
        let ranges: Vec<Vec<Value>> = self.nodes[node].redis.query(&["CLUSTER", "SLOTS"]);
        let mut ranges: Vec<Range> = ranges.iter().map(range).collect();
        ranges.sort();
        ranges
    }
}

fn meet(node: &Node, other: &Node) {
    let bus: Vec<String> = other
        .redis
        .query(&["CONFIG", "GET", "cluster-announce-bus-port"]);
    let port = other.public_port.to_string();
    node.redis
        .run(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus[1]]);
}
