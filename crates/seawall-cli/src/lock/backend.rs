use std::path::PathBuf;
use std::{env, fs};

use anyhow::Context;
use seawall::{Locks, LocksBuilder};

/// Where the locks are kept.
#[derive(clap::Args)]
pub struct Backend {
    /// The server that keeps the locks, such as `redis://127.0.0.1:6379`. Without one, a SQLite
    /// file keeps them for this user on this machine
    #[arg(long, global = true, env = "SEAWALL_URL", hide_env_values = true)]
    url: Option<String>,

    /// Keeps these locks apart from those of other applications on the server
    #[arg(long, global = true, default_value = "seawall")]
    namespace: String,

    /// Accept a Redis that may evict held locks, which can make two holders
    #[arg(long, global = true)]
    allow_eviction: bool,
}

impl Backend {
    pub async fn connect(&self, settings: LocksBuilder) -> anyhow::Result<Locks> {
        let url = self.url.clone().map_or_else(local_url, Ok)?;
        anyhow::ensure!(
            !url.to_lowercase().starts_with("memory:"),
            "memory:// locks would exclude no other process"
        );
        let settings = settings.namespace(&self.namespace);
        Ok(settings
            .allow_eviction(self.allow_eviction)
            .connect(&url)
            .await?)
    }
}

/// A SQLite file in the user's state folder.
fn local_url() -> anyhow::Result<String> {
    let named = env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let usual = env::home_dir().map(|home| home.join(".local/state"));
    let state = named
        .into_iter()
        .chain(usual)
        .find(|path| path.is_absolute());
    let folder = state
        .context("there is no home folder: give --url")?
        .join("seawall");
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {folder:?}"))?;

    let file = folder.join("locks.db");
    eprintln!("seawall: no --url, so these locks cover this user on this machine only ({file:?})");
    let encoded = url::Url::from_file_path(file).expect("the path is absolute");
    Ok(format!("sqlite://{}", encoded.path()))
}
