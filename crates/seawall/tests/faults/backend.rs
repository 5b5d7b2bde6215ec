//! The servers of a trial, and what each is known not to survive.

use std::path::Path;

use testkit::{
    Access, Deployment, MariaDb, Postgres, Profile, Redis, Service, Topology, ZooKeeper,
};

use crate::check::Promise::{self, *};
use crate::nemesis::Fault::{self, *};
use crate::shard;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub enum Backend {
    Redis,
    Sentinel,
    Cluster,
    /// Locks in other clients' layouts.
    Redisson,
    RedissonSentinel,
    RedissonCluster,
    Plain,
    PlainSentinel,
    PlainCluster,
    /// A primary and a replica behind one address, as Redis itself and as three services.
    OneAddress,
    Serverless,
    Enterprise,
    Dragonfly,
    ZooKeeper,
    /// Three ZooKeeper servers.
    Ensemble,
    Postgres,
    MariaDb,
    Sqlite,
    /// Not Seawall: cache-aside and `SET NX PX`, which the checker must find fault with.
    UsualRecipes,
}

pub enum Servers {
    Redis(Deployment),
    Service(Box<Service>),
    ZooKeeper(ZooKeeper),
    Postgres(Postgres),
    MariaDb(MariaDb),
    None,
}

impl Servers {
    pub fn redis_processes(&self) -> Vec<&Redis> {
        match self {
            Self::Redis(deployment) => {
                let nodes = deployment.nodes.iter().chain(&deployment.sentinels);
                nodes.map(|node| &node.redis).collect()
            }
            Self::Service(service) => vec![&service.primary, &service.replica],
            _ => Vec::new(),
        }
    }
}

impl Backend {
    pub const ALL: &[Self] = &[
        Self::Redis,
        Self::Sentinel,
        Self::Cluster,
        Self::Redisson,
        Self::RedissonSentinel,
        Self::RedissonCluster,
        Self::Plain,
        Self::PlainSentinel,
        Self::PlainCluster,
        Self::OneAddress,
        Self::Serverless,
        Self::Enterprise,
        Self::Dragonfly,
        Self::ZooKeeper,
        Self::Ensemble,
        Self::Postgres,
        Self::MariaDb,
        Self::Sqlite,
    ];

    /// Starts the servers, and returns them with their URL.
    pub fn start(self, directory: &Path) -> (Servers, String) {
        let redis = |topology, access| {
            let deployment = Deployment::start(topology, access);
            if self == Self::Cluster {
                shard::add_users(&deployment);
            }
            let url = match self {
                Self::Redisson | Self::RedissonSentinel | Self::RedissonCluster => {
                    deployment.url() + "?layout=redisson"
                }
                Self::Plain | Self::PlainSentinel | Self::PlainCluster => {
                    deployment.url() + "?layout=plain"
                }
                _ => deployment.url(),
            };
            (Servers::Redis(deployment), url)
        };
        let service = |profile| {
            let service = Box::new(Service::start(profile));
            let url = service.url();
            (Servers::Service(service), url)
        };
        let zookeeper = |servers: ZooKeeper| {
            let url = servers.url();
            (Servers::ZooKeeper(servers), url)
        };
        match self {
            Self::Redis | Self::Redisson | Self::Plain | Self::UsualRecipes => {
                redis(Topology::Single, Access::Direct)
            }
            Self::Sentinel | Self::RedissonSentinel | Self::PlainSentinel => {
                redis(Topology::Sentinel, Access::Proxied)
            }
            Self::Cluster | Self::RedissonCluster | Self::PlainCluster => {
                redis(Topology::Cluster, Access::Proxied)
            }
            Self::OneAddress => service(Profile::Redis),
            Self::Serverless => service(Profile::ServerlessWithPolicy),
            Self::Enterprise => service(Profile::RedisEnterprise),
            Self::Dragonfly => service(Profile::Dragonfly),
            Self::ZooKeeper => zookeeper(ZooKeeper::start()),
            Self::Ensemble => zookeeper(ZooKeeper::start_ensemble()),
            Self::Postgres => {
                let server = Postgres::start();
                let url = server.url();
                (Servers::Postgres(server), url)
            }
            Self::MariaDb => {
                let server = MariaDb::start();
                let url = server.url();
                (Servers::MariaDb(server), url)
            }
            Self::Sqlite => {
                let url = format!("sqlite://{}/locks.db?mode=rwc", directory.display());
                (Servers::None, url)
            }
        }
    }

    pub fn has_cache(self) -> bool {
        matches!(
            self,
            Self::Redis | Self::Sentinel | Self::Cluster | Self::UsualRecipes
        ) || matches!(
            self,
            Self::OneAddress | Self::Serverless | Self::Enterprise | Self::Dragonfly
        )
    }

    pub fn has_rwlock(self) -> bool {
        !matches!(
            self,
            Self::Plain | Self::PlainSentinel | Self::PlainCluster | Self::UsualRecipes
        )
    }

    /// Other clients' layouts have no queue, and so neither semaphores nor promise L4.
    pub fn has_queue(self) -> bool {
        self.has_rwlock()
            && !matches!(
                self,
                Self::Redisson | Self::RedissonSentinel | Self::RedissonCluster
            )
    }

    /// Whether a client finds its own way to the servers, so that links are cut at their end.
    pub fn is_discovered(self) -> bool {
        use Backend::*;
        let on_sentinels = matches!(self, Sentinel | RedissonSentinel | PlainSentinel);
        on_sentinels
            || matches!(
                self,
                Cluster | RedissonCluster | PlainCluster | Ensemble | Serverless
            )
    }

    pub fn faults(self) -> Vec<Fault> {
        let links = [Reset, Silence, HoldRequests, HoldReplies, Delay];
        let servers: &[Fault] = match self {
            Self::Sqlite => return vec![KillClient, PauseClient],
            Self::Ensemble => return vec![KillClient, PauseClient, PauseServer, Failover],
            // There a fault of one client's link disturbs all, which the checker doesn't allow for.
            Self::Serverless => return vec![KillClient, Failover, Stall],
            Self::Enterprise => return vec![KillClient, Failover, Takeover, Stall],
            Self::OneAddress | Self::Dragonfly => &[Failover, Takeover],
            Self::Postgres | Self::MariaDb => &[Restart],
            Self::ZooKeeper => &[PauseServer, Restart],
            Self::Redis | Self::Redisson | Self::Plain | Self::UsualRecipes => {
                &[PauseServer, Restart, RestartEmpty, Flush]
            }
            Self::Sentinel | Self::RedissonSentinel | Self::PlainSentinel => &[
                PauseServer,
                Restart,
                Flush,
                Failover,
                Takeover,
                Switchover,
                DoubleFailover,
            ],
            Self::Cluster | Self::RedissonCluster | Self::PlainCluster => &[
                PauseServer,
                Restart,
                Flush,
                Failover,
                Takeover,
                Switchover,
                DoubleFailover,
                MoveSlots,
            ],
        };
        let shards = match self {
            Self::Cluster => Fault::OF_A_SHARD,
            _ => &[],
        };
        [
            &[KillClient, PauseClient, Stall],
            &links[..],
            servers,
            shards,
        ]
        .concat()
    }

    /// Whether `docs/faults.md` says that the promise may break.
    pub fn may_break(self, promise: Promise, fault: Option<Fault>) -> bool {
        match promise {
            L1 => matches!(fault, Some(Flush)),
            L4 => !self.has_queue(),
            _ => false,
        }
    }
}
