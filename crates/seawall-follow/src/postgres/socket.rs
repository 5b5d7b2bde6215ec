//! Opens a socket as sqlx would for the same options. sqlx itself cannot speak the replication
//! protocol.

use futures_util::FutureExt;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx_core::net::tls::{self, CertificateInput, TlsConfig};
use sqlx_core::net::{Socket, SocketHost, SocketIntoBox, connect_tcp, connect_uds};

use crate::error::{Error, Result};

pub(super) async fn open(options: &PgConnectOptions) -> Result<Box<dyn Socket>> {
    let (host, port) = (options.get_host(), options.get_port());
    let directory = options.get_socket().cloned();
    if let Some(directory) = directory.or(host.starts_with('/').then(|| host.into())) {
        let path = directory.join(format!(".s.PGSQL.{port}"));
        return Ok(connect_uds(path, SocketIntoBox).await?);
    }

    let host = host.trim_matches(['[', ']']);
    let address = parameter(options, "hostaddr");
    let address = SocketHost::Str(address.as_deref().unwrap_or(host));
    let mut socket = connect_tcp(address, port, SocketIntoBox).await?;
    let mode = options.get_ssl_mode();
    let is_optional = matches!(mode, PgSslMode::Prefer);
    if matches!(mode, PgSslMode::Disable | PgSslMode::Allow) || is_optional && !tls::available() {
        return Ok(socket);
    }

    tls::error_if_unavailable()?;
    let (mut request, mut answer) = (bytes::BytesMut::new(), [0]);
    postgres_protocol::message::frontend::ssl_request(&mut request);
    write_all(&mut socket, &request).await?;
    read(&mut socket, &mut answer).await?;
    match answer {
        [b'S'] => {}
        [b'N'] if is_optional => return Ok(socket),
        _ => return Err(Error::database("the server does not support TLS")),
    }

    let [root, certificate, key] = ["sslrootcert", "sslcert", "sslkey"].map(|name| {
        let input = parameter(options, name)?;
        Some(match input.strip_prefix("file: ") {
            Some(path) => CertificateInput::File(path.into()),
            None => CertificateInput::from(input),
        })
    });
    let connector = tls::connector(TlsConfig {
        accept_invalid_certs: !matches!(mode, PgSslMode::VerifyCa | PgSslMode::VerifyFull),
        accept_invalid_hostnames: !matches!(mode, PgSslMode::VerifyFull),
        root_cert_path: root.as_ref(),
        client_cert_path: certificate.as_ref(),
        client_key_path: key.as_ref(),
    });
    Ok(
        tls::handshake(socket, host, &connector.await?, SocketIntoBox)
            .boxed()
            .await?,
    )
}

/// Cancel safe. The future is boxed, since the compiler cannot otherwise prove that it is `Send`.
pub(super) async fn read(socket: &mut Box<dyn Socket>, mut buffer: &mut [u8]) -> Result<usize> {
    Ok(socket.read(&mut buffer).boxed().await?)
}

pub(super) async fn write_all(socket: &mut Box<dyn Socket>, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[socket.write(bytes).boxed().await?..];
    }
    Ok(socket.flush().boxed().await?)
}

/// sqlx has no getter for these, which may also have come from the environment.
fn parameter(options: &PgConnectOptions, name: &str) -> Option<String> {
    let url = options.to_url_lossy();
    let value = url.query_pairs().find(|(key, _)| key == name);
    value.map(|(_, value)| value.into_owned())
}

pub(super) fn password(options: &PgConnectOptions) -> Vec<u8> {
    let url = options.to_url_lossy();
    percent_encoding::percent_decode_str(url.password().unwrap_or_default()).collect()
}
