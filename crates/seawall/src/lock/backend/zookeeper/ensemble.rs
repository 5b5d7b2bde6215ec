//! What the URL says.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use zookeeper_client::{Acls, Connector};

use super::path;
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
    tls: Option<zookeeper_client::TlsOptions>,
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
            tls: is_secure.then(|| tls(url)).transpose()?,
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
        if let Some(digest) = &self.digest {
            connector = connector.with_auth("digest", digest);
        }
        let hosts = self.address.hosts().join(",");
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return connector.with_tls(tls.clone()).secure_connect(&hosts).await;
        }
        connector.connect(&hosts).await
    }
}

#[cfg(feature = "tls")]
fn tls(url: &url::Url) -> Result<zookeeper_client::TlsOptions, ConnectError> {
    let read = |key: &str| {
        let path = url.query_pairs().find(|(name, _)| name == key)?.1;
        let unreadable = |cause| ConnectError::bad_url(format!("cannot read {path}: {cause}"));
        Some(std::fs::read_to_string(&*path).map_err(unreadable))
    };
    let invalid = |cause| ConnectError::bad_url(format!("a PEM file is not valid: {cause}"));
    // The driver panics in a program that links two providers and has chosen neither.
    #[allow(
        deprecated,
        reason = "a program that needs post-quantum keys chooses aws-lc-rs"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();

    let no_authority = ConnectError::bad_url("`ca` must name the servers' authority");
    let options = zookeeper_client::TlsOptions::new();
    let options = options
        .with_pem_ca(&read("ca").ok_or(no_authority)??)
        .map_err(invalid)?;
    match (read("cert"), read("key")) {
        (None, None) => Ok(options),
        (Some(cert), Some(key)) => options.with_pem_identity(&cert?, &key?).map_err(invalid),
        _ => Err(ConnectError::bad_url("`cert` and `key` go together")),
    }
}
