//! Each shard of a cluster has a *marker*: a position of the log up to which all deletions have been
//! made there. It replicates after those deletions, so it is true of whichever copy is promoted.

use std::time::Duration;

use futures_util::future::join_all;

use super::keys::Keys;
use crate::redis::{Connection, PrimaryNode};
use crate::store::LogPosition;

const KEEP: Duration = Duration::from_secs(600);
/// Enough names that one falls into any single slot, all but surely.
const MOST_NAMES: u32 = 200_000;

/// A writer deletes before it appends, so any position that the log has reached in this connection's
/// run will do, if no change up to it has missed the shard. A marker that fails to be written only
/// makes a carry-over delete more.
pub(super) async fn write_markers(
    connection: &Connection,
    keys: &Keys,
    marker_of: impl Fn(&PrimaryNode<'_>) -> LogPosition,
) {
    let set = |shard| {
        let LogPosition { epoch, position } = marker_of(&shard);
        let mut set = redis::cmd("SET");
        set.arg(name_on(&shard, keys)?)
            .arg(format!("{epoch}:{position}"));
        set.arg("EX").arg(KEEP.as_secs());
        Some(async move { connection.query::<()>(&set).await })
    };
    join_all(Vec::from_iter(connection.primaries().filter_map(set))).await;
}

/// The shard's marker, if it has one of this epoch and that can be read.
pub(super) async fn read_marker(
    connection: &Connection,
    keys: &Keys,
    shard: &PrimaryNode<'_>,
    epoch: u64,
) -> Option<u64> {
    let name = name_on(shard, keys)?;
    let marker = connection.get_many(&[name.clone().into_bytes()]).await;
    let marker = String::from_utf8(marker.ok()?.pop()??).ok()?;
    let position = marker.strip_prefix(&format!("{epoch}:"))?.parse().ok();
    // If the slot has just moved, the answer came from another shard.
    position.filter(|_| shard.has_key(&name))
}

/// The first name of a marker that lies on the shard.
fn name_on(shard: &PrimaryNode<'_>, keys: &Keys) -> Option<String> {
    let mut names = (0..MOST_NAMES).map(|index| keys.marker(index));
    names.find(|name| shard.has_key(name))
}
