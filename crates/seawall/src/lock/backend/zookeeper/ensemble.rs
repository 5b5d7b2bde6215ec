//! What the URL says.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use zookeeper_client::{Acls, Connector};

use super::path;
#[cfg(feature = "tls")]
use super::tunnel::Tunnel;
use crate::ConnectError;
use crate::address::Address;

pub(super) struct Ensemble {
    pub address: Address,
    /// Empty for the root.
    pub base: String,
    /// With credentials, only those who have the same may touch our nodes.
    pub acls: Acls<'static>,
    digest: Option<Vec<u8>>,
    #[cfg(feature = "tls")]
    tls: Option<crate::tls::Settings>,
    #[cfg(feature = "tls")]
    tunnel: tokio::sync::OnceCell<Tunnel>,
}

impl Ensemble {
    pub fn new(address: &Address) -> Result<Self, ConnectError> {
        let url = address.with_password();
        let is_secure = address.scheme() == "zookeeper+tls";
        if address.hosts().iter().any(String::is_empty) {
            return Err(ConnectError::bad_url("a host is missing"));
        }
        if is_secure && !cfg!(feature = "tls") {
            return Err(ConnectError::bad_url("TLS needs the cargo feature `tls`"));
        }
        let is_known = |key: &str| is_secure && ["ca", "cert", "key"].contains(&key);
        if !url.query_pairs().all(|(key, _)| is_known(&key)) {
            return Err(ConnectError::bad_url(
                "the only parameters are `ca`, `cert` and `key`, with zookeeper+tls://",
            ));
        }
        let digest = url.password().map(|password| {
            percent_decode_str(&format!("{}:{password}", url.username())).collect()
        });
        if digest.is_none() && !url.username().is_empty() {
            return Err(ConnectError::bad_url("the user has no password"));
        }
        let base = percent_decode_str(url.path().trim_end_matches('/')).decode_utf8_lossy();
        if !base.split('/').skip(1).all(path::is_plain) {
            return Err(ConnectError::bad_url("ZooKeeper does not accept its path"));
        }
        Ok(Self {
            address: address.clone(),
            base: base.into(),
            acls: digest
                .as_ref()
                .map_or(Acls::anyone_all(), |_| Acls::creator_all()),
            digest,
            #[cfg(feature = "tls")]
            tls: is_secure.then(|| tls_settings(address)).transpose()?,
            #[cfg(feature = "tls")]
            tunnel: Default::default(),
        })
    }

    /// Tries each host once. A connection that is silent for `silence` is replaced.
    pub async fn connect(
        &self,
        session_timeout: Duration,
        silence: Duration,
    ) -> Result<zookeeper_client::Client, zookeeper_client::Error> {
        let mut connector: Connector = zookeeper_client::Client::connector()
            .with_session_timeout(session_timeout)
            .with_connection_timeout(silence)
            .with_fail_eagerly();
        let hosts = self.address.hosts();
        #[cfg(feature = "tls")]
        let hosts = match &self.tls {
            Some(tls) => {
                let open = || Tunnel::open(&self.address, tls);
                let tunnel = self.tunnel.get_or_try_init(open).await.map_err(|cause| {
                    tracing::warn!(%cause, "cannot listen on loopback, as TLS to ZooKeeper needs");
                    zookeeper_client::Error::ConnectionLoss
                })?;
                connector = tunnel.admit(connector);
                &tunnel.hosts
            }
            None => hosts,
        };
        if let Some(digest) = &self.digest {
            connector = connector.with_auth("digest", digest);
        }
        connector.connect(&hosts.join(",")).await
    }
}

#[cfg(feature = "tls")]
fn tls_settings(address: &Address) -> Result<crate::tls::Settings, ConnectError> {
    let settings = crate::tls::Settings::of(address)?;
    // The driver cannot report why a connection failed, so the files are tried here.
    let loaded = settings.load();
    loaded.map_err(|cause| ConnectError::bad_url(cause.to_string()))?;
    Ok(settings)
}
