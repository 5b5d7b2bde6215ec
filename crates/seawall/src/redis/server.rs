//! Parses a Redis URL into the servers that it names.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo};
use url::{Position, Url};

use super::Failure;
use super::cluster::Seeds;
use super::dialer::{Connector, Dialer};
use super::partial::SilentNodes;
use super::sentinel::Sentinels;
use crate::ConnectError;
use crate::address::Address;
use crate::name::DEFAULT_NAMESPACE;

const SCHEMES: [&str; 7] = [
    "redis",
    "rediss",
    "redis+unix",
    "redis+sentinel",
    "rediss+sentinel",
    "redis+cluster",
    "rediss+cluster",
];
const SENTINEL_PORT: u16 = 26379;

/// One Redis, the primary that some Sentinels watch, or a cluster.
#[derive(Clone)]
pub(crate) struct Server {
    address: Address,
    pub(super) dialer: Arc<Dialer>,
    pub(super) topology: Arc<Topology>,
    pub(super) purpose: Purpose,
    namespace: Arc<str>,
    /// Set once a connection has found replicas behind a plain URL, or cannot rule them out.
    has_hidden_replicas: Arc<AtomicBool>,
    pub(super) silent_nodes: Arc<SilentNodes>,
}

/// What the connections are for, which decides what they demand of the server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Needs scripts, and must notice a loss of data.
    Locks,
    /// Needs the same as locks, and that plain reads come from the primary.
    Cache,
    /// Demands nothing, so that it can report what is wrong.
    Checkup,
    /// The server is itself one of the Sentinels.
    Sentinel,
}

impl Purpose {
    pub(super) fn stores_data(self) -> bool {
        matches!(self, Self::Locks | Self::Cache)
    }
}

pub(super) enum Topology {
    Single(ConnectionAddr),
    Sentinel(Sentinels),
    Cluster(Seeds),
}

/// What discovery says of a primary.
pub(super) struct Primary {
    pub addr: ConnectionAddr,
    /// How many replicas could replace it.
    pub replicas: usize,
    /// Empty outside a cluster.
    pub slots: Vec<RangeInclusive<u16>>,
}

impl Server {
    /// Whether the URL's scheme is one of Redis's.
    pub(crate) fn serves(address: &Address) -> bool {
        SCHEMES.contains(&address.scheme())
    }

    /// Checks the URL; opens no connection.
    pub(crate) fn new(address: &Address) -> Result<Self, ConnectError> {
        let url = address.with_password();
        check_parameters(url)?;
        let (info, topology) = match address.scheme().split_once('+') {
            Some((_, "sentinel")) => behind_sentinels(address)?,
            Some((_, "cluster")) => cluster(address)?,
            Some(_) => single(parse(url.as_str())?),
            None => single(at_host(url, &address.hosts()[0], url.path())?),
        };
        let dialer = Dialer::new(address, info.redis_settings(), address.credentials.clone())?;
        Ok(Self {
            address: address.clone(),
            dialer: Arc::new(dialer),
            topology: Arc::new(topology),
            purpose: Purpose::Locks,
            namespace: DEFAULT_NAMESPACE.into(),
            has_hidden_replicas: Arc::default(),
            silent_nodes: Arc::default(),
        })
    }

    /// The same server, for the locks of `namespace`.
    pub(crate) fn for_locks(&self, namespace: &str) -> Self {
        self.for_purpose(Purpose::Locks, namespace)
    }

    /// The same server, for the caches of `namespace`.
    pub(crate) fn for_cache(&self, namespace: &str) -> Self {
        self.for_purpose(Purpose::Cache, namespace)
    }

    pub(super) fn for_purpose(&self, purpose: Purpose, namespace: &str) -> Self {
        Self {
            purpose,
            namespace: namespace.into(),
            ..self.clone()
        }
    }

    /// The name of a key in the namespace.
    pub(super) fn key(&self, name: &str) -> String {
        format!("{}:{name}", self.namespace)
    }

    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    /// The database number. Channels are shared by all databases of a server, unlike keys.
    pub(crate) fn database(&self) -> i64 {
        self.dialer.database()
    }

    /// Whether the URL names a cluster.
    pub(crate) fn is_cluster(&self) -> bool {
        matches!(*self.topology, Topology::Cluster(_))
    }

    /// Whether the URL names one address, and neither Sentinels nor a cluster.
    pub(super) fn is_plain(&self) -> bool {
        matches!(*self.topology, Topology::Single(_))
    }

    /// Whether a replica may be promoted while the primary still answers. For a plain URL this turns
    /// true once a connection has found out, so don't keep the answer.
    pub(crate) fn can_fail_over(&self) -> bool {
        !self.is_plain() || self.has_hidden_replicas()
    }

    pub(super) fn has_hidden_replicas(&self) -> bool {
        self.has_hidden_replicas.load(Relaxed)
    }

    pub(super) fn note_hidden_replicas(&self) {
        self.has_hidden_replicas.store(true, Relaxed);
    }

    pub(super) async fn discover(&self, connector: &Connector) -> Result<Vec<Primary>, Failure> {
        match &*self.topology {
            Topology::Single(addr) => Ok(vec![Primary {
                addr: addr.clone(),
                replicas: 0,
                slots: Vec::new(),
            }]),
            Topology::Sentinel(sentinels) => Ok(vec![sentinels.ask().await?.primary]),
            Topology::Cluster(seeds) => seeds.discover(connector).await,
        }
    }
}

fn single(info: ConnectionInfo) -> (ConnectionInfo, Topology) {
    let topology = Topology::Single(info.addr().clone());
    (info, topology)
}

fn cluster(address: &Address) -> Result<(ConnectionInfo, Topology), ConnectError> {
    let url = address.with_password();
    let info = at_host(url, &address.hosts()[0], url.path())?;
    if info.redis_settings().db() != 0 {
        return Err(ConnectError::bad_url("a cluster has only database 0"));
    }
    let addr = |host| Ok(parse(&format!("redis://{host}"))?.addr().clone());
    let addrs = address
        .hosts()
        .iter()
        .map(addr)
        .collect::<Result<_, ConnectError>>()?;
    Ok((info, Topology::Cluster(Seeds::new(addrs))))
}

/// The path is `/NAME` or `/NAME/DATABASE`. The user and password are the primary's.
fn behind_sentinels(address: &Address) -> Result<(ConnectionInfo, Topology), ConnectError> {
    let url = address.with_password();
    let path = url.path().trim_start_matches('/');
    let (name, database) = path.split_once('/').unwrap_or((path, ""));
    if name.is_empty() {
        return Err(ConnectError::bad_url(
            "it doesn't name the primary; expected a form like redis+sentinel://a,b,c/mymaster",
        ));
    }
    let info = at_host(url, &address.hosts()[0], &format!("/{database}"))?;

    let mut settings = redis::RedisConnectionInfo::default();
    if let Some(user) = address.parameter("sentinel_user") {
        settings = settings.set_username(user);
    }
    if let Some(password) = address.parameter("sentinel_password") {
        settings = settings.set_password(password);
    }
    let dialer = Arc::new(Dialer::new(address, &settings, None)?);
    let sentinel = |host: &String| {
        let text = format!("redis://{}", Address::with_port(host, SENTINEL_PORT));
        Ok(Server {
            address: Address::parse(&text)?,
            dialer: dialer.clone(),
            topology: Arc::new(single(parse(&text)?).1),
            purpose: Purpose::Sentinel,
            namespace: "".into(),
            has_hidden_replicas: Arc::default(),
            silent_nodes: Arc::default(),
        })
    };
    let sentinels = address.hosts().iter().map(sentinel);
    let sentinels = sentinels.collect::<Result<_, ConnectError>>()?;
    Ok((info, Topology::Sentinel(Sentinels::new(name, sentinels))))
}

/// The settings for one host, with the URL's user and password. The dialer adds TLS.
fn at_host(url: &Url, host: &str, database: &str) -> Result<ConnectionInfo, ConnectError> {
    let user = &url[Position::BeforeUsername..Position::BeforeHost];
    parse(&format!("redis://{user}{host}{database}"))
}

fn parse(text: &str) -> Result<ConnectionInfo, ConnectError> {
    text.into_connection_info()
        .map_err(|cause| ConnectError::bad_url(cause.to_string()))
}

/// Rejects unknown parameters, so that a misspelt or misplaced `ca` is not silently ignored.
fn check_parameters(url: &Url) -> Result<(), ConnectError> {
    let scheme = url.scheme();
    let groups: [(bool, &[&str]); 4] = [
        (true, &["layout", "restart_wait"]),
        (scheme.starts_with("rediss"), &["ca", "cert", "key"]),
        (
            scheme.ends_with("sentinel"),
            &["sentinel_user", "sentinel_password"],
        ),
        (scheme.ends_with("unix"), &["db", "user", "pass"]),
    ];
    let known = groups.iter().filter(|(applies, _)| *applies);
    let known: Vec<&str> = known.flat_map(|(_, names)| *names).copied().collect();
    if url.fragment().is_some() || url.query_pairs().any(|(name, _)| !known.contains(&&*name)) {
        return Err(ConnectError::bad_url(format!(
            "it has a # or an unknown parameter; {scheme}:// takes only {}",
            known.join(", ")
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_urls_do_no_harm() {
        let samples: [&[u8]; 4] = [
            b"redis://app:a%2Fb@[::1]:6380/2?layout=plain",
            b"redis+unix:///run/redis.sock?db=2&pass=x",
            b"rediss+sentinel://:x@a,b:1,[::1]/main/3?sentinel_password=y&ca=ca.pem",
            b"redis+cluster://a:1,b:2",
        ];
        crate::fuzz::survives(&samples, |bytes| {
            let address = Address::parse(&String::from_utf8_lossy(bytes)).ok()?;
            // Its errors and its `Display` form slice the URL too.
            Some((
                address.to_string(),
                Server::new(&address).map_err(|error| error.to_string()),
            ))
        });
    }
}
