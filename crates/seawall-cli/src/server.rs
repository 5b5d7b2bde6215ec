//! The arguments that name a fleet.

use std::time::Duration;

use seawall::{Seawall, SeawallBuilder};

/// An operator's machine may be far from the server, and has no database to fall back on.
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Server {
    /// The fleet's Redis, such as `redis://127.0.0.1:6379`
    #[arg(long, global = true, env = "SEAWALL_URL", hide_env_values = true)]
    url: Option<String>,

    /// The fleet's namespace
    #[arg(long, global = true, default_value = "seawall")]
    pub namespace: String,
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

    pub fn settings(&self) -> SeawallBuilder {
        let settings = Seawall::builder().namespace(&self.namespace);
        settings.timeout(TIMEOUT)
    }

    pub async fn connect(&self) -> anyhow::Result<Seawall> {
        Ok(self.settings().connect(self.url()?).await?)
    }
}
