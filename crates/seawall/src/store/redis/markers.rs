//! Each shard of a cluster has a *marker*: a position of the log up to which all deletions have been
//! made there. It replicates after those deletions, so it is true of whichever copy is promoted.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::RedisStore;
use super::keys::Keys;
use crate::redis::{Connection, Failure, PrimaryNode};
use crate::store::LogPosition;

const KEEP: Duration = Duration::from_secs(600);
/// Enough names that one falls into any single slot, all but surely.
const MOST_NAMES: u32 = 200_000;

impl RedisStore {
    /// Starts a task that marks every shard. A writer deletes before it appends, so any position
    /// that the log has reached in this connection's run will do, if no deletion up to it was missed.
    pub(super) fn write_markers(&self, connection: &Arc<Connection>, reached: LogPosition) {
        let (connection, keys) = (Arc::clone(connection), Arc::clone(&self.keys));
        self.marking.start(async move {
            let marker = format!("{}:{}", reached.epoch, reached.position);
            let names = connection
                .primaries()
                .filter_map(|shard| name_on(&shard, &keys));
            let set = |name| {
                redis::cmd("SET")
                    .arg(name)
                    .arg(&marker)
                    .arg("EX")
                    .arg(KEEP.as_secs())
                    .clone()
            };
            let commands: Vec<_> = names.map(set).collect();
            try_join_all(
                commands
                    .iter()
                    .map(|command| connection.query::<()>(command)),
            )
            .await?;
            Ok(())
        });
    }

    /// The shard's marker, if it has one of this epoch.
    pub(super) async fn read_marker(
        &self,
        connection: &Connection,
        shard: &PrimaryNode<'_>,
        epoch: u64,
    ) -> Result<Option<u64>, Failure> {
        let Some(name) = name_on(shard, &self.keys) else {
            return Ok(None);
        };
        let marker = connection
            .get_many(&[name.clone().into_bytes()])
            .await?
            .pop()
            .flatten();
        let position = || {
            let marker = String::from_utf8(marker?).ok()?;
            marker.strip_prefix(&format!("{epoch}:"))?.parse().ok()
        };
        // If the slot has just moved, the answer came from another shard.
        Ok(position().filter(|_| shard.has_key(&name)))
    }
}

/// The first name of a marker that lies on the shard.
fn name_on(shard: &PrimaryNode<'_>, keys: &Keys) -> Option<String> {
    let mut names = (0..MOST_NAMES).map(|index| keys.marker(index));
    names.find(|name| shard.has_key(name))
}
