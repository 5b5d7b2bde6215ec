//! Lets writers go on while a shard is away. See `docs/failover-design.md`.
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
use super::markers::write_markers;
use crate::redis::{Connection, Failure, PrimaryNode, SLOTS, Script};
use crate::store::{Change, LogPosition, MissedDeletions};

static CHANGES_AFTER: Script = script!("head.lua", "epoch.lua", "changes_after.lua");
static END_REPAIR: Script = script!("head.lua", "epoch.lua", "missed.lua", "end_repair.lua");

/// A shard whose slots lie in more ranges than this is recorded as one range that covers them all.
const MOST_RANGES: usize = 64;

/// One record of the log's field `missed`. See `missed.lua`.
pub(super) struct MissedRange {
    slots: RangeInclusive<u16>,
    /// The position before the first change that missed these slots. It is `None` if they cannot be
    /// repaired, so that their older entries stay misses for the rest of the epoch.
    repair_after: Option<u64>,
    /// The position of the last change that missed them.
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
            slots: first.parse().ok()?..=last.parse().ok()?,
            repair_after: after.parse().ok(),
            through: through.parse().ok()?,
        })
    }

    pub(super) fn everything(through: u64) -> Self {
        Self {
            slots: 0..=SLOTS - 1,
            repair_after: None,
            through,
        }
    }
}

pub(super) fn for_readers(ranges: &[MissedRange]) -> MissedDeletions {
    let position = |range: &MissedRange| (range.slots.clone(), range.through);
    MissedDeletions::new(slot_of_key, ranges.iter().map(position).collect())
}

/// Slots that an append is to record as missed, in the form that `append.lua` takes.
#[derive(Default)]
pub(super) struct NewRanges(pub String);

impl NewRanges {
    /// Adds all slots of the shards that have any of `slots`. They may also have missed the `earlier`
    /// changes just before this append. With `None`, they cannot be repaired.
    pub(super) fn add_shards(
        &mut self,
        connection: &Connection,
        slots: &[u16],
        earlier: Option<u64>,
    ) {
        if !slots.is_empty() {
            self.add(connection.slots_of_shards(slots), earlier);
        }
    }

    /// The ranges must be in order.
    pub(super) fn add(&mut self, mut ranges: Vec<RangeInclusive<u16>>, earlier: Option<u64>) {
        if let [first, .., last] = &ranges[..]
            && ranges.len() > MOST_RANGES
        {
            let covering = *first.start()..=*last.end();
            ranges = vec![covering];
        }
        let earlier = earlier.map(|count| count.to_string()).unwrap_or_default();
        for range in ranges {
            let _ = write!(self.0, "{}-{}:{earlier} ", range.start(), range.end());
        }
    }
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

    /// Starts a task that writes each shard's marker, and then repairs the ranges whose shards are
    /// back. `end` is the log's end, and `missed` are its records at that position.
    pub(super) fn maintain_shards(
        &self,
        connection: &Arc<Connection>,
        end: LogPosition,
        missed: Vec<MissedRange>,
    ) {
        let (connection, keys) = (Arc::clone(connection), Arc::clone(&self.keys));
        self.shard_upkeep.start_if_idle(async move {
            let repairable = |range: &MissedRange| Some((range.slots.clone(), range.repair_after?));
            let repairable: Vec<_> = missed.iter().filter_map(repairable).collect();
            // A shard's replica may miss the repair. So its marker stays before the missed changes
            // until the repair is over, and a carry-over then makes the same deletions again.
            let marker_of = |shard: &PrimaryNode<'_>| {
                let its_own = repairable
                    .iter()
                    .filter(|(slots, _)| slots.clone().any(|slot| shard.has_slot(slot)));
                let position = its_own
                    .map(|(_, after)| *after)
                    .fold(end.position, u64::min);
                LogPosition { position, ..end }
            };
            write_markers(&connection, &keys, marker_of).await;

            for (slots, position) in repairable {
                let after = LogPosition { position, ..end };
                if connection.reaches_slots(slots.clone())
                    && let Err(cause) = repair(&connection, &keys, slots, after).await
                {
                    tracing::debug!(%cause, "cannot yet repair a shard");
                }
            }
            Ok(())
        });
    }
}

/// Makes the deletions in `slots` for all changes after a position.
async fn repair(
    connection: &Connection,
    keys: &Keys,
    slots: RangeInclusive<u16>,
    after: LogPosition,
) -> Result<(), Failure> {
    let mut call = begin(&CHANGES_AFTER, &keys.log, connection);
    let (is_in_log, changes): (bool, Vec<u8>) = connection.run(call.arg(after.position)).await?;
    let changes = Change::decode_all(&changes).filter(|_| is_in_log);

    let mut deletions = Pipeline::new();
    let is_in_range = |key: &[u8]| slots.contains(&slot_of_key(key));
    keys.add_deletions(&mut deletions, changes.iter().flatten(), is_in_range);

    let mut call = begin(&END_REPAIR, &keys.log, connection);
    call.arg(after.epoch)
        .arg(format!("{}-{}", slots.start(), slots.end()))
        .arg(after.position)
        .arg(changes.map_or(String::new(), |changes| changes.len().to_string()))
        .arg(&keys.hints);
    connection.run_after::<()>(deletions, &call).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_give_the_last_change_that_missed_a_keys_slot() {
        let slot = slot_of_key(b"7");
        let last_for =
            |field: String| for_readers(&MissedRange::parse_all(&field, 99)).last_for(b"7");
        assert_eq!(last_for(String::new()), 0);
        assert_eq!(last_for(format!("0-{}:3:5", slot - 1)), 0);
        assert_eq!(last_for(format!("0-{slot}:3:5 {slot}-16383::4")), 5);
        assert_eq!(last_for("damaged".into()), 99);
    }
}
