//! TLS for Redis and ZooKeeper, by rustls, with the certificates that the URL names.

mod verifier;

use std::io;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use self::verifier::Verifier;
use crate::ConnectError;
use crate::address::Address;

/// What a URL says about TLS.
#[derive(Clone)]
pub(crate) struct Settings {
    /// The path of `ca`. Without one, the system's authorities are trusted.
    authority: Option<String>,
    certificate_and_key: Option<(String, String)>,
    hosts: Vec<ServerName<'static>>,
}

impl Settings {
    pub(crate) fn of(address: &Address) -> Result<Self, ConnectError> {
        let (certificate, key) = (address.parameter("cert"), address.parameter("key"));
        if certificate.is_some() != key.is_some() {
            return Err(ConnectError::bad_url("`cert` and `key` go together"));
        }
        let name = |host: &String| server_name(Address::without_port(host)).ok();
        Ok(Self {
            authority: address.parameter("ca"),
            certificate_and_key: certificate.zip(key),
            hosts: address.hosts().iter().filter_map(name).collect(),
        })
    }

    /// Reads the PEM files, which may have been replaced since the last time.
    pub(crate) fn load(&self) -> io::Result<Client> {
        let trusted = match &self.authority {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let provider = provider();
        let verifier = Verifier::new(trusted, self.hosts.clone(), &provider);
        let unusable = |cause| io::Error::other(format!("cannot set TLS up: {cause}"));
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier.clone()));
        let config = match &self.certificate_and_key {
            Some((certificate, path)) => {
                let key =
                    PrivateKeyDer::from_pem_file(path).map_err(|cause| unreadable(path, cause))?;
                config
                    .with_client_auth_cert(certificates(certificate)?, key)
                    .map_err(unusable)?
            }
            None => config.with_no_client_auth(),
        };
        Ok(Client { config, verifier })
    }
}

/// Makes handshakes with the certificates as they were when it was loaded.
pub(crate) struct Client {
    config: ClientConfig,
    verifier: Verifier,
}

impl Client {
    /// The server's certificate must be valid for `host` or for one of the URL's hosts. Clusters and
    /// Sentinels name their nodes by IP address, which a provider's certificate doesn't list.
    pub(crate) async fn handshake(
        &self,
        host: &str,
        stream: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        let mut verifier = self.verifier.clone();
        verifier.names.insert(0, server_name(host)?);
        // Only a DNS name can be sent to the server (SNI), and a proxy may route by it.
        let is_dns = |name: &&ServerName<'_>| matches!(name, ServerName::DnsName(_));
        let sent = verifier.names.iter().find(is_dns);
        let sent = sent.unwrap_or(&verifier.names[0]).clone();

        let mut config = self.config.clone();
        (config.dangerous()).set_certificate_verifier(Arc::new(verifier));
        let connector = TlsConnector::from(Arc::new(config));
        connector.connect(sent, stream).await
    }
}

/// The provider that the program has installed, or else ring.
#[allow(
    deprecated,
    reason = "a program that needs post-quantum keys chooses aws-lc-rs"
)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    let chosen = CryptoProvider::get_default().cloned();
    chosen.unwrap_or_else(|| ring::default_provider().into())
}

fn server_name(host: &str) -> io::Result<ServerName<'static>> {
    host.to_owned().try_into().map_err(io::Error::other)
}

fn certificates(path: &str) -> io::Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(unreadable(path, pem::Error::NoItemsFound)),
        found => found.map_err(|cause| unreadable(path, cause)),
    }
}

/// Leaves out the parser's own message, which may quote a line of a private key.
fn unreadable(path: &str, cause: pem::Error) -> io::Error {
    io::Error::other(match cause {
        pem::Error::Io(cause) => format!("cannot read {path}: {cause}"),
        _ => format!("{path} is not a PEM file of the right kind"),
    })
}
