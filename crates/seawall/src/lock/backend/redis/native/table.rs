use std::collections::HashMap;

use redis::Value;

use super::format::{self, OPERATION_BYTES, Operation};
use crate::ConnectError;
use crate::address::Address;
use crate::lock::LockInfo;
use crate::lock::backend::Client;
use crate::lock::backend::batcher::Apply;
use crate::lock::backend::redis::store::Store;
use crate::lock::error::{LockError, Result};
use crate::redis::Script;

static APPLY: Script = Script::new(include_str!("apply.lua"));
static READ: Script = Script::new(include_str!("read.lua"));

/// The field for the hash's own state. No lock has an empty name.
const STATE_FIELD: &str = "";

/// The server's time, the cursor of a scan, and names with their stored claims.
type Page = (u64, u64, Vec<(String, Vec<Vec<u8>>)>);

/// The hash that holds a namespace's locks.
pub(super) struct Table {
    pub store: Store,
    client: Client,
    key: String,
}

impl Table {
    pub fn open(address: &Address, client: Client) -> Result<Self, ConnectError> {
        let key = format!("{}:locks:v1", client.namespace);
        let channel = format!("{key}:{}", client.id);
        let claims = client.claims.clone();
        let store = Store::open(address, &client, vec![channel], move |_, message| {
            format::read_grants(message).for_each(|(serial, grant)| claims.granted(serial, grant));
        })?;
        Ok(Self { store, client, key })
    }

    pub async fn read(&self, name: &str) -> Result<LockInfo> {
        let (_, mut locks) = self.read_page(name, 0).await?;
        Ok(locks.pop().unwrap_or_else(|| LockInfo::of(name, [])))
    }

    pub async fn read_all(&self) -> Result<Vec<LockInfo>> {
        let (mut cursor, mut all) = self.read_page("", 0).await?;
        while cursor != 0 {
            let (next, locks) = self.read_page("", cursor).await?;
            all.extend(locks);
            cursor = next;
        }
        Ok(all)
    }

    /// The names of up to `count` locks, picked at random.
    pub async fn sample(&self, count: usize) -> Result<Vec<String>> {
        let mut pick = redis::cmd("HRANDFIELD");
        let mut names: Vec<String> = self
            .store
            .link
            .query(pick.arg(&self.key).arg(count))
            .await?;
        names.retain(|name| name != STATE_FIELD);
        Ok(names)
    }

    async fn read_page(&self, name: &str, cursor: u64) -> Result<(u64, Vec<LockInfo>)> {
        let mut call = READ.call(&[&self.key]);
        let (now, cursor, page): Page = self.store.link.run(call.arg(name).arg(cursor)).await?;
        let locks = page.iter().map(|(name, queue)| {
            let claims = queue.iter().map(|stored| format::read_claim(stored));
            let claims = claims.collect::<Result<Vec<_>>>()?.into_iter();
            let live = claims.filter_map(|(expires, claim)| (expires > now).then_some(claim));
            Ok(LockInfo::of(name, live))
        });
        Ok((cursor, locks.collect::<Result<_>>()?))
    }
}

impl Apply for Table {
    type Operation = Operation;
    type Reply = Value;
    const LARGEST_BATCH: usize = 500;

    /// Carries out the operations in one script call, and returns a reply for each.
    async fn apply(&self, operations: &[Operation]) -> Result<Vec<Value>> {
        if operations.is_empty() {
            return Ok(Vec::new());
        }
        let mut fields = vec![STATE_FIELD];
        let mut positions = HashMap::with_capacity(operations.len());
        let mut packed = Vec::with_capacity(operations.len() * OPERATION_BYTES);
        for operation in operations {
            let position = *positions.entry(&*operation.name).or_insert_with(|| {
                fields.push(&operation.name);
                fields.len() as u16
            });
            operation.write(&self.client, position, &mut packed);
        }

        let connection = self.store.link.connection().await?;
        let header = format::header(&self.client, connection.run_id());
        let mut call = APPLY.call(&[&self.key]);
        call.arg(header).arg(packed).arg(fields);
        match connection.run(&call).await? {
            Value::Array(replies) if replies.len() == operations.len() => Ok(replies),
            _ => Err(LockError::malformed()),
        }
    }
}
