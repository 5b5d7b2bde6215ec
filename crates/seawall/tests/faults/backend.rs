//! The servers of a trial, and what each is known not to survive.

use std::path::Path;

use testkit::{Access, Deployment, MariaDb, Postgres, Topology};

use crate::check::Promise::{self, *};
use crate::nemesis::Fault::{self, *};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub enum Backend {
    Redis,
    Sentinel,
    Cluster,
    Postgres,
    MariaDb,
    Sqlite,
    /// Not Seawall: cache-aside and `SET NX PX`, which the checker must find fault with.
    UsualRecipes,
}

pub enum Servers {
    Redis(Deployment),
    Postgres(Postgres),
    MariaDb(MariaDb),
    None,
}

impl Backend {
    pub const ALL: &[Self] = &[
        Self::Redis,
        Self::Sentinel,
        Self::Cluster,
        Self::Postgres,
        Self::MariaDb,
        Self::Sqlite,
    ];

    /// Gives the URL too.
    pub fn start(self, directory: &Path) -> (Servers, String) {
        let redis = |topology, access| {
            let deployment = Deployment::start(topology, access);
            let url = deployment.url();
            (Servers::Redis(deployment), url)
        };
        match self {
            Self::Redis | Self::UsualRecipes => redis(Topology::Single, Access::Direct),
            Self::Sentinel => redis(Topology::Sentinel, Access::Proxied),
            Self::Cluster => redis(Topology::Cluster, Access::Proxied),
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
        )
    }

    pub fn has_rwlock(self) -> bool {
        self != Self::UsualRecipes
    }

    pub fn has_semaphore(self) -> bool {
        self != Self::UsualRecipes
    }

    /// Whether a client finds its own way to the servers, so that links are cut at their end.
    pub fn is_discovered(self) -> bool {
        matches!(self, Self::Sentinel | Self::Cluster)
    }

    pub fn faults(self) -> Vec<Fault> {
        let links = [Reset, Silence, HoldRequests, HoldReplies, Delay];
        let servers: &[Fault] = match self {
            Self::Sqlite => return vec![KillClient, PauseClient],
            Self::Postgres | Self::MariaDb => &[Restart],
            Self::Redis | Self::UsualRecipes => &[PauseServer, Restart, RestartEmpty, Flush],
            Self::Sentinel => &[PauseServer, Restart, Flush, Failover, Takeover],
            Self::Cluster => &[PauseServer, Restart, Flush, Failover, Takeover, MoveSlots],
        };
        [&[KillClient, PauseClient], &links[..], servers].concat()
    }

    /// The promises that `docs/faults.md` says may break.
    pub fn may_break(self, fault: Option<Fault>) -> &'static [Promise] {
        match (self, fault) {
            (_, Some(Flush | RestartEmpty)) => &[L1],
            _ => &[],
        }
    }
}
