//! Asks the Sentinels which server is the primary.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::Duration;

use futures_util::future::join_all;
use redis::{ConnectionAddr, cmd};

use super::server::Primary;
use super::{Failure, Link, Server};

const TIMEOUT: Duration = Duration::from_secs(1);

type Fields = HashMap<String, String>;

pub(super) struct Sentinels {
    name: String,
    servers: Vec<Server>,
    links: OnceLock<Vec<Link>>,
}

/// The Sentinels' replies, taken together.
pub(super) struct Consensus {
    pub primary: Primary,
    /// Whether most Sentinels named it, and none is replacing it.
    pub is_agreed: bool,
}

/// What one Sentinel says.
struct Report {
    /// Rises with each failover.
    epoch: u64,
    addr: ConnectionAddr,
    is_failing_over: bool,
    replicas: usize,
    live_replicas: usize,
}

impl Sentinels {
    pub(super) fn new(name: &str, servers: Vec<Server>) -> Self {
        Self {
            name: name.to_owned(),
            servers,
            links: OnceLock::new(),
        }
    }

    /// Asks every Sentinel, since one that is cut off goes on naming the old primary.
    pub(super) async fn ask(&self) -> Result<Consensus, Failure> {
        let open = |server| Link::open(server, TIMEOUT, Vec::new(), |_| {});
        let links = self
            .links
            .get_or_init(|| self.servers.iter().map(open).collect());
        let answers = join_all(links.iter().map(|link| self.ask_one(link))).await;

        let reports: Vec<_> = answers.iter().flatten().collect();
        let Some(latest) = reports.iter().max_by_key(|report| report.epoch) else {
            let failures = self
                .servers
                .iter()
                .zip(&answers)
                .filter_map(|(server, answer)| {
                    Some(format!("{}: {}", server.address(), answer.as_ref().err()?))
                });
            let (name, failures) = (&self.name, failures.collect::<Vec<_>>().join("; "));
            return Err(Failure::broken(format!(
                "no Sentinel names a primary called {name} ({failures})"
            )));
        };
        let is_agreed = reports.len() > links.len() / 2
            && reports
                .iter()
                .all(|report| report.addr == latest.addr && !report.is_failing_over);
        // Without a majority, a replica that these Sentinels cannot reach may be the very one
        // that the others are promoting, so it counts too.
        let promotable = |report: &&Report| match is_agreed {
            true => report.live_replicas,
            false => report.replicas,
        };
        let primary = Primary {
            addr: latest.addr.clone(),
            replicas: reports.iter().map(promotable).max().unwrap_or(0),
            slots: Vec::new(),
        };
        Ok(Consensus { primary, is_agreed })
    }

    async fn ask_one(&self, link: &Link) -> Result<Report, Failure> {
        let [primary, addr, replicas] = ["MASTER", "GET-MASTER-ADDR-BY-NAME", "REPLICAS"]
            .map(|subcommand| cmd("SENTINEL").arg(subcommand).arg(&self.name).clone());
        // During a failover `MASTER` has the new epoch but still the old address, so the address
        // is asked for separately.
        let primary: Fields = link.query(&primary).await?;
        let (host, port) = link.query(&addr).await?;
        let replicas: Vec<Fields> = link.query(&replicas).await?;

        let has = |fields: &Fields, flag| fields.get("flags").is_some_and(|all| all.contains(flag));
        let epoch = primary
            .get("config-epoch")
            .and_then(|epoch| epoch.parse().ok());
        Ok(Report {
            epoch: epoch.unwrap_or(0),
            addr: ConnectionAddr::Tcp(host, port),
            is_failing_over: has(&primary, "failover_in_progress"),
            replicas: replicas.len(),
            live_replicas: replicas
                .iter()
                .filter(|replica| !has(replica, "s_down"))
                .count(),
        })
    }
}
