//! TLS by rustls, with the certificates that the URL names.

use redis::{
    Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, RedisResult, TlsCertificates,
};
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

    pub(super) fn read(&self) -> Result<TlsCertificates, Failure> {
        let identity = |(certificate, key): &(String, String)| {
            Ok::<_, Failure>(ClientTlsConfig {
                client_cert: read_pem(certificate)?,
                client_key: read_pem(key)?,
            })
        };
        Ok(TlsCertificates {
            client_tls: self
                .certificate_and_key
                .as_ref()
                .map(identity)
                .transpose()?,
            root_cert: self.authority.as_deref().map(read_pem).transpose()?,
        })
    }
}

fn read_pem(path: &str) -> Result<Vec<u8>, Failure> {
    match std::fs::read(path) {
        Ok(pem) if pem.windows(10).any(|start| start == b"-----BEGIN") => Ok(pem),
        Ok(_) => Err(Failure::broken(format!("{path} is not a PEM file"))),
        Err(cause) => Err(Failure::broken(format!("cannot read {path}: {cause}"))),
    }
}

pub(super) fn client(info: ConnectionInfo, certificates: &TlsCertificates) -> RedisResult<Client> {
    // The driver panics in a program that links two providers and has chosen neither. This fails,
    // as it should, if the program has chosen.
    #[allow(
        deprecated,
        reason = "a program that needs post-quantum keys chooses aws-lc-rs"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();

    let place = match info.addr().clone() {
        ConnectionAddr::Tcp(host, port) => ConnectionAddr::TcpTls {
            host,
            port,
            insecure: false,
            tls_params: None,
        },
        other => other,
    };
    Client::build_with_tls(info.set_addr(place), certificates.clone())
}
