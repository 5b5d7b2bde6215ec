use std::time::Duration;

use super::backend::{self, Client, Connector};
use super::engine::Engine;
use super::lease::LeaseTime;
use super::locks::Locks;
use crate::address::Address;
use crate::credentials::CredentialSource;
use crate::{BoxError, ConnectError, Credentials, name};

impl Locks {
    /// Connects with the default settings. The URL chooses the backend.
    ///
    /// # Errors
    ///
    /// If the URL is not understood, or the backend cannot be reached or is unfit for locks.
    pub async fn connect(url: &str) -> Result<Self, ConnectError> {
        Self::builder().connect(url).await
    }

    /// Starts from the default settings.
    pub fn builder() -> LocksBuilder {
        LocksBuilder::default()
    }
}

/// Settings for [`Locks`]. Made by [`Locks::builder`].
#[derive(Debug, Clone)]
#[must_use]
pub struct LocksBuilder {
    namespace: String,
    lease: Duration,
    max_hold: Option<Duration>,
    allow_eviction: bool,
    credentials: Option<CredentialSource>,
}

impl Default for LocksBuilder {
    fn default() -> Self {
        Self {
            namespace: name::DEFAULT_NAMESPACE.into(),
            lease: Duration::from_secs(10),
            max_hold: None,
            allow_eviction: false,
            credentials: None,
        }
    }
}

impl LocksBuilder {
    /// Keeps these locks apart from those of other applications on the same server.
    /// The default is `seawall`.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = namespace.into();
        self
    }

    /// How long a dead process keeps its locks, from 100 ms to an hour. The default is 10 s.
    ///
    /// A live holder renews every third of a lease, even while it blocks its runtime. So it survives
    /// an outage, or a pause of its whole process, of nearly half a lease. Clients that share a lock
    /// may have different leases.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// Makes every guard invalid once it is this old, so that a holder which hangs cannot keep its
    /// lock for ever. By default there is no limit.
    pub fn max_hold(mut self, longest: Duration) -> Self {
        self.max_hold = Some(longest);
        self
    }

    /// Accepts a Redis whose `maxmemory-policy` may evict held locks, is unknown to Seawall, or is
    /// not reported. If a lock is evicted, two holders can have valid guards until the first one's
    /// next renewal.
    pub fn allow_eviction(mut self, allow: bool) -> Self {
        self.allow_eviction = allow;
        self
    }

    /// Asks `fetch` for Redis's user and password before each attempt to connect, in place of
    /// those in the URL. In an outage that is several times a second, so it should cache its answer.
    pub fn credentials<F, E>(mut self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.credentials = Some(CredentialSource::new(fetch));
        self
    }

    /// Connects to the backend that the URL names. Cancel safe.
    ///
    /// # Errors
    ///
    /// If a setting or the URL is wrong, or the backend cannot be reached or is unfit for locks.
    pub async fn connect(self, url: &str) -> Result<Locks, ConnectError> {
        let address = Address::parse(url)?.with_credentials(self.credentials.clone());
        self.establish(connector_for(&address)?).await
    }

    /// Keeps the locks in the database of a sqlx pool, and borrows a connection for each call.
    ///
    /// *Needs the cargo feature `postgres`, `mysql` or `sqlite`.*
    ///
    /// Calls wait for the pool as any query does. If that makes a renewal late, one connection is
    /// opened beside the pool, with the pool's options. Cancel safe.
    ///
    /// # Errors
    ///
    /// As for `connect`, and if the tables are missing and cannot be created.
    #[cfg(feature = "sql")]
    pub async fn connect_pool(
        self,
        pool: impl Into<super::LockPool>,
    ) -> Result<Locks, ConnectError> {
        self.establish(pool.into().into_connector()).await
    }

    async fn establish(self, connect: Connector) -> Result<Locks, ConnectError> {
        let client = self.client()?;
        let backend = connect(client.clone());
        backend.established().await?;
        let engine = Engine::start(backend, &client, self.max_hold);
        Ok(Locks { engine })
    }

    pub(super) fn client(&self) -> Result<Client, ConnectError> {
        let bad = ConnectError::bad_setting;
        let lease =
            LeaseTime::new(self.lease).ok_or(bad("lease", "it must be 100 ms to an hour"))?;
        if self.max_hold.is_some_and(|longest| longest.is_zero()) {
            return Err(bad("max_hold", "it must not be zero"));
        }
        if !name::is_valid(&self.namespace) {
            return Err(bad("namespace", name::RULE));
        }
        Ok(Client::new(&self.namespace, lease, self.allow_eviction))
    }
}

/// Chooses the backend and checks the URL. It opens no connection.
pub(super) fn connector_for(address: &Address) -> Result<Connector, ConnectError> {
    #[cfg(feature = "sql")]
    if let Some(pool) = backend::sql::LockPool::open(address) {
        return Ok(pool?.into_connector());
    }
    match address.scheme() {
        "memory" => Ok(backend::connector(backend::memory::Memory::new)),
        #[cfg(feature = "redis")]
        _ if crate::redis::Server::serves(address) => backend::redis::connector_for(address),
        #[cfg(feature = "zookeeper")]
        "zookeeper" | "zookeeper+tls" => backend::zookeeper::connector_for(address),
        _ => Err(address.unsupported(
            "memory:// or, each with its cargo feature, \
             redis://, zookeeper://, postgres://, mysql:// or sqlite://",
        )),
    }
}
