use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use redis::Value;

use super::layout::{self, Layout, REVOKED};
use super::pause::Pause;
use crate::lock::backend::Client;
use crate::lock::backend::batcher::Apply;
use crate::lock::backend::redis::store::{Store, share_out};
use crate::lock::engine::Claim;
use crate::lock::error::{LockError, Result};
use crate::lock::{ClaimInfo, LockMode};
use crate::redis::{Connection, Script};

static APPLY: Script = Script::new(include_str!("apply.lua"));
static REVOKE: Script = Script::new(include_str!("revoke.lua"));

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Verb {
    Queue = b'q',
    Try = b't',
    Release = b'x',
    Renew = b'n',
    Downgrade = b'd',
}

pub(super) struct Operation {
    pub verb: Verb,
    pub claim: Arc<Claim>,
    /// Whether this client is among those that a release will wake.
    pub listens: bool,
}

/// Locks that are each a key of their own.
pub(super) struct Keyspace {
    pub store: Store,
    pub client: Client,
    pub layout: Layout,
    pub is_cluster: bool,
    pub pause: Pause,
}

impl Keyspace {
    pub async fn holders(&self, name: &str) -> Result<Vec<ClaimInfo>> {
        let (link, key) = (&self.store.link, self.client.shared_name(name));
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
        let mut keys = vec![self.client.shared_name(name).into_owned()];
        if holders.iter().any(|holder| holder.mode == LockMode::Read) {
            keys.push(layout::timer_key(&keys[0], REVOKED));
        }
        let mut call = REVOKE.call(&keys);
        call.arg(REVOKED).arg(self.layout == Layout::Plain);
        match self.store.link.run(&call).await? {
            true => Ok(holders.len()),
            false => Err(LockError::Invalid(
                "the key has no TTL, so it may not be a lock: delete it yourself if it is",
            )),
        }
    }

    async fn call(
        &self,
        connection: &Connection,
        operations: &[Operation],
        pause: Duration,
    ) -> Result<Vec<Value>> {
        let owner_prefix = layout::owner_prefix(&self.client);
        let (mut keys, mut orders) = (Vec::new(), Vec::new());
        for Operation {
            verb,
            claim,
            listens,
        } in operations
        {
            let (key, mode) = (self.client.shared_name(&claim.name), claim.mode());
            orders.extend([
                *verb as u8,
                self.layout.letter(mode)?,
                b'0' + u8::from(*listens),
            ]);
            let turn = layout::turn_key(&key).map_or_else(|| key.clone(), Into::into);
            let timer = (mode == LockMode::Read)
                .then(|| layout::timer_key(&key, &format!("{owner_prefix}{}", claim.serial)));
            keys.extend([key, turn].into_iter().chain(timer.map(Into::into)));
        }
        let mut call = APPLY.call(&keys.iter().map(|key| key.as_bytes()).collect::<Vec<_>>());
        call.arg(self.lease_ms())
            .arg(owner_prefix)
            .arg(orders)
            .arg(self.is_cluster);
        call.arg(pause.as_millis() as u64);
        for operation in operations {
            call.arg(operation.claim.serial);
        }
        let replies = match operations.iter().all(|o| o.verb == Verb::Release) {
            true => connection.run(&call).await?,
            false => connection.run_confirmed(&call).await?,
        };
        match replies {
            Value::Array(replies) if replies.len() == operations.len() => Ok(replies),
            _ => Err(LockError::malformed()),
        }
    }

    fn lease_ms(&self) -> u64 {
        self.client.lease.length().as_millis() as u64
    }
}

impl Apply for Keyspace {
    type Operation = Operation;
    type Reply = Result<Value>;
    const LARGEST_BATCH: usize = 500;

    /// On a cluster each operation is a call of its own, and fails alone.
    async fn apply(&self, operations: &[Operation]) -> Result<Vec<Result<Value>>> {
        let connection = self.store.link.connection_or_degraded().await?;
        let pause = self.pause.left(&connection, &self.client).await?;
        let parts = operations.chunks(connection.keys_per_call(Self::LARGEST_BATCH));
        let calls = parts.map(
            async |part| match self.call(&connection, part, pause).await {
                Err(error) if error.is_transient() && !self.is_cluster => Err(error),
                replies => Ok(share_out(replies, part.len())),
            },
        );
        let calls: Vec<_> = calls.collect();
        Ok(try_join_all(calls).await?.concat())
    }
}
