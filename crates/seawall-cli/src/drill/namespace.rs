//! The drill's own corner of the user's Redis.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use redis::AsyncConnectionConfig;
use seawall::Seawall;
use seawall_proxy::Proxy;
use url::Url;

const DEFAULT_PORT: u16 = 6379;
const TIME_LIMIT: Duration = Duration::from_secs(10);

pub struct Namespace {
    pub url: Url,
    /// Is in the name of every key that the drill makes, and being random, of no other.
    pub name: String,
}

impl Namespace {
    /// Makes sure that the server can be used, and writes nothing.
    pub async fn check(url: &str, id: &str) -> Result<Self> {
        ensure!(
            url.starts_with("redis://"),
            "--redis must begin with redis://"
        );
        let name = format!("seawall-drill-{id}");
        let wall = Seawall::builder().namespace(&name).connect(url).await?;
        wall.shutdown().await?;
        Ok(Self {
            url: url.parse()?,
            name,
        })
    }

    /// Starts a proxy in front of the server, and gives the URL that leads through it.
    pub fn proxy(&self) -> Result<(Proxy, Url)> {
        let host = self.url.host_str().context("--redis names no host")?;
        let port = self.url.port().unwrap_or(DEFAULT_PORT);
        let proxy = Proxy::start(&format!("{host}:{port}")).context("cannot start the proxy")?;
        let mut url = self.url.clone();
        let rerouted = url
            .set_ip_host(proxy.address().ip())
            .and(url.set_port(Some(proxy.port())));
        rerouted.expect("a URL with a host can take another");
        Ok((proxy, url))
    }

    pub async fn remove(self) -> Result<()> {
        let pattern = format!("*{}*", self.name);
        let removed = self
            .unlink(&pattern)
            .await
            .map_err(|error| anyhow::anyhow!("{error}"));
        removed.with_context(|| format!("keys that match {pattern} may be left in Redis"))
    }

    async fn unlink(&self, pattern: &str) -> redis::RedisResult<()> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIME_LIMIT))
            .set_response_timeout(Some(TIME_LIMIT));
        let mut connection = redis::Client::open(self.url.as_str())?
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        let mut cursor = 0;
        loop {
            let (next, keys): (u64, Vec<Vec<u8>>) = redis::cmd("SCAN")
                .arg((cursor, "MATCH", pattern, "COUNT", 1000))
                .query_async(&mut connection)
                .await?;
            if !keys.is_empty() {
                redis::cmd("UNLINK")
                    .arg(keys)
                    .exec_async(&mut connection)
                    .await?;
            }
            if next == 0 {
                return Ok(());
            }
            cursor = next;
        }
    }
}
