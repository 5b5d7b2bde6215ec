//! Keeps the entries through a change of primary. See `docs/failover-design.md`.
//!
//! Only the deletions that a promoted copy lacks make its entries unsafe. A member that the copy
//! lists knows all of those that matter. It makes them again, appends the changes that the log
//! lacks, and so carries the epoch over to the new primaries.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use redis::Pipeline;
use tokio::time::sleep;

use super::keys::slot_of_key;
use super::log::{begin, script};
use super::markers::read_marker;
use super::missed::NewRanges;
use super::{RedisStore, run_of};
use crate::clock::Moment;
use crate::redis::{Connection, Failure, PrimaryNode, SLOTS, Script};
use crate::store::{Change, ServerClock, Tail};

static VOUCH: Script = script!("head.lua", "vouch.lua");
static AWAIT_LOG: Script = script!("head.lua", "await_log.lua", "epoch.lua");
static DECLINE: Script = script!("head.lua", "decline.lua");
static CARRY_OVER: Script = script!(
    "head.lua",
    "watched.lua",
    "missed.lua",
    "carry_over.lua",
    "sweep.lua",
    "hint.lua",
    "append.lua"
);

/// An older copy is never carried over, so a replica that stays away stops mattering to writers.
/// It is longer than Sentinel and Cluster take by default to replace a primary.
const OLDEST_COPY: Duration = Duration::from_secs(40);
/// No writer still waits on a replaced primary after this time.
const LEFT_PRIMARY_MEMORY: Duration = Duration::from_secs(60);
/// How long a member that lacks a shard leaves a carry-over to the others. If it made that itself, the
/// log would be valid without that shard, and the members that reach it could not follow.
const HEAD_START: Duration = Duration::from_millis(600);
/// Half of the least number of positions that `carry_over.lua` skips.
const FURTHEST_MARKER: u64 = 1 << 23;
/// How soon a call is sent again that the log refused because it waits for a witness.
pub(super) const PENDING_PAUSE: Duration = Duration::from_millis(5);

/// The servers that answered a member's last sync.
pub(super) struct LastSync {
    run_and_primaries: String,
    primaries: Vec<String>,
    is_partial: bool,
    log_primary: String,
    log_process: String,
    clock: ServerClock,
}

impl LastSync {
    pub(super) fn new(connection: &Connection, head: &str, clock: ServerClock) -> Self {
        let log_primary = connection.primary_of(head);
        Self {
            run_and_primaries: connection.run_and_primaries().to_owned(),
            is_partial: connection.is_partial(),
            primaries: connection.primaries().map(|primary| primary.id()).collect(),
            log_primary: log_primary.id(),
            log_process: log_primary.process_id(),
            clock,
        }
    }
}

/// Whether the log refused a call because it is being carried over, or because it has been and the
/// connection is to the servers from before.
pub(super) fn is_pending(failure: &Failure) -> bool {
    failure.code() == Some("CARRYOVER")
}

impl RedisStore {
    /// Fails if it leads to a primary that this member has carried the log away from. A writer there
    /// would take the member's acknowledgement to mean that its change survives the carry-over.
    pub(super) async fn log_connection(&self) -> Result<Arc<Connection>, Failure> {
        let connection = self.log.connection().await?;
        self.check_reaches_log(&connection)?;
        if let Some((left, at)) = &*self.left_primary.lock()
            && at.elapsed() < LEFT_PRIMARY_MEMORY
            && *left == connection.primary_of(self.keys.head()).id()
        {
            return Err(Failure::broken("this primary has been replaced"));
        }
        Ok(connection)
    }

    /// Does nothing unless the primaries have changed since this member's last sync.
    pub(super) async fn carry_over_if_needed(&self, tail: &Tail) -> Result<(), Failure> {
        let Some(last) = self.last_sync.lock().clone() else {
            return Ok(());
        };
        let mut connection = self.log.connection().await?;
        let is_new = |shard: PrimaryNode<'_>| !last.primaries.contains(&shard.id());
        if connection.is_partial() && connection.primaries().any(is_new) {
            sleep(HEAD_START).await;
            connection = self.log.connection().await?;
        }
        self.check_reaches_log(&connection)?;
        if last.run_and_primaries == connection.run_and_primaries() {
            return Ok(());
        }

        if self.try_carry_over(&connection, &last, tail).await? {
            tracing::info!("Redis has other primaries now, and its entries have been kept");
        } else {
            let mut call = begin(&DECLINE, &self.keys.log, &connection);
            let is_valid: bool = connection.run(call.arg(&self.keys.inbox)).await?;
            if is_valid {
                // Nothing had to be vouched for, so this member still can if the primaries change.
                return Ok(());
            }
        }
        *self.last_sync.lock() = None;
        Ok(())
    }

    /// Returns `false` if this member cannot vouch for the new primaries, or if another has done so.
    async fn try_carry_over(
        &self,
        connection: &Connection,
        last: &LastSync,
        tail: &Tail,
    ) -> Result<bool, Failure> {
        let (log_primary, epoch) = (connection.primary_of(self.keys.head()), tail.end().epoch);
        let is_log_replaced = log_primary.id() != last.log_primary;
        // A server that has restarted may have lost changes that it had acknowledged as a replica.
        // And if the old primary's process has been promoted again, it was a replica in between, and
        // may have lost changes then.
        let was_replica = log_primary.process_id() != last.log_process
            && log_primary.uptime() > last.clock.sent.elapsed();
        if !connection.knows_its_primaries() || is_log_replaced && !was_replica {
            return Ok(false);
        }

        let replaced = self.replaced_shards(connection, last);
        let mut markers = Vec::new();
        for shard in &replaced {
            let marker = read_marker(connection, &self.keys, shard, epoch).await;
            // One that is far ahead was written after a carry-over that this member never saw, and that
            // the log may have lost. Without a marker, the shard may lack any deletion of the epoch.
            let is_known = |marker: &u64| *marker < tail.end().position + FURTHEST_MARKER;
            markers.push(marker.filter(is_known).unwrap_or(0));
        }
        let lowest_marker = markers.into_iter().min();

        // A promoted replica doesn't know that a slot is moving. It answers for keys that have left, so
        // their entries on the other shard miss deletions and come back when the move is finished.
        let mut missed = NewRanges::default();
        if connection.has_independent_shards() && (is_log_replaced || !replaced.is_empty()) {
            match connection.moving_slots().await {
                Ok(slots) => missed.add(slots.into_iter().map(|slot| slot..=slot).collect(), None),
                Err(Failure::Refused(_)) => return Ok(false),
                Err(failure) => return Err(failure),
            }
        }

        let mut call = begin(&VOUCH, &self.keys.log, connection);
        call.arg(&self.keys.inbox)
            .arg(&last.run_and_primaries)
            .arg(epoch)
            .arg(
                last.clock
                    .server(Moment::now())
                    .saturating_sub(OLDEST_COPY.as_micros() as u64)
                    / 1000,
            )
            .arg(if is_log_replaced {
                &last.log_primary[..]
            } else {
                ""
            })
            .arg(lowest_marker.map_or(String::new(), |marker| marker.to_string()));
        let (can_vouch, fork, reaches_marker, after_marker): (bool, u64, bool, Vec<u8>) =
            connection.run(&call).await?;
        let (true, Some(after_marker), Some(lacking)) = (
            can_vouch,
            Change::decode_all(&after_marker),
            tail.after(fork),
        ) else {
            return Ok(false);
        };

        if is_log_replaced {
            *self.left_primary.lock() = Some((last.log_primary.clone(), Moment::now()));
        }
        let is_replaced = |slot: u16| replaced.iter().any(|shard| shard.has_slot(slot));
        let mut deletions = Pipeline::new();
        (self.keys).add_deletions(&mut deletions, &after_marker, |key| {
            is_replaced(slot_of_key(key))
        });
        (self.keys).add_deletions(&mut deletions, lacking.iter().map(Arc::as_ref), |_| true);
        let failed = self.delete_on_shards(connection, &mut deletions).await?;
        missed.add_shards(connection, &failed, Some(after_marker.len() as u64));
        if !reaches_marker {
            let slots: Vec<_> = (0..SLOTS).filter(|&slot| is_replaced(slot)).collect();
            missed.add_shards(connection, &slots, None);
        }

        let mut call = self.append_call(&CARRY_OVER, connection, &lacking, false, &missed);
        call.arg(&last.run_and_primaries).arg(fork);
        match connection.run_after::<redis::Value>(deletions, &call).await {
            Ok(_) => Ok(true),
            Err(failure) if is_pending(&failure) => Ok(false),
            Err(failure) => Err(failure),
        }
    }

    /// The shards that may lack deletions which the log has. The log's own shard is never one, since
    /// its deletions replicate in order with the log.
    fn replaced_shards<'a>(
        &self,
        connection: &'a Connection,
        last: &LastSync,
    ) -> Vec<PrimaryNode<'a>> {
        // A primary that has only joined the others has lost nothing.
        let ids: Vec<_> = connection.primaries().map(|shard| shard.id()).collect();
        let may_have_lost_one =
            last.is_partial || last.primaries.iter().any(|id| !ids.contains(id));
        let is_new = |shard: &PrimaryNode<'_>| {
            !last.primaries.contains(&shard.id()) && !shard.has_key(self.keys.head())
        };
        let shards = connection.primaries();
        shards
            .filter(|shard| may_have_lost_one && is_new(shard))
            .collect()
    }

    /// Resolves once the log is valid on the connection's servers. An entry that was read before
    /// that may be one that a carry-over has yet to delete, and would pass as valid afterwards.
    pub(super) async fn await_log(&self, connection: &Connection) -> Result<(), Failure> {
        let has_log = || self.run_with_log.load(Acquire) == run_of(connection).0;
        if has_log() {
            return Ok(());
        }
        let deadline = Moment::now() + self.timeout;
        // One caller asks for all, and leaves the latest refusal for those who queue behind it.
        let mut refusal = self.log_refusal.lock().await;
        while !has_log() {
            if let Some((failure, _)) = refusal.as_ref().filter(|(_, at)| *at > deadline) {
                return Err(failure.clone());
            }
            let call = begin(&AWAIT_LOG, &self.keys.log, connection);
            match Box::pin(connection.run(&call)).await {
                Ok(()) => self.note_log_on(connection),
                Err(failure) if is_pending(&failure) => {
                    *refusal = Some((failure, Moment::now()));
                    sleep(PENDING_PAUSE).await;
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    }

    pub(super) fn note_log_on(&self, connection: &Connection) {
        self.run_with_log.store(run_of(connection).0, Release);
    }
}
