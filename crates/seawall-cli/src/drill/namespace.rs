//! The namespace that the drill uses in the user's Redis, and removes afterwards.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{StreamExt, TryStreamExt};
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, AsyncConnectionConfig, RedisResult, ScanOptions};
use seawall::Seawall;
use seawall_proxy::Proxy;
use url::Url;

const DEFAULT_PORT: u16 = 6379;
const TIME_LIMIT: Duration = Duration::from_secs(10);

pub struct Namespace {
    pub url: Url,
    /// Begins the name of every key that the drill makes, and of no other.
    pub name: String,
}

impl Namespace {
    /// Makes sure that the server can be used and that the namespace is empty.
    pub async fn check(url: &str, name: String) -> Result<Self> {
        ensure!(
            url.starts_with("redis://"),
            "--redis must begin with redis://"
        );
        // Connecting validates the name, so it has no character that is special in a SCAN pattern.
        let wall = Seawall::builder().namespace(&name).connect(url).await?;
        let namespace = Self {
            url: url.parse()?,
            name,
        };
        let keys = namespace
            .keys()
            .await
            .map_err(|error| anyhow!("cannot scan Redis: {error}"));
        wall.shutdown().await?;
        ensure!(
            keys?.1.is_empty(),
            "the namespace {} has keys, which the drill would remove: name another",
            namespace.name
        );
        Ok(namespace)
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
        let unlink = async {
            let (mut connection, keys) = self.keys().await?;
            for keys in keys.chunks(1000) {
                redis::cmd("UNLINK")
                    .arg(keys)
                    .exec_async(&mut connection)
                    .await?;
            }
            RedisResult::Ok(())
        };
        let left = |error| {
            anyhow!(
                "keys that match {}:* may be left in Redis: {error}",
                self.name
            )
        };
        unlink.await.map_err(left)
    }

    async fn keys(&self) -> RedisResult<(MultiplexedConnection, Vec<Vec<u8>>)> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIME_LIMIT))
            .set_response_timeout(Some(TIME_LIMIT));
        let mut connection = redis::Client::open(self.url.as_str())?
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        let options = ScanOptions::default()
            .with_pattern(format!("{}:*", self.name))
            .with_count(1000);
        // The limit is above what any drill creates.
        let keys = connection.scan_options(options).await?.take(1_000_000);
        let keys = keys.try_collect().await?;
        Ok((connection, keys))
    }
}
