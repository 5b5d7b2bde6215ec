//! Locks on Redis, in Seawall's own layout or in another client's.

mod interop;
mod link;
mod native;
mod pause;
mod periods;
mod reply;

use self::interop::{Interop, Layout};
use self::link::Settings;
use self::native::Native;
use super::{Connector, connector};
use crate::ConnectError;
use crate::address::Address;
use crate::redis::Server;

pub(in crate::lock) fn connector_for(address: &Address) -> Result<Connector, ConnectError> {
    let parameter = |name: &str| {
        let mut query = address.with_password().query_pairs();
        query.find_map(|(key, value)| (key == name).then_some(value))
    };
    let settings = Settings {
        server: Server::new(address)?,
        waits_after_restart: match parameter("restart_wait").as_deref() {
            None | Some("on") => true,
            Some("off") => false,
            Some(_) => return Err(ConnectError::bad_url("`restart_wait` is `on` or `off`")),
        },
    };
    let layout = match parameter("layout").as_deref() {
        None => return Ok(connector(move |client| Native::open(settings, client))),
        Some("redisson") => Layout::Redisson,
        Some("plain") => Layout::Plain,
        Some(_) => return Err(ConnectError::bad_url("`layout` is `redisson` or `plain`")),
    };
    Ok(connector(move |client| {
        Interop::open(settings, client, layout)
    }))
}
