//! A primary and a replica of the drill's own behind one address, so that no user's Redis fails over.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use redis::{Cmd, FromRedisValue, InfoDict};
use seawall_proxy::Proxy;
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::time::sleep;

use super::retry_briefly;

/// Seawall keeps no entries on a replica that may have restarted since it last heard from the
/// primary, and Redis counts its uptime in whole seconds.
const LEAST_UPTIME: Duration = Duration::from_secs(3);

/// Its servers are killed when it is dropped.
pub struct ReplicatedRedis {
    primary: Server,
    replica: Server,
    address: Proxy,
}

impl ReplicatedRedis {
    pub async fn start() -> Result<Self> {
        let primary = Server::start(&[])?;
        let replica = Server::start(&["--replicaof", "127.0.0.1", &primary.port.to_string()])?;
        sleep(LEAST_UPTIME).await;
        let is_attached = || async {
            let info: InfoDict = replica.query(&redis::cmd("INFO")).await?;
            let status: Option<String> = info.get("master_link_status");
            ensure!(
                status.as_deref() == Some("up"),
                "it does not follow its primary"
            );
            Ok(())
        };
        retry_briefly(is_attached)
            .await
            .context("cannot start a replica")?;
        let address = Proxy::start(&primary.address()).context("cannot start the proxy")?;
        Ok(Self {
            primary,
            replica,
            address,
        })
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address.address())
    }

    /// The replica misses the writes of `lag`, which counts from now, and then replaces the primary.
    pub async fn fail_over(&mut self, lag: Range<Duration>) -> Result<()> {
        sleep(lag.start).await;
        self.replica
            .query::<()>(redis::cmd("REPLICAOF").arg("NO").arg("ONE"))
            .await?;
        sleep(lag.end - lag.start).await;
        self.address.redirect(&self.replica.address());
        Ok(self.primary.process.kill().await?)
    }
}

struct Server {
    process: Child,
    port: u16,
    _directory: TempDir,
}

impl Server {
    fn start(options: &[&str]) -> Result<Self> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
            .local_addr()?
            .port();
        let directory = TempDir::with_prefix("seawall-drill-")?;
        let process = Command::new("redis-server")
            .args(["--bind", "127.0.0.1", "--port", &port.to_string()])
            .args(["--save", "", "--repl-diskless-sync-delay", "0"])
            .args(options)
            .current_dir(directory.path())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .context("the failover needs redis-server on the PATH")?;
        Ok(Self {
            process,
            port,
            _directory: directory,
        })
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let client = redis::Client::open(format!("redis://{}", self.address()))?;
        let mut connection = client.get_multiplexed_async_connection().await?;
        Ok(command.query_async(&mut connection).await?)
    }
}
