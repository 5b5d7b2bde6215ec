//! The arguments that name a fleet.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use seawall::{Seawall, SeawallBuilder};

use crate::fleets::Fleets;

/// An operator's machine may be far from the server, and has no database to fall back on.
const TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_NAMESPACE: &str = "seawall";
pub const CONNECTIONS_AT_ONCE: usize = 8;

#[derive(Clone, clap::Args)]
pub struct Server {
    /// The fleet's Redis, such as `redis://127.0.0.1:6379`
    #[arg(long, global = true, env = "SEAWALL_URL", hide_env_values = true)]
    url: Option<String>,

    /// The fleet's namespace. Without it, `top` and `cache list` find those in use, and the other
    /// commands take `seawall`
    #[arg(long, global = true)]
    namespace: Option<String>,
}

impl Server {
    pub fn url(&self) -> anyhow::Result<&str> {
        let Some(url) = &self.url else {
            anyhow::bail!("name the Redis with --url or SEAWALL_URL");
        };
        let is_memory = url.to_lowercase().starts_with("memory:");
        anyhow::ensure!(!is_memory, "memory:// reaches no other process");
        Ok(url)
    }

    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE)
    }

    pub fn settings(&self) -> SeawallBuilder {
        let settings = Seawall::builder().namespace(self.namespace());
        settings.timeout(TIMEOUT)
    }

    pub async fn connect(&self) -> anyhow::Result<Seawall> {
        Ok(self.settings().connect(self.url()?).await?)
    }

    /// The namespaces in which a running process has reported, the default one first.
    pub async fn namespaces_in_use(&self) -> anyhow::Result<Vec<String>> {
        // A connection may be another command's, or to another database of the same server.
        let if_in_use = async |namespace: String| {
            let wall = self.in_namespace(&namespace).connect().await.ok()?;
            let fleet = wall.fleet().await.ok()?;
            let is_idle = fleet.processes.is_empty() && fleet.members.is_empty();
            (!is_idle).then_some(namespace)
        };
        let connected = self.settings().connected_namespaces(self.url()?).await?;
        let checks = stream::iter(connected).map(if_in_use);
        let checked: Vec<_> = checks.buffered(CONNECTIONS_AT_ONCE).collect().await;
        let mut in_use: Vec<_> = checked.into_iter().flatten().collect();
        in_use.sort_by_key(|namespace| namespace != DEFAULT_NAMESPACE);
        Ok(in_use)
    }

    /// The fleet that `--namespace` names, or else all that are in use.
    pub async fn fleets_to_show(&self) -> anyhow::Result<Fleets> {
        let found = match self.namespace {
            Some(_) => Vec::new(),
            None => match self.namespaces_in_use().await {
                Ok(found) => found,
                Err(error) => {
                    // If Redis cannot be reached at all, that is the error to give.
                    self.connect().await?;
                    eprintln!("seawall: showing the namespace `{DEFAULT_NAMESPACE}`: {error:#}");
                    Vec::new()
                }
            },
        };
        Ok(match &found[..] {
            [] => Fleets::Expected(self.clone()),
            [only] if only == DEFAULT_NAMESPACE => Fleets::Expected(self.clone()),
            _ => Fleets::Found(found.iter().map(|name| self.in_namespace(name)).collect()),
        })
    }

    fn in_namespace(&self, namespace: &str) -> Self {
        Self {
            url: self.url.clone(),
            namespace: Some(namespace.to_owned()),
        }
    }
}
