//! Redis as it is run in production: alone, behind Sentinels, or as a cluster.

mod cluster;
mod sentinel;

use crate::port::Port;
use crate::wait::until;
use crate::{Certificates, Proxy, Redis};

/// How long a node may be silent before it is replaced, in milliseconds.
const FAILURE_MILLIS: u32 = 2000;
/// The same for a deployment that is not to fail over by itself.
const STEADY_MILLIS: &str = "600000";

/// Which servers a [`Deployment`] has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    /// One server.
    Single,
    /// A primary, a replica and three Sentinels.
    Sentinel,
    /// Three primaries with a replica each.
    Cluster,
}

/// How clients, replicas and Sentinels reach the nodes of a [`Deployment`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// At their own ports.
    Direct,
    /// Each through its own fault proxy.
    Proxied,
    /// By TLS, with client certificates.
    Tls,
}

/// One server of a [`Deployment`].
pub struct Node {
    /// The server, for commands that bypass its proxy and TLS.
    pub redis: Redis,
    /// With [`Access::Proxied`].
    pub proxy: Option<Proxy>,
    /// The port that others are told of.
    pub public_port: u16,
    _ports: Vec<Port>,
}

/// Servers that belong together. Its methods block, and name nodes by their index.
pub struct Deployment {
    /// The primaries and replicas.
    pub nodes: Vec<Node>,
    /// With [`Topology::Sentinel`].
    pub sentinels: Vec<Node>,
    /// With [`Access::Tls`].
    pub certificates: Option<Certificates>,
    topology: Topology,
    access: Access,
}

impl Deployment {
    /// Starts the servers, and returns once a failover would work.
    pub fn start(topology: Topology, access: Access) -> Self {
        let certificates = (access == Access::Tls).then(Certificates::generate);
        Self::launch(topology, access, certificates)
    }

    /// Like [`start`](Self::start) with [`Access::Tls`], but the servers present `certificates`.
    pub fn start_secure(topology: Topology, certificates: Certificates) -> Self {
        Self::launch(topology, Access::Tls, Some(certificates))
    }

    fn launch(topology: Topology, access: Access, certificates: Option<Certificates>) -> Self {
        let mut deployment = Self {
            nodes: Vec::new(),
            sentinels: Vec::new(),
            certificates,
            topology,
            access,
        };
        match topology {
            Topology::Single => {
                deployment.nodes = vec![deployment.start_node(&[], |_, _| String::new())]
            }
            Topology::Sentinel => deployment.start_sentinels(),
            Topology::Cluster => deployment.start_cluster(),
        }
        deployment.settle();
        deployment
    }

    /// Turns automatic failover off, so that a node which a busy machine delays is not replaced.
    pub fn steady(self) -> Self {
        for Node { redis, .. } in &self.nodes {
            redis.run(&["CONFIG", "SET", "cluster-node-timeout", STEADY_MILLIS]);
        }
        for Node { redis, .. } in &self.sentinels {
            redis.run(&[
                "SENTINEL",
                "SET",
                sentinel::NAME,
                "down-after-milliseconds",
                STEADY_MILLIS,
            ]);
        }
        self.settle();
        self
    }

    /// The URL for Seawall.
    pub fn url(&self) -> String {
        let (kind, seeds, path) = match self.topology {
            Topology::Single => ("", &self.nodes[..], ""),
            Topology::Sentinel => ("+sentinel", &self.sentinels[..], sentinel::NAME),
            Topology::Cluster => ("+cluster", &self.nodes[..cluster::SHARDS], ""),
        };
        let host = |node: &Node| format!("127.0.0.1:{}", node.public_port);
        let hosts = seeds.iter().map(host).collect::<Vec<_>>().join(",");
        match &self.certificates {
            Some(tls) => format!("rediss{kind}://{hosts}/{path}?{}", tls.query()),
            None => format!("redis{kind}://{hosts}/{path}"),
        }
    }

    /// The running nodes that take themselves for primaries. None may be frozen.
    pub fn primaries(&self) -> Vec<usize> {
        self.nodes_with("role", "master")
    }

    /// The running node that follows `primary`, if there is one.
    pub fn replica_of(&self, primary: usize) -> Option<usize> {
        let port = self.nodes[primary].public_port.to_string();
        self.nodes_with("master_port", &port).pop()
    }

    /// Waits until the replica of `primary` has every write so far, and gives it.
    pub fn caught_up_replica_of(&self, primary: usize) -> usize {
        let replica = self.replica_of(primary).expect("it has no replica");
        let offset = |node: usize| -> Option<u64> {
            let offset = self.nodes[node].redis.info("master_repl_offset")?;
            offset.parse().ok()
        };
        let written = offset(primary);
        until("the replica has caught up", || offset(replica) >= written);
        replica
    }

    /// Makes `replica` miss all later writes, until [`settle`](Self::settle).
    pub fn stall(&self, replica: usize) {
        let redis = &self.nodes[replica].redis;
        redis.run(&["CONFIG", "SET", "masterauth", "wrong"]);
        redis.run(&["CLIENT", "KILL", "TYPE", "master"]);
    }

    /// Makes `replica` a primary at once, whatever it lacks and whether or not its primary runs.
    pub fn promote(&self, replica: usize) {
        let redis = &self.nodes[replica].redis;
        until("the replica is promoted", || {
            let is_promoted = redis.info("role").is_some_and(|role| role == "master");
            // Either is refused while an earlier one is under way.
            let _ = match self.sentinels.first() {
                _ if is_promoted => return true,
                Some(first) => {
                    first
                        .redis
                        .try_query::<()>(&["SENTINEL", "FAILOVER", sentinel::NAME])
                }
                None => redis.try_query(&["CLUSTER", "FAILOVER", "TAKEOVER"]),
            };
            false
        });
    }

    /// Makes `replica` a primary as an operator would, while its primary runs.
    pub fn switch_over(&self, replica: usize) {
        if self.topology == Topology::Cluster {
            self.nodes[replica].redis.run(&["CLUSTER", "FAILOVER"]);
            self.await_promotion(replica);
        } else {
            self.promote(replica);
        }
    }

    /// Waits until the servers have made `replica` a primary by themselves.
    pub fn await_promotion(&self, replica: usize) {
        until("the replica is promoted", || {
            self.primaries().contains(&replica)
        });
    }

    /// Ends stalls, and waits until all nodes agree and each primary has a replica that is in step.
    pub fn settle(&self) {
        for node in &self.nodes {
            node.redis.run(&["CONFIG", "SET", "masterauth", ""]);
        }
        until("the servers agree", || {
            let in_step = self.nodes_with("master_link_status", "up").len();
            in_step == self.nodes.len() / 2
                && match self.topology {
                    Topology::Single => true,
                    Topology::Sentinel => self.sentinels_agree(),
                    Topology::Cluster => self.cluster_agrees(),
                }
        });
    }

    fn nodes_with(&self, field: &str, value: &str) -> Vec<usize> {
        let has =
            |redis: &Redis| redis.is_running() && redis.info(field).is_some_and(|is| is == value);
        (0..self.nodes.len())
            .filter(|&node| has(&self.nodes[node].redis))
            .collect()
    }

    /// `settings` is given the node's public port and the port for a cluster's bus.
    fn start_node(&self, options: &[&str], settings: impl Fn(u16, u16) -> String) -> Node {
        let (port, bus) = Port::reserve_with_bus();
        let (mut public_port, mut bus_port, mut ports) = (port.number, bus.number, vec![bus]);
        let mut file = "repl-diskless-sync-delay 0\nrepl-ping-replica-period 1\n".to_owned();
        let proxy = (self.access == Access::Proxied).then(|| {
            let proxy = Proxy::start(&format!("127.0.0.1:{public_port}")).expect("no proxy");
            public_port = proxy.port();
            proxy
        });
        if let Some(certificates) = &self.certificates {
            let (secure, bus) = Port::reserve_with_bus();
            (public_port, bus_port) = (secure.number, bus.number);
            ports.extend([secure, bus]);
            file += &certificates.redis_settings();
            file += &format!("tls-port {public_port}\ntls-replication yes\ntls-cluster yes\n");
        }
        file += &settings(public_port, bus_port);
        Node {
            redis: Redis::launch(port, &file, options, Vec::new()),
            proxy,
            public_port,
            _ports: ports,
        }
    }
}
