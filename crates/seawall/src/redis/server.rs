use redis::io::tcp::TcpSettings;
use redis::{Client, IntoConnectionInfo, ProtocolVersion};

use crate::ConnectError;
use crate::address::Address;

/// A Redis server that connections can be opened to.
#[derive(Clone)]
pub(crate) struct Server {
    pub(super) client: Client,
    pub(super) address: Address,
}

impl Server {
    /// Checks the URL; opens no connection.
    pub(crate) fn new(address: &Address) -> Result<Self, ConnectError> {
        let bad_url = |cause: redis::RedisError| ConnectError::bad_url(cause.to_string());
        let info = address.with_password().as_str().into_connection_info();
        let info = info.map_err(bad_url)?;

        // RESP3 lets one connection carry both commands and subscriptions.
        let settings = info.redis_settings().clone();
        let settings = settings
            .set_protocol(ProtocolVersion::RESP3)
            .set_skip_set_lib_name();
        let info = info
            .set_redis_settings(settings)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));

        Ok(Self {
            client: Client::open(info).map_err(bad_url)?,
            address: address.clone(),
        })
    }

    /// The database number. Channels are shared by all databases of a server, unlike keys.
    pub(crate) fn database(&self) -> i64 {
        self.client.get_connection_info().redis_settings().db()
    }
}
