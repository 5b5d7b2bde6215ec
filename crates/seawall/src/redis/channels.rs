//! Asks a server which channels have subscribers.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::server::Purpose;
use super::{Link, Server};
use crate::ConnectError;

/// The channels that match `pattern` and have a subscriber on any primary.
pub(crate) async fn subscribed_channels(
    server: &Server,
    namespace: &str,
    pattern: &str,
    timeout: Duration,
) -> Result<Vec<Vec<u8>>, ConnectError> {
    let server = &server.for_purpose(Purpose::Checkup, namespace);
    let link = Link::open(server, timeout, Vec::new(), |_| ());
    let connection = link.established().await?;
    let mut command = redis::cmd("PUBSUB");
    command.arg("CHANNELS").arg(pattern);
    let nodes = connection.nodes.iter();
    match try_join_all(nodes.map(|node| node.query::<Vec<Vec<u8>>>(&command))).await {
        Ok(channels) => Ok(channels.concat()),
        Err(failure) => Err(ConnectError::Unsupported {
            server: server.address().to_string(),
            reason: format!("`PUBSUB CHANNELS` failed: {failure}"),
        }),
    }
}
