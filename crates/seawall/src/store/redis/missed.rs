//! Lets writers go on while a shard is away. See `docs/failover.md`.
//!
//! A writer that cannot delete on a shard records the shard's slots in the log, in the same script that
//! appends its change. Readers then treat the older entries in those slots as misses. Once the shard is
//! back, a member *repairs* it: it makes the deletions that the log has for those slots, and removes the
//! record.

use std::fmt::Write;
use std::ops::RangeInclusive;
use std::sync::Arc;

use redis::Pipeline;

use super::RedisStore;
use super::keys::{Keys, slot_of_key};
use super::log::{begin, script};
use crate::redis::{Connection, Failure, SLOTS, Script};
use crate::store::{Change, MissedDeletions};

static CHANGES_AFTER: Script = script!("head.lua", "epoch.lua", "changes_after.lua");
static END_REPAIR: Script = script!("head.lua", "epoch.lua", "missed.lua", "end_repair.lua");

/// A shard whose slots lie in more ranges than this is recorded as one range that covers them all.
const MOST_RANGES: usize = 64;

/// One record of the log's field `missed`. See `missed.lua`.
pub(super) struct MissedRange {
    text: String,
    slots: RangeInclusive<u16>,
    /// The position before the first change that missed these slots, or `None` if the log no longer
    /// has that change, so that they cannot be repaired.
    pub after: Option<u64>,
    through: u64,
}

impl MissedRange {
    /// A record that cannot be read may stand for any slot and any change.
    pub(super) fn parse_all(field: &str, log_end: u64) -> Vec<Self> {
        let parse = |text| Self::parse(text).unwrap_or_else(|| Self::everything(log_end));
        field.split_ascii_whitespace().map(parse).collect()
    }

    fn parse(text: &str) -> Option<Self> {
        let (slots, positions) = text.split_once(':')?;
        let ((first, last), (after, through)) =
            (slots.split_once('-')?, positions.split_once(':')?);
        Some(Self {
            text: text.to_owned(),
            slots: first.parse().ok()?..=last.parse().ok()?,
            after: after.parse().ok(),
            through: through.parse().ok()?,
        })
    }

    pub(super) fn everything(through: u64) -> Self {
        Self {
            text: String::new(),
            slots: 0..=SLOTS - 1,
            after: None,
            through,
        }
    }
}

pub(super) fn for_readers(ranges: &[MissedRange]) -> MissedDeletions {
    let position = |range: &MissedRange| (range.slots.clone(), range.through);
    MissedDeletions::new(slot_of_key, ranges.iter().map(position).collect())
}

/// All slots of the shards that have any of `slots`, in the form that `append.lua` takes.
pub(super) fn ranges_of_shards(connection: &Connection, slots: &[u16]) -> String {
    if slots.is_empty() {
        return String::new();
    }
    let mut ranges = connection.slots_of_shards(slots);
    if let [first, .., last] = &ranges[..]
        && ranges.len() > MOST_RANGES
    {
        ranges = vec![*first.start()..=*last.end()];
    }
    ranges.iter().fold(String::new(), |mut list, range| {
        let _ = write!(list, "{}-{} ", range.start(), range.end());
        list
    })
}

impl RedisStore {
    /// Whether a failure in this slot concerns only its own shard, and not the whole cache.
    pub(super) fn is_on_other_shard(&self, connection: &Connection, slot: u16) -> bool {
        connection.has_independent_shards()
            && !connection.primary_of(self.keys.head()).has_slot(slot)
    }

    /// Makes the deletions now if one shard may fail alone, and returns the slots in which some
    /// failed. Otherwise it leaves them in `deletions`, to be sent along with the append.
    pub(super) async fn delete_on_shards(
        &self,
        connection: &Connection,
        deletions: &mut Pipeline,
    ) -> Result<Vec<u16>, Failure> {
        if !connection.has_independent_shards() {
            return Ok(Vec::new());
        }
        let failures = Box::pin(connection.send_to_shards(&std::mem::take(deletions))).await;
        let tolerate = |(slot, failure)| match self.is_on_other_shard(connection, slot) {
            true => Ok(slot),
            false => Err(failure),
        };
        failures.into_iter().map(tolerate).collect()
    }

    /// Starts a task that repairs those of the ranges whose shards are back.
    pub(super) fn repair(
        &self,
        connection: &Arc<Connection>,
        epoch: u64,
        ranges: Vec<MissedRange>,
    ) {
        let (connection, keys) = (Arc::clone(connection), Arc::clone(&self.keys));
        self.repairing.start_if_idle(async move {
            for range in ranges {
                if let Some(after) = range.after
                    && connection.reaches_slots(range.slots.clone())
                    && let Err(cause) = repair(&connection, &keys, epoch, after, &range).await
                {
                    tracing::debug!(%cause, "cannot yet repair a shard");
                }
            }
            Ok(())
        });
    }
}

async fn repair(
    connection: &Connection,
    keys: &Keys,
    epoch: u64,
    after: u64,
    range: &MissedRange,
) -> Result<(), Failure> {
    let mut call = begin(&CHANGES_AFTER, &keys.log, connection);
    let (is_in_log, changes): (bool, Vec<u8>) = connection.run(call.arg(after)).await?;
    let changes = Change::decode_all(&changes).filter(|_| is_in_log);

    let mut deletions = Pipeline::new();
    let is_in_range = |key: &[u8]| range.slots.contains(&slot_of_key(key));
    keys.add_deletions(&mut deletions, changes.iter().flatten(), is_in_range);

    let mut call = begin(&END_REPAIR, &keys.log, connection);
    call.arg(epoch)
        .arg(&range.text)
        .arg(changes.is_some())
        .arg(&keys.hints);
    connection.run_after::<()>(deletions, &call).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_last_for_the_last_change_that_missed_its_slot() {
        let slot = slot_of_key(b"7");
        let last_for =
            |field: String| for_readers(&MissedRange::parse_all(&field, 99)).last_for(b"7");
        assert_eq!(last_for(String::new()), 0);
        assert_eq!(last_for(format!("0-{}:3:5", slot - 1)), 0);
        assert_eq!(last_for(format!("0-{slot}:3:5 {slot}-16383::4")), 5);
        assert_eq!(last_for("damaged".into()), 99);
    }
}
