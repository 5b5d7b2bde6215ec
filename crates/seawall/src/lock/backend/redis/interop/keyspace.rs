//! The calls of the scripts on locks that are each a key of their own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use redis::Value;

use super::layout::{self, Layout, REVOKED};
use super::pause::Pause;
use crate::lock::backend::batch_sender::Apply;
use crate::lock::backend::redis::link::LockLink;
use crate::lock::backend::redis::reply::per_operation;
use crate::lock::claim::Claim;
use crate::lock::error::{LockError, Result};
use crate::lock::info::{ClaimInfo, LockMode};
use crate::redis::{Connection, Script};

static APPLY: Script = Script::new(include_str!("apply.lua"));
static REVOKE: Script = Script::new(include_str!("revoke.lua"));

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Action {
    Queue = b'q',
    Try = b't',
    Release = b'x',
    Renew = b'n',
    Downgrade = b'd',
}

pub(super) struct Operation {
    pub action: Action,
    pub claim: Arc<Claim>,
    /// Whether other claims of this client wait for the lock, so that it counts among the subscribers.
    pub is_subscribed: bool,
}

pub(super) struct Keyspace {
    pub link: LockLink,
    pub layout: Layout,
    pub pause: Pause,
}

impl Keyspace {
    pub async fn holders(&self, name: &str) -> Result<Vec<ClaimInfo>> {
        let (link, key) = (&self.link.link, self.link.client.shared_name(name));
        if self.layout == Layout::Plain {
            let owner: Option<Vec<u8>> = link.query(redis::cmd("GET").arg(&*key)).await?;
            let describe =
                |owner| layout::describe(&String::from_utf8_lossy(owner), LockMode::Mutex);
            return Ok(owner.as_deref().map(describe).into_iter().collect());
        }
        let mut fields: HashMap<String, Value> =
            link.query(redis::cmd("HGETALL").arg(&*key)).await?;
        let is_rwlock = fields.remove("mode").is_some();
        let holders = fields
            .keys()
            .map(|field| match field.strip_suffix(":write") {
                Some(owner) => layout::describe(owner, LockMode::Write),
                None if is_rwlock => layout::describe(field, LockMode::Read),
                None => layout::describe(field, LockMode::Mutex),
            });
        Ok(holders.collect())
    }

    pub async fn revoke(&self, name: &str) -> Result<usize> {
        let holders = self.holders(name).await?;
        if holders.is_empty() {
            return Ok(0);
        }
        let mut keys = vec![self.link.client.shared_name(name).into_owned()];
        if holders.iter().any(|holder| holder.mode == LockMode::Read) {
            keys.push(layout::timer_key(&keys[0], REVOKED));
        }
        let mut call = REVOKE.call(&keys);
        call.arg(REVOKED).arg(self.layout == Layout::Plain);
        match self.link.link.run(&call).await? {
            true => Ok(holders.len()),
            false => Err(LockError::Invalid(
                "the key has no TTL, so it may not be a lock: delete it yourself if it is",
            )),
        }
    }

    /// Sends operations that have the same lease. There must be at least one.
    async fn call(
        &self,
        connection: &Connection,
        operations: &[Operation],
        pause: Duration,
    ) -> Result<Vec<Value>> {
        let owner_prefix = layout::owner_prefix(&self.link.client);
        let (mut keys, mut letters) = (Vec::new(), Vec::new());
        for Operation {
            action,
            claim,
            is_subscribed,
        } in operations
        {
            let (key, mode) = (self.link.client.shared_name(&claim.name), claim.mode());
            letters.extend([
                *action as u8,
                self.layout.letter(mode)?,
                b'0' + u8::from(*is_subscribed),
            ]);
            let priority = layout::priority_key(&key).map_or_else(|| key.clone(), Into::into);
            let timer = (mode == LockMode::Read)
                .then(|| layout::timer_key(&key, &format!("{owner_prefix}{}", claim.serial)));
            keys.extend([key, priority].into_iter().chain(timer.map(Into::into)));
        }
        let mut call = APPLY.call(&keys.iter().map(|key| key.as_bytes()).collect::<Vec<_>>());
        call.arg(operations[0].claim.lease().length().as_millis() as u64)
            .arg(owner_prefix)
            .arg(letters)
            .arg(self.link.settings.server.is_cluster());
        call.arg(pause.as_millis() as u64);
        for operation in operations {
            call.arg(operation.claim.serial);
        }
        let replies = match operations.iter().all(|o| o.action == Action::Release) {
            true => connection.run(&call).await?,
            false => connection.run_confirmed(&call).await?,
        };
        match replies {
            Value::Array(replies) if replies.len() == operations.len() => Ok(replies),
            _ => Err(LockError::malformed()),
        }
    }
}

impl Apply for Keyspace {
    type Operation = Operation;
    type Reply = Result<Value>;
    const LARGEST_BATCH: usize = 500;

    /// On a sharded server each operation is a call of its own, and fails alone.
    async fn apply(&self, operations: &[Operation]) -> Result<Vec<Result<Value>>> {
        let connection = self.link.link.connection_or_degraded().await?;
        let leases = operations.iter().map(|operation| operation.claim.lease());
        let longest = leases.max().unwrap_or(self.link.client.lease);
        let pause = self
            .pause
            .time_left(&self.link, &connection, longest)
            .await?;
        let keys_per_call = connection.keys_per_call(Self::LARGEST_BATCH);
        let same_lease = operations.chunk_by(|a, b| a.claim.lease() == b.claim.lease());
        let parts = same_lease.flat_map(|run| run.chunks(keys_per_call));
        let calls = parts.map(
            async |part| match self.call(&connection, part, pause).await {
                Err(error) if error.is_transient() && !connection.is_sharded() => Err(error),
                replies => Ok(per_operation(replies, part.len())),
            },
        );
        let calls: Vec<_> = calls.collect();
        Ok(try_join_all(calls).await?.concat())
    }
}
