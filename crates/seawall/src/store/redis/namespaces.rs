//! Finds namespaces by the channel that each of their processes subscribes to. That takes one
//! command, where a `SCAN` for their keys would take minutes on a large server.

use std::collections::BTreeSet;
use std::time::Duration;

use super::keys::Keys;
use crate::redis::{Server, subscribed_channels};
use crate::{ConnectError, name};

pub(crate) async fn connected_namespaces(
    server: &Server,
    own_namespace: &str,
    timeout: Duration,
) -> Result<Vec<String>, ConnectError> {
    let channels = subscribed_channels(server, own_namespace, "*:hints*", timeout).await?;
    let namespace = |channel: &Vec<u8>| {
        let namespace = Keys::namespace_of_hints(str::from_utf8(channel).ok()?, server.database())?;
        name::is_valid(namespace).then(|| namespace.to_owned())
    };
    let sorted: BTreeSet<_> = channels.iter().filter_map(namespace).collect();
    Ok(Vec::from_iter(sorted))
}
