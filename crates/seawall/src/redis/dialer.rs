//! Opens sockets, with TLS and authentication.

use std::io;
use std::sync::Arc;

use futures_util::future::select_ok;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, ConnectionAddr, ErrorKind, ProtocolVersion, RedisConnectionInfo,
    RedisError,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio_util::task::AbortOnDropHandle;

use super::activity::{SocketActivity, TrackedStream};
use super::{Failure, ScratchNamespace};
use crate::ConnectError;
use crate::address::Address;
use crate::credentials::CredentialSource;
#[cfg(feature = "tls")]
use crate::tls;

/// How many requests may wait to be written before callers wait too.
const WRITE_QUEUE: usize = 4096;

#[derive(Clone)]
pub(super) struct Dialer {
    settings: RedisConnectionInfo,
    credentials: Option<CredentialSource>,
    scratch: Option<ScratchNamespace>,
    #[cfg(feature = "tls")]
    tls: Option<tls::Settings>,
}

impl Dialer {
    pub(super) fn new(
        address: &Address,
        settings: &RedisConnectionInfo,
        credentials: Option<CredentialSource>,
    ) -> Result<Self, ConnectError> {
        let wants_tls = address.scheme().starts_with("rediss");
        if wants_tls && !cfg!(feature = "tls") {
            return Err(ConnectError::bad_url("TLS needs the cargo feature `tls`"));
        }
        // RESP3 lets one connection carry both commands and subscriptions.
        let settings = settings.clone().set_protocol(ProtocolVersion::RESP3);
        Ok(Self {
            settings: settings.set_skip_set_lib_name(),
            credentials,
            scratch: address.scratch.clone(),
            #[cfg(feature = "tls")]
            tls: wants_tls.then(|| tls::Settings::of(address)).transpose()?,
        })
    }

    pub(super) fn database(&self) -> i64 {
        self.settings.db()
    }

    /// Fetches the credentials and certificates anew, since both may have been rotated.
    pub(super) async fn prepare(&self) -> Result<Connector, Failure> {
        let mut settings = self.settings.clone();
        if let Some(CredentialSource(fetch)) = &self.credentials {
            let fresh = fetch().await.map_err(|cause| {
                Failure::broken(format!("the credentials callback failed: {cause}"))
            })?;
            settings = settings
                .set_username(fresh.user)
                .set_password(fresh.password);
        }
        Ok(Connector {
            settings,
            scratch: self.scratch.clone(),
            #[cfg(feature = "tls")]
            tls: (self.tls.as_ref().map(tls::Settings::load).transpose())
                .map_err(RedisError::from)?,
        })
    }
}

/// The credentials and certificates for one attempt to connect.
pub(super) struct Connector {
    settings: RedisConnectionInfo,
    pub scratch: Option<ScratchNamespace>,
    #[cfg(feature = "tls")]
    tls: Option<tls::Client>,
}

/// Closes when it is dropped.
pub(super) struct Socket {
    multiplexed: MultiplexedConnection,
    _driver: AbortOnDropHandle<()>,
}

impl Socket {
    pub(super) fn handle(&self) -> MultiplexedConnection {
        self.multiplexed.clone()
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

impl Connector {
    /// Neither this nor the socket has a time limit: the caller sets them.
    pub(super) async fn open(
        &self,
        addr: &ConnectionAddr,
        config: AsyncConnectionConfig,
        activity: Arc<SocketActivity>,
    ) -> Result<Socket, Failure> {
        let stream = TrackedStream(
            self.connect(addr).await.map_err(RedisError::from)?,
            Arc::clone(&activity),
        );
        let config = config
            .set_response_timeout(None)
            .set_pipeline_buffer_size(WRITE_QUEUE);
        let greeted = MultiplexedConnection::new_with_config(&self.settings, stream, config).await;
        let (multiplexed, driver) = greeted.map_err(without_arguments)?;
        Ok(Socket {
            multiplexed,
            _driver: AbortOnDropHandle::new(tokio::spawn(activity.drive(driver))),
        })
    }

    async fn connect(&self, addr: &ConnectionAddr) -> io::Result<Box<dyn Stream>> {
        let (host, port) = match addr {
            ConnectionAddr::Tcp(host, port) => (host.as_str(), *port),
            ConnectionAddr::Unix(path) => return Ok(Box::new(UnixStream::connect(path).await?)),
            _ => return Err(io::ErrorKind::Unsupported.into()),
        };
        // All addresses are tried at once, so that a silent one doesn't use up the time limit.
        let addresses = lookup_host((host, port)).await?;
        let attempts: Vec<_> = addresses
            .map(|to| Box::pin(TcpStream::connect(to)))
            .collect();
        if attempts.is_empty() {
            return Err(io::Error::other(format!("{host} has no address")));
        }
        let (stream, _) = select_ok(attempts).await?;
        stream.set_nodelay(true)?;
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return Ok(Box::new(tls.handshake(host, stream).await?));
        }
        Ok(Box::new(stream))
    }
}

/// Replaces the error for an unknown command, which quotes the command's arguments. Those of
/// `HELLO` include the password.
fn without_arguments(error: RedisError) -> RedisError {
    match error.detail() {
        Some(detail) if detail.contains("unknown command") || error.code() == Some("NOPROTO") => (
            ErrorKind::RESP3NotSupported,
            "the server lacks HELLO 3; Seawall needs RESP3, which came with Redis 6",
        )
            .into(),
        _ => error,
    }
}
