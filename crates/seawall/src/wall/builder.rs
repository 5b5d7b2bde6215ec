use std::sync::Arc;
use std::time::Duration;

use super::Seawall;
use crate::address::Address;
use crate::coherence::{Coherence, Inbox};
use crate::credentials::CredentialSource;
use crate::lock::LazyLocks;
use crate::store::{MemoryServer, Network, Store};
use crate::{BoxError, Codec, ConnectError, Credentials, Locks, name, process};

/// Settings for a [`Seawall`]. Made by [`Seawall::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SeawallBuilder {
    pub(crate) namespace: String,
    pub(crate) codec: Codec,
    pub(crate) timeout: Duration,
    is_lazy: bool,
    credentials: Option<CredentialSource>,
    #[cfg(feature = "redis")]
    scratch: Option<crate::ScratchNamespace>,
}

impl Default for SeawallBuilder {
    fn default() -> Self {
        Self {
            namespace: name::DEFAULT_NAMESPACE.to_owned(),
            codec: Codec::default(),
            timeout: Duration::from_millis(200),
            is_lazy: false,
            credentials: None,
            #[cfg(feature = "redis")]
            scratch: None,
        }
    }
}

impl SeawallBuilder {
    /// Keeps this fleet's entries and invalidations apart from others on the same server.
    /// The default is `seawall`.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = namespace.into();
        self
    }

    /// How values are written to Redis. The default is JSON.
    pub fn codec(mut self, codec: Codec) -> Self {
        self.codec = codec;
        self
    }

    /// How long Redis may stay silent before reads go on without it. The default is 200 ms.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Doesn't wait for Redis, so that a process can start during an outage. A wrong password
    /// then shows only in the log, and as an outage that doesn't end.
    pub fn lazy(mut self) -> Self {
        self.is_lazy = true;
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

    /// Connects. Background work runs on the current tokio runtime from then on. Cancel safe.
    ///
    /// # Errors
    ///
    /// If a setting or the URL is wrong, or, unless [`lazy`](Self::lazy), the server cannot be
    /// reached or refuses the password.
    pub async fn connect(self, url: &str) -> Result<Seawall, ConnectError> {
        self.check()?;
        let address = Address::parse(url)?.with_credentials(self.credentials.clone());
        #[cfg(feature = "redis")]
        let address = address.with_scratch(self.scratch.clone());
        let (process, inbox) = (process::new_name(), Arc::new(Inbox::default()));
        let store = match address.scheme() {
            "memory" => None,
            _ => Some(
                self.open_store(&address, &process, Arc::clone(&inbox))
                    .await?,
            ),
        };
        let locks = LazyLocks::new(&address, &self.namespace)?;
        Ok(Seawall::start(
            self,
            address,
            process,
            Coherence::new(store, inbox),
            locks,
        ))
    }

    /// Examines each primary of a Redis, as `seawall doctor` does. It leaves nothing behind.
    /// Cancel safe: its one key expires in five seconds.
    ///
    /// *Needs the cargo feature `redis`.*
    ///
    /// # Errors
    ///
    /// As [`connect`](Self::connect).
    #[cfg(feature = "redis")]
    pub async fn check_up(self, url: &str) -> Result<Vec<crate::PrimaryCheckup>, ConnectError> {
        self.check()?;
        let address = Address::parse(url)?.with_credentials(self.credentials);
        if !crate::redis::Server::serves(&address) {
            return Err(address.unsupported("redis://"));
        }
        crate::redis::check_up(&crate::redis::Server::new(&address)?, &self.namespace).await
    }

    /// The namespaces in which some handle is connected to this Redis now, in the order of their
    /// names. Redis's user needs the right to `PUBSUB CHANNELS`. Cancel safe.
    ///
    /// *Needs the cargo feature `redis`.*
    ///
    /// # Errors
    ///
    /// As [`connect`](Self::connect), and [`Unsupported`](ConnectError::Unsupported) if the server
    /// refuses that command.
    #[cfg(feature = "redis")]
    pub async fn connected_namespaces(self, url: &str) -> Result<Vec<String>, ConnectError> {
        self.check()?;
        let address = Address::parse(url)?.with_credentials(self.credentials);
        if !crate::redis::Server::serves(&address) {
            return Err(address.unsupported("redis://"));
        }
        let server = crate::redis::Server::new(&address)?;
        crate::store::connected_namespaces(&server, &self.namespace, self.timeout).await
    }

    /// Moves these settings to a new namespace inside the present one, which can be removed with
    /// all its keys, as `seawall doctor` does after its trial. It takes up to 100,000 keys.
    ///
    /// *Needs the cargo feature `redis`.*
    #[cfg(feature = "redis")]
    pub fn scratch(mut self) -> (Self, crate::ScratchNamespace) {
        let scratch = crate::ScratchNamespace::within(&self.namespace, self.credentials.clone());
        self.namespace = scratch.name().to_owned();
        self.scratch = Some(scratch.clone());
        (self, scratch)
    }

    /// Joins a [test fleet](crate::testing).
    pub(crate) fn connect_in_memory(
        self,
        server: &MemoryServer,
        process: String,
        network: Arc<Network>,
        locks: &Locks,
    ) -> Result<Seawall, ConnectError> {
        self.check()?;
        let inbox = Arc::new(Inbox::default());
        let store = server.connect(&process, network, {
            let inbox = Arc::clone(&inbox);
            move |push| inbox.receive(push)
        });
        let coherence = Coherence::new(Some(Arc::new(store)), inbox);
        Ok(Seawall::start(
            self,
            Address::parse("memory://")?,
            process,
            coherence,
            LazyLocks::shared(locks),
        ))
    }

    fn check(&self) -> Result<(), ConnectError> {
        let bad = ConnectError::bad_setting;
        if !name::is_valid(&self.namespace) {
            return Err(bad("namespace", name::RULE));
        }
        if self.codec == Codec::Custom {
            return Err(bad("codec", "a codec of your own is set on its cache"));
        }
        let timeouts = Duration::from_millis(1)..=Duration::from_secs(60);
        if !timeouts.contains(&self.timeout) {
            return Err(bad("timeout", "it must be 1 ms to 60 s"));
        }
        Ok(())
    }

    #[cfg(feature = "redis")]
    async fn open_store(
        &self,
        address: &Address,
        process: &str,
        inbox: Arc<Inbox>,
    ) -> Result<Arc<dyn Store>, ConnectError> {
        if !address.scheme().starts_with("redis") {
            return Err(address.unsupported("redis:// or memory://"));
        }
        let server = crate::redis::Server::new(address)?.for_cache(&self.namespace);
        let on_push = move |push| inbox.receive(push);
        let store = crate::store::RedisStore::open(
            &server,
            &self.namespace,
            process,
            self.timeout,
            on_push,
        )?;
        if !self.is_lazy {
            store.established().await?;
        }
        Ok(Arc::new(store))
    }

    #[cfg(not(feature = "redis"))]
    async fn open_store(
        &self,
        address: &Address,
        _: &str,
        _: Arc<Inbox>,
    ) -> Result<Arc<dyn Store>, ConnectError> {
        Err(address.unsupported("memory://, or turn on the cargo feature `redis`"))
    }
}
