//! The servers that a URL names.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::address::Address;

pub(super) const DEFAULT_PORT: u16 = 2181;

/// False if every server refuses connections or cannot be found. The driver's error is the same for
/// those as for a server that listens but does not serve yet.
pub(super) async fn any_may_be_starting(address: &Address, time_limit: Duration) -> bool {
    let probes = address.hosts().iter().map(async |host| {
        let connect = TcpStream::connect(Address::with_port(host, DEFAULT_PORT));
        !matches!(timeout(time_limit, connect).await, Ok(Err(_)))
    });
    join_all(probes).await.contains(&true)
}
