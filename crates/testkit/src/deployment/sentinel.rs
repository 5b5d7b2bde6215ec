use std::collections::HashMap;

use super::{Deployment, FAILURE_MILLIS, Node, until};

/// What the Sentinels call the primary.
pub(super) const NAME: &str = "main";
const SENTINELS: usize = 3;

type Fields = HashMap<String, String>;

impl Deployment {
    pub(super) fn start_sentinels(&mut self) {
        let primary = self.start_node(&[], |port, _| format!("replica-announce-port {port}\n"));
        let watched = primary.public_port;
        let replica = self.start_node(&[], |port, _| {
            format!("replica-announce-port {port}\nreplicaof 127.0.0.1 {watched}\n")
        });
        self.nodes = vec![primary, replica];
        // A Sentinel asks for the replicas at once, and then only every ten seconds.
        until("the replica is attached", || {
            !self.nodes_with("master_link_status", "up").is_empty()
        });

        let settings = |port, _| {
            format!(
                "sentinel announce-port {port}\n\
                 sentinel monitor {NAME} 127.0.0.1 {watched} 2\n\
                 sentinel down-after-milliseconds {NAME} {FAILURE_MILLIS}\n\
                 sentinel failover-timeout {NAME} {FAILURE_MILLIS}\n"
            )
        };
        self.sentinels = (0..SENTINELS)
            .map(|_| self.start_node(&["--sentinel"], settings))
            .collect();
    }

    pub(super) fn sentinels_agree(&self) -> bool {
        let [primary] = self.primaries()[..] else {
            return false;
        };
        let agrees = |Node { redis, .. }: &Node| {
            let known: Fields = redis.query(&["SENTINEL", "MASTER", NAME]);
            let replicas: Vec<Fields> = redis.query(&["SENTINEL", "REPLICAS", NAME]);
            known["port"] == self.nodes[primary].public_port.to_string()
                && known["flags"] == "master"
                && known["num-other-sentinels"] == (SENTINELS - 1).to_string()
                && replicas.iter().any(|replica| replica["flags"] == "slave")
        };
        self.sentinels.iter().all(agrees)
    }
}
