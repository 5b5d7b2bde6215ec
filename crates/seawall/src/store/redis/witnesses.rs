//! The writer's side of a carry-over: a change counts only once it would survive a failover.
//!
//! That is so if every replica has it. Otherwise it is so if every *witness* has applied it, which
//! is every member that some replica's copy of the log may list. See `docs/failover-design.md`.

use std::sync::Arc;
use std::time::Duration;

use super::log::{begin, script};
use super::{RedisStore, run_of};
use crate::redis::{Connection, Failure, Script};
use crate::store::{Appended, Durability, LogPosition};

static WITNESSED: Script = script!("head.lua", "epoch.lua", "sweep.lua", "witnessed.lua");

const FORGET_RETRY: Duration = Duration::from_millis(500);

/// What a process tells the log about the replicas of the log's primary.
#[derive(Clone, Copy, Default)]
pub(super) struct Replicas {
    pub online: usize,
    pub known: usize,
}

impl Replicas {
    /// How many must have a change. `counted` is the log's own count, which is negative until a
    /// member has told it.
    pub(super) fn needed(self, counted: i64) -> usize {
        usize::try_from(counted).unwrap_or(self.known)
    }
}

impl RedisStore {
    /// It reports none where nothing could be carried over to them, so that no writer waits for them.
    pub(super) async fn replicas(&self, connection: &Connection) -> Result<Replicas, Failure> {
        let primary = connection.primary_of(self.keys.head());
        let replicas = Replicas {
            online: primary.online_replicas(),
            known: primary.known_replicas(),
        };
        if replicas.known == 0 || !connection.knows_its_primaries() {
            return Ok(Replicas::default());
        }
        let run = run_of(connection);
        let known = self.has_wait.lock().filter(|&(tried, _)| tried == run);
        let has_wait = match known {
            Some((_, has_wait)) => has_wait,
            None => match primary.wait_for_replicas(0).await {
                Ok(_) => true,
                Err(Failure::Refused(_)) => false,
                Err(failure) => return Err(failure),
            },
        };
        *self.has_wait.lock() = Some((run, has_wait));
        Ok(if has_wait {
            replicas
        } else {
            Replicas::default()
        })
    }

    pub(super) async fn check_durability(
        &self,
        appended: &Appended,
    ) -> Result<Durability, Failure> {
        let connection = self.log_connection().await?;
        if run_of(&connection) != appended.run {
            return Ok(Durability::Lost);
        }
        let replicas = self.replicas(&connection).await?;
        let (verdict, counted, _) = ask(&connection, &self.keys.log, appended.stamp).await?;
        let primary = connection.primary_of(self.keys.head());
        Ok(match verdict {
            ..0 => Durability::Lost,
            0 if !primary.wait_for_replicas(replicas.needed(counted)).await? => Durability::AtRisk,
            _ => Durability::Safe,
        })
    }

    /// Starts a task that forgets the witnesses that have lapsed, once no replica lists them.
    pub(super) fn forget_lapsed_witnesses(&self, connection: &Arc<Connection>, replicas: Replicas) {
        let (connection, keys) = (Arc::clone(connection), Arc::clone(&self.keys));
        self.forgetting.start_if_idle(async move {
            let (_, counted, lapsed_ms) =
                ask(&connection, &keys.log, LogPosition::default()).await?;
            let (needed, primary) = (replicas.needed(counted), connection.primary_of(keys.head()));
            // `WAIT` holds up the socket, so it is not sent in vain.
            if needed == 0 || replicas.online >= needed && primary.wait_for_replicas(needed).await?
            {
                let mut forget = redis::cmd("ZREMRANGEBYSCORE");
                forget.arg(keys.witnesses()).arg("-inf").arg(lapsed_ms);
                connection.query::<()>(&forget).await?;
            } else {
                tokio::time::sleep(FORGET_RETRY).await;
            }
            Ok(())
        });
    }
}

async fn ask(
    connection: &Connection,
    keys: &[String],
    change: LogPosition,
) -> Result<(i64, i64, u64), Failure> {
    let mut call = begin(&WITNESSED, keys, connection);
    call.arg(change.epoch).arg(change.position);
    connection.run(&call).await
}
