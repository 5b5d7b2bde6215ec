//! `seawall-links serve`: the order in which the parts start and stop.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use ipnet::IpNet;
use seawall::{ConnectError, Seawall};
use tokio::signal::unix::{SignalKind, signal};

use crate::database::{Database, Sql};
use crate::editor::Editor;
use crate::fleet::redis_check::RedisCheck;
use crate::fleet::serve_lock::{Mode, ServeLock};
use crate::link::{PublicUrl, Target, sites};
use crate::stats::{Recorder, Writer};
use crate::web::{App, Metrics, Proxies, Redirects, Server};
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

    /// The scheme, host and perhaps path that short URLs begin with [default: the request's host]
    #[arg(long, value_name = "URL", value_parser = PublicUrl::parse)]
    #[arg(env = "SEAWALL_LINKS_PUBLIC_URL")]
    public_url: Option<PublicUrl>,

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
    let cannot_listen = || format!("cannot listen on {}", args.listen);
    let socket = Server::bind(args.listen).with_context(cannot_listen)?;
    let address = socket.local_addr()?;
    check_not_found_url(&args, address)?;

    let metrics = Metrics::install()?;
    let wall = connect(database, &args).await?;
    let mode = match args.redis.starts_with("memory:") {
        true => Mode::Solo,
        false => Mode::Shared,
    };
    let mut serve_lock = ServeLock::acquire(database, mode).await?;
    let registered = sites::register(database, address, args.public_url.as_ref()).await;
    registered.context("cannot serve at this address and --public-url")?;
    let count = Sql::new("SELECT last_link_id FROM link_state");
    let (links,): (i64,) = count.one(&mut database.connection().await?).await?;
    let capacity = (args.cache_mb as usize) << 20;
    let routes = routes::cache(&wall, database.separate_pool(), links as u64, capacity)?;
    serve_lock.clear_outdated(&routes).await?;
    // This comes before the outbox, whose rows must not be relayed to the wrong Redis.
    let mut redis_check = match mode {
        Mode::Shared => Some(RedisCheck::start(database, &wall, &routes).await?),
        Mode::Solo => None,
    };
    let outbox = database.pool.start_outbox(&wall).await?;

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let keys = key::all(&mut database.connection().await?).await?;
    if keys.is_empty() {
        tracing::info!("there is no key yet: make one with `seawall-links key create NAME`");
    }
    // Until now connections were refused, so that a proxy went on to another process at once.
    let server = Server::listen(socket).with_context(cannot_listen)?;

    let recorder = Arc::new(Recorder::default());
    let writer = Writer::start(database.clone(), Arc::clone(&recorder));
    let default_domain = args.public_url.as_ref().map(PublicUrl::default_domain);
    let app = App {
        database: database.clone(),
        editor: Editor::new(database.clone(), routes.clone(), outbox),
        redirects: Redirects::new(
            routes,
            recorder,
            Proxies(args.trusted_proxies),
            default_domain.unwrap_or_default(),
            args.not_found_url,
        ),
        metrics,
        public_url: args.public_url,
    };
    tracing::info!("listening on http://{address}, with the admin page at /admin");
    let stop = async {
        let redis_conflict = async { Some(redis_check.as_mut()?.watch().await) };
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            conflict = serve_lock.hold() => Err(conflict),
            Some(conflict) = redis_conflict => Err(conflict),
        }
    };
    let served = server.run(app, stop).await;

    if wall.shutdown().await.is_err() {
        tracing::warn!("Redis is away: changes that it has not heard of stay in the outbox");
    }
    if let Some(redis_check) = redis_check {
        redis_check.stop().await;
    }
    // Only now can this process neither change a link nor take a row from the outbox.
    drop(serve_lock);
    served.and(writer.finish().await)
}

fn check_not_found_url(args: &Args, address: SocketAddr) -> anyhow::Result<()> {
    let Some(url) = &args.not_found_url else {
        return Ok(());
    };
    let (url, site) = (url::Url::parse(&url.url)?, url.site());
    let is_public_url = args.public_url.as_ref().is_some_and(|public| {
        let under_base_path = public.default_domain().strip_base(url.path());
        site == Some(sites::site(&public.0)) && under_base_path.is_some()
    });
    ensure!(
        !is_public_url && site != sites::of_listener(address),
        "--not-found-url leads back to this service"
    );
    Ok(())
}

/// Fails on a wrong password, but starts without Redis if that is merely unreachable.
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

fn network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let network = text.parse().or(text.parse::<IpAddr>().map(IpNet::from));
    network.or(Err(
        "it must be an address or a network, such as 10.0.0.0/8",
    ))
}
