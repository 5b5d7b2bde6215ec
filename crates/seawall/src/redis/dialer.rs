//! Opens sockets: who we are, and whether to speak TLS.

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ErrorKind, IntoConnectionInfo, ProtocolVersion,
    RedisConnectionInfo, RedisError,
};
use url::Url;

use super::Failure;
#[cfg(feature = "tls")]
use super::tls;
use crate::ConnectError;
use crate::credentials::CredentialSource;

/// How many requests may wait to be written before callers wait too.
const WRITE_QUEUE: usize = 4096;

#[derive(Clone)]
pub(super) struct Dialer {
    settings: RedisConnectionInfo,
    credentials: Option<CredentialSource>,
    #[cfg(feature = "tls")]
    tls: Option<tls::Files>,
}

impl Dialer {
    pub(super) fn new(
        url: &Url,
        settings: &RedisConnectionInfo,
        credentials: Option<CredentialSource>,
    ) -> Result<Self, ConnectError> {
        let wants_tls = url.scheme().starts_with("rediss");
        if wants_tls && !cfg!(feature = "tls") {
            return Err(ConnectError::bad_url("TLS needs the cargo feature `tls`"));
        }
        // RESP3 lets one connection carry both commands and subscriptions.
        let settings = settings.clone().set_protocol(ProtocolVersion::RESP3);
        Ok(Self {
            settings: settings.set_skip_set_lib_name(),
            credentials,
            #[cfg(feature = "tls")]
            tls: wants_tls.then(|| tls::Files::named_in(url)).transpose()?,
        })
    }

    pub(super) fn database(&self) -> i64 {
        self.settings.db()
    }

    /// Fetches the credentials and certificates anew, since both may have been rotated.
    pub(super) async fn prepare(&self) -> Result<Dial, Failure> {
        let mut settings = self.settings.clone();
        if let Some(CredentialSource(fetch)) = &self.credentials {
            let fresh = fetch().await.map_err(|cause| {
                Failure::broken(format!("the credentials callback failed: {cause}"))
            })?;
            settings = settings
                .set_username(fresh.user)
                .set_password(fresh.password);
        }
        Ok(Dial {
            settings,
            #[cfg(feature = "tls")]
            certificates: self.tls.as_ref().map(tls::Files::read).transpose()?,
        })
    }
}

/// All that one attempt to connect needs.
pub(super) struct Dial {
    settings: RedisConnectionInfo,
    #[cfg(feature = "tls")]
    certificates: Option<redis::TlsCertificates>,
}

impl Dial {
    /// Neither this nor the socket has a time limit: the caller sets them.
    pub(super) async fn open(
        &self,
        place: &ConnectionAddr,
        config: AsyncConnectionConfig,
    ) -> Result<MultiplexedConnection, Failure> {
        let config = config
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_pipeline_buffer_size(WRITE_QUEUE);
        let client = self.client(place)?;
        let socket = client.get_multiplexed_async_connection_with_config(&config);
        Ok(socket.await.map_err(without_arguments)?)
    }

    fn client(&self, place: &ConnectionAddr) -> Result<Client, RedisError> {
        let info = place
            .clone()
            .into_connection_info()?
            .set_redis_settings(self.settings.clone())
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        #[cfg(feature = "tls")]
        if let Some(certificates) = &self.certificates {
            return tls::client(info, certificates);
        }
        Client::open(info)
    }
}

/// A server that doesn't know a command quotes its arguments, and `HELLO`'s hold the password.
fn without_arguments(error: RedisError) -> RedisError {
    match error.detail() {
        Some(detail) if detail.contains("unknown command") => (
            ErrorKind::RESP3NotSupported,
            "the server lacks the command HELLO; Redis 6.2 or later is needed",
        )
            .into(),
        _ => error,
    }
}
