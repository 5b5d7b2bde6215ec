//! Locks on Redis, in Seawall's own layout or in another client's.

mod foreign;
mod native;
mod store;

use self::foreign::{Foreign, Layout};
use self::native::Native;
use super::{Opener, opener};
use crate::ConnectError;
use crate::address::Address;
use crate::redis::Server;

pub(super) fn choose(address: &Address) -> Result<Opener, ConnectError> {
    let server = Server::new(address)?;
    let mut query = address.with_password().query_pairs();
    let layout = query.find_map(|(key, value)| (key == "layout").then_some(value));
    let layout = match layout.as_deref() {
        None => return Ok(opener(move |client| Native::open(&server, client))),
        Some("redisson") => Layout::Redisson,
        Some("plain") => Layout::Plain,
        Some(_) => return Err(ConnectError::bad_url("`layout` is `redisson` or `plain`")),
    };
    Ok(opener(move |client| Foreign::open(&server, client, layout)))
}
