//! Notices a loss of data on a server that hides its identity.
//!
//! A failover or a restart breaks every connection. So a connection that has stayed open can vouch
//! that none has happened, and it does so with a heartbeat in one key of the namespace. A new
//! connection waits for such a heartbeat, and then joins the *generation* that the key names. If none
//! comes, nobody can vouch for the data, and it begins a new generation. The generation is part of
//! the run id, so the cache and the locks treat a new one as they treat any failover.
//!
//! 1. A holds a lock in generation 1. The replica has the key, but not the lock.
//! 2. The replica is promoted, and A's connection breaks.
//! 3. B connects and reads generation 1. It must not trust that, however recent the last heartbeat.
//! 4. No heartbeat follows, so B begins generation 2, and no lock is granted for a lease.
//! 5. A reconnects, sees a heartbeat of B's, joins generation 2 and puts its lock back.
//!
//! The heartbeats are counted. If a proxy keeps a connection open through a failover, that
//! connection finds the count lower than it left it, and begins a new generation too.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::node::Node;
use super::{Call, Connection, Failure, Script};
use crate::clock::Moment;

static GENERATION: Script = Script::new(include_str!("generation.lua"));

const HEARTBEAT_PERIOD: Duration = Duration::from_millis(250);
/// After this long without a heartbeat, no connection is taken to be open.
pub(super) const LONGEST_SILENCE: Duration = Duration::from_millis(1500);
const POLL_PERIOD: Duration = Duration::from_millis(20);

/// A connection's place in a generation.
pub(super) struct Generation {
    pub id: String,
    /// The highest count of heartbeats that this connection has seen.
    beats: AtomicU64,
}

/// The generation's id, its count of heartbeats, and the milliseconds since the last one.
type Stored = (String, u64, u64);

impl Connection {
    /// Whether a client has found that this server hides its identity.
    pub(super) async fn has_stored_generation(&self) -> Result<bool, Failure> {
        let exists = redis::cmd("EXISTS").arg(self.generation_key()).clone();
        match self.query(&exists).await {
            Err(Failure::Refused(_)) => Ok(false),
            outcome => outcome,
        }
    }

    /// Joins the generation if an open connection vouches for it, and otherwise begins a new one.
    /// `previous` is the generation of the connection that this one replaces.
    pub(super) async fn join_generation(
        &self,
        previous: Option<&str>,
    ) -> Result<Generation, Failure> {
        let read = self.generation_call("read", "", 0);
        let (id, beats, silent_millis): Stored = self.run(&read).await?;
        // The key lies on one shard. The failover of another may have broken only the connections
        // that were using it, so there a broken connection counts as a loss whoever vouches.
        let may_be_vouched_for = !(self.is_sharded() && previous == Some(&id));
        let silence = Duration::from_millis(silent_millis);
        let deadline = Moment::now() + LONGEST_SILENCE.saturating_sub(silence);
        while may_be_vouched_for && Moment::now() < deadline {
            tokio::time::sleep(POLL_PERIOD).await;
            let (latest_id, latest_beats, _): Stored = self.run(&read).await?;
            if latest_id != id || latest_beats > beats {
                break;
            }
        }
        // The script replaces nothing if a heartbeat has come since the first read.
        let most_beats = if may_be_vouched_for { beats } else { u64::MAX };
        let replace = self.generation_call("replace", &id, most_beats);
        let (id, beats, _): Stored = self.run(&replace).await?;
        let beats = AtomicU64::new(beats);
        Ok(Generation { id, beats })
    }

    /// Sends heartbeats, and resolves once the connection has ended.
    pub(super) async fn keep_beating(&self) -> Failure {
        if self.generation.is_none() {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(HEARTBEAT_PERIOD).await;
            if let Err(failure @ Failure::Broken(_)) = self.beat().await {
                return failure;
            }
        }
    }

    /// Sends one heartbeat if the server hides its identity, and ends the connection if its
    /// generation is over.
    pub(super) async fn beat(&self) -> Result<(), Failure> {
        let Some(generation) = &self.generation else {
            return Ok(());
        };
        // A connection that has ended cannot vouch, though its other sockets may still answer.
        if let Some(cause) = self.end_cause() {
            return Err(Failure::broken(cause.to_string()));
        }
        let call = self.generation_call("beat", &generation.id, generation.beats.load(Relaxed));
        let (id, beats, _): Stored = self.run(&call).await?;
        if id != generation.id {
            return Err(self.nodes[0].end_if_fatal(Failure::broken("Redis may have lost data")));
        }
        generation.beats.fetch_max(beats, Relaxed);
        Ok(())
    }

    /// Whether `other`, a second socket, sees a heartbeat that this connection sends now.
    pub(super) async fn shares_generation_with(&self, other: &Node) -> Result<bool, Failure> {
        let Some(generation) = &self.generation else {
            return Ok(true);
        };
        self.beat().await?;
        let sent = generation.beats.load(Relaxed);
        let read = self.generation_call("read", "", 0).by_source();
        let (id, beats, _): Stored = other.query(&read).await?;
        Ok(id == generation.id && beats >= sent)
    }

    fn generation_key(&self) -> String {
        self.server.key("generation:v1")
    }

    fn generation_call(&self, verb: &str, id: &str, beats: u64) -> Call {
        let mut call = GENERATION.call(&[self.generation_key()]);
        call.arg(verb).arg(id).arg(beats).arg(random_id());
        call
    }
}

/// Not from `fastrand`, which a program may have seeded.
pub(super) fn random_id() -> String {
    let random = getrandom::u64().unwrap_or_else(|_| Moment::now().to_nanos());
    format!("{random:016x}")
}
