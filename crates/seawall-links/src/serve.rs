//! `seawall-links serve`: starting and stopping, each in its order.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use ipnet::IpNet;
use seawall::{ConnectError, Seawall};
use tokio::signal::unix::{SignalKind, signal};
use url::Url;

use crate::database::{Database, Sql};
use crate::editor::Editor;
use crate::link::{Target, sites};
use crate::seat::Seat;
use crate::stats::{Recorder, Writer};
use crate::web::{App, Proxies, Redirects, Server};
use crate::{key, routes};

pub const NO_REDIS: &str = "memory://";

#[derive(clap::Args)]
pub struct Args {
    /// The Redis that all processes on this database share
    #[arg(long, value_name = "URL", default_value = NO_REDIS)]
    #[arg(env = "SEAWALL_LINKS_REDIS", hide_env_values = true)]
    redis: String,

    /// How long Redis may be silent before redirects go on without it, in milliseconds
    // Above the library's default, so that a busy machine doesn't make writes pending.
    #[arg(long, value_name = "N", default_value_t = 500)]
    #[arg(env = "SEAWALL_LINKS_REDIS_TIMEOUT_MS")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=60_000))]
    redis_timeout_ms: u64,

    /// The IP address and port to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    #[arg(env = "SEAWALL_LINKS_LISTEN")]
    listen: SocketAddr,

    /// The scheme and host that short URLs begin with [default: the request's host]
    #[arg(long, value_name = "URL", value_parser = public_url)]
    #[arg(env = "SEAWALL_LINKS_PUBLIC_URL")]
    public_url: Option<Url>,

    /// Send visitors of unknown, disabled and expired links there, instead of showing a page
    #[arg(long, value_name = "URL", value_parser = Target::parse)]
    #[arg(env = "SEAWALL_LINKS_NOT_FOUND_URL")]
    not_found_url: Option<Target>,

    /// Addresses or networks whose X-Forwarded-For is believed, with commas between
    #[arg(long, value_name = "NETWORKS", value_parser = network, value_delimiter = ',')]
    #[arg(env = "SEAWALL_LINKS_TRUSTED_PROXIES")]
    trusted_proxies: Vec<IpNet>,

    /// The size of the cache in this process, in MiB
    #[arg(long, value_name = "N", default_value_t = 128)]
    #[arg(env = "SEAWALL_LINKS_CACHE_MB", value_parser = clap::value_parser!(u32).range(1..))]
    cache_mb: u32,
}

pub async fn run(database: &Database, args: Args) -> anyhow::Result<()> {
    let server = Server::bind(args.listen);
    let server = server.with_context(|| format!("cannot listen on {}", args.listen))?;
    let address = server.address()?;
    let own_sites = sites::of_process(address, args.public_url.as_ref());
    let not_found_site = args.not_found_url.as_ref().and_then(Target::site);
    ensure!(
        not_found_site.is_none_or(|site| !own_sites.contains(&site)),
        "--not-found-url leads back to this service"
    );

    let wall = connect(database, &args).await?;
    let mut seat = Seat::take(database, args.redis.starts_with("memory:")).await?;
    let announced = sites::announce(database, own_sites, args.public_url.as_ref());
    announced
        .await
        .context("cannot serve at this address and --public-url")?;
    let count = Sql::new("SELECT last_link_id FROM link_state");
    let (links,): (i64,) = count.one(&mut *database.connection().await?).await?;
    let capacity = (args.cache_mb as usize) << 20;
    let routes = routes::cache(&wall, database.separate_pool(), links as u64, capacity)?;
    seat.catch_up(&routes).await?;
    let outbox = wall.outbox(database.pool.clone()).await?;

    let recorder = Arc::new(Recorder::default());
    let writer = Writer::start(database.clone(), Arc::clone(&recorder));
    let proxies = Proxies(args.trusted_proxies);
    let app = App {
        database: database.clone(),
        editor: Editor::new(database.clone(), routes.clone(), outbox),
        redirects: Redirects::new(routes, recorder, proxies, args.not_found_url),
        public_url: args.public_url,
    };

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let keys = key::all(&mut *database.connection().await?).await?;
    if keys.is_empty() {
        tracing::info!("there is no key yet: make one with `seawall-links key create NAME`");
    }
    tracing::info!("listening on http://{address}, with the admin page at /admin");
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            displaced = seat.keep() => Err(displaced),
        }
    };
    let served = server.run(app, stop).await;

    if wall.shutdown().await.is_err() {
        tracing::warn!("Redis is away: changes that it has not heard of stay in the outbox");
    }
    // Only now can this process neither change a link nor take a row from the outbox.
    drop(seat);
    served.and(writer.finish().await)
}

/// A wrong password stops the start; an outage doesn't.
async fn connect(database: &Database, args: &Args) -> anyhow::Result<Seawall> {
    let url = &args.redis;
    let builder = Seawall::builder().namespace(database.namespace().await?);
    let builder = builder.timeout(Duration::from_millis(args.redis_timeout_ms));
    let connected = match builder.clone().connect(url).await {
        Err(outage @ ConnectError::Unreachable { .. }) => {
            tracing::warn!("starting without Redis, and trying on: {outage}");
            builder.lazy().connect(url).await
        }
        connected => connected,
    };
    connected.context("cannot use --redis")
}

fn public_url(text: &str) -> Result<Url, &'static str> {
    let is_origin = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.as_str() == format!("{}/", url.origin().ascii_serialization())
    };
    let url = Url::parse(text).ok().filter(is_origin);
    url.ok_or("it must be a scheme and a host alone, such as https://go.example.org")
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let network = text.parse().or(text.parse::<IpAddr>().map(IpNet::from));
    network.or(Err(
        "it must be an address or a network, such as 10.0.0.0/8",
    ))
}
