//! TLS by rustls, with the certificates that the URL names.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;
use url::Url;

use super::Failure;
use super::server::parameter;
use crate::ConnectError;

/// Paths of PEM files.
#[derive(Clone)]
pub(super) struct Files {
    /// Without one, the system's authorities are trusted.
    authority: Option<String>,
    certificate_and_key: Option<(String, String)>,
}

impl Files {
    pub(super) fn named_in(url: &Url) -> Result<Self, ConnectError> {
        let (certificate, key) = (parameter(url, "cert"), parameter(url, "key"));
        if certificate.is_some() != key.is_some() {
            return Err(ConnectError::bad_url("`cert` and `key` go together"));
        }
        Ok(Self {
            authority: parameter(url, "ca"),
            certificate_and_key: certificate.zip(key),
        })
    }

    pub(super) fn read(&self) -> Result<TlsConnector, Failure> {
        let mut authorities = RootCertStore::empty();
        authorities.add_parsable_certificates(match &self.authority {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let unusable = |cause| Failure::broken(format!("cannot set TLS up: {cause}"));
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .with_root_certificates(authorities);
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
        Ok(Arc::new(config).into())
    }
}

/// The provider that the program has installed, or else ring.
#[allow(
    deprecated,
    reason = "a program that needs post-quantum keys chooses aws-lc-rs"
)]
fn provider() -> Arc<CryptoProvider> {
    let chosen = CryptoProvider::get_default().cloned();
    chosen.unwrap_or_else(|| ring::default_provider().into())
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>, Failure> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(unreadable(path, pem::Error::NoItemsFound)),
        found => found.map_err(|cause| unreadable(path, cause)),
    }
}

/// Leaves out the parser's own message, which may quote a line of a private key.
fn unreadable(path: &str, cause: pem::Error) -> Failure {
    Failure::broken(match cause {
        pem::Error::Io(cause) => format!("cannot read {path}: {cause}"),
        _ => format!("{path} is not a PEM file of the right kind"),
    })
}
