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

pub(super) struct Verdict {
    pub primary: Primary,
    /// Whether most Sentinels named it, and none is replacing it.
    pub is_settled: bool,
}

/// What one Sentinel says.
struct Opinion {
    /// Rises with each failover.
    epoch: u64,
    place: ConnectionAddr,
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

    /// Asks them all, since one that is cut off goes on naming the old primary.
    pub(super) async fn ask(&self) -> Result<Verdict, Failure> {
        let open = |server| Link::open(server, TIMEOUT, Vec::new(), |_| {});
        let links = self
            .links
            .get_or_init(|| self.servers.iter().map(open).collect());
        let answers = join_all(links.iter().map(|link| self.ask_one(link))).await;

        let opinions: Vec<_> = answers.iter().flatten().collect();
        let Some(latest) = opinions.iter().max_by_key(|opinion| opinion.epoch) else {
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
        let is_settled = opinions.len() > links.len() / 2
            && opinions
                .iter()
                .all(|opinion| opinion.place == latest.place && !opinion.is_failing_over);
        // A replica that a minority cannot reach may be about to be promoted.
        let promotable = |opinion: &&Opinion| match is_settled {
            true => opinion.live_replicas,
            false => opinion.replicas,
        };
        let primary = Primary {
            place: latest.place.clone(),
            replicas: opinions.iter().map(promotable).max().unwrap_or(0),
            slots: Vec::new(),
        };
        Ok(Verdict {
            primary,
            is_settled,
        })
    }

    async fn ask_one(&self, link: &Link) -> Result<Opinion, Failure> {
        let [primary, place, replicas] = ["MASTER", "GET-MASTER-ADDR-BY-NAME", "REPLICAS"]
            .map(|question| cmd("SENTINEL").arg(question).arg(&self.name).clone());
        // `MASTER` gives the old address until the failover is over, but the new epoch.
        let primary: Fields = link.query(&primary).await?;
        let (host, port) = link.query(&place).await?;
        let replicas: Vec<Fields> = link.query(&replicas).await?;

        let has = |fields: &Fields, flag| fields.get("flags").is_some_and(|all| all.contains(flag));
        let epoch = primary
            .get("config-epoch")
            .and_then(|epoch| epoch.parse().ok());
        Ok(Opinion {
            epoch: epoch.unwrap_or(0),
            place: ConnectionAddr::Tcp(host, port),
            is_failing_over: has(&primary, "failover_in_progress"),
            replicas: replicas.len(),
            live_replicas: replicas
                .iter()
                .filter(|replica| !has(replica, "s_down"))
                .count(),
        })
    }
}
