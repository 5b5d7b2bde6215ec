use std::time::Duration;

use super::Locks;
use super::backend::{self, Client, Opener};
use super::engine::{Engine, Lease};
use crate::address::Address;
use crate::credentials::CredentialSource;
use crate::{BoxError, ConnectError, Credentials, name};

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
    /// A live holder renews every third of a lease, so it survives a pause or an outage of half a
    /// lease. Clients that share a lock may have different leases.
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

    /// Accepts a Redis whose `maxmemory-policy` lets it evict held locks. When it does, two
    /// holders can have valid guards until the first one's next renewal.
    pub fn allow_eviction(mut self, allow: bool) -> Self {
        self.allow_eviction = allow;
        self
    }

    /// Asks `fetch` for Redis's user and password before each attempt to connect, in place of
    /// those in the URL. In an outage that is several times a second, so keep its answer at hand.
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
        self.establish(backend::choose(&address)?).await
    }

    /// Keeps the locks in the database of a sqlx pool, and borrows a connection for each call.
    ///
    /// Renewals wait for the pool as any query does, so one that is used up for half a lease
    /// costs the locks. [`connect`](Self::connect) has connections of its own. Cancel safe.
    ///
    /// # Errors
    ///
    /// As for `connect`, and if the tables are missing and cannot be created.
    #[cfg(feature = "sql")]
    pub async fn connect_pool(
        self,
        pool: impl Into<super::LockPool>,
    ) -> Result<Locks, ConnectError> {
        self.establish(pool.into().into_opener()).await
    }

    async fn establish(self, open: Opener) -> Result<Locks, ConnectError> {
        let client = self.client()?;
        let backend = open(client.clone());
        backend.established().await?;
        let engine = Engine::start(backend, &client, self.max_hold);
        Ok(Locks { engine })
    }

    pub(super) fn client(&self) -> Result<Client, ConnectError> {
        let bad = ConnectError::bad_setting;
        let lease = Lease::new(self.lease).ok_or(bad("lease", "it must be 100 ms to an hour"))?;
        if self.max_hold.is_some_and(|longest| longest.is_zero()) {
            return Err(bad("max_hold", "it must not be zero"));
        }
        if !name::is_valid(&self.namespace) {
            return Err(bad("namespace", name::RULE));
        }
        Ok(Client::new(&self.namespace, lease, self.allow_eviction))
    }
}
