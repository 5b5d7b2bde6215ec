use foldhash::{HashMap, HashMapExt};
use futures_util::future::{join_all, try_join_all};
use redis::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::format::{self, OPERATION_BYTES, Operation};
use crate::ConnectError;
use crate::lock::LockInfo;
use crate::lock::backend::Client;
use crate::lock::backend::batcher::Apply;
use crate::lock::backend::redis::store::{Keys, Store, share_out};
use crate::lock::error::{LockError, Result};
use crate::redis::{Script, Server};

static APPLY: Script = Script::new(include_str!("apply.lua"));
static READ: Script = Script::new(include_str!("read.lua"));

/// The field for the hash's own state. No lock has an empty name.
const STATE_FIELD: &str = "";

/// Few enough for batches to stay batches, and enough to spread over a cluster's primaries.
const HASHES_ON_A_CLUSTER: usize = 16;

/// The server's time, the cursor of a scan, and names with their stored claims.
type Page = (u64, u64, Vec<(String, Vec<Vec<u8>>)>);

/// The hashes that hold a namespace's locks.
pub(super) struct Table {
    pub store: Store,
    client: Client,
    keys: Vec<String>,
    server: Server,
}

impl Table {
    pub fn open(server: &Server, client: Client) -> Self {
        let key = format!("{}:locks:v1", client.namespace);
        let keys: Vec<_> = match server.is_cluster() {
            true => (0..HASHES_ON_A_CLUSTER)
                .map(|n| format!("{key}:{n}"))
                .collect(),
            false => vec![key],
        };
        let channels = keys.iter().map(|key| format!("{key}:{}", client.id));
        let (claims, sender) = (client.claims.clone(), server.clone());
        let store = Store::open(
            server,
            &client,
            Keys::Lasting,
            channels.collect(),
            move |_, message| {
                for (serial, grant) in format::read_grants(message) {
                    // A primary that has been replaced without knowing it still sends grants.
                    match sender.can_fail_over() {
                        true => claims.hint(serial),
                        false => claims.granted(serial, grant),
                    }
                }
            },
        );
        Self {
            store,
            client,
            keys,
            server: server.clone(),
        }
    }

    pub async fn established(&self) -> Result<(), ConnectError> {
        self.store.established().await?;
        if self.server.can_fail_over() {
            // A replica pauses grants after its promotion only if it has the hash, so the hash
            // should not wait for the first lock. A client that may only read goes on without.
            join_all(self.keys.iter().map(|key| self.apply_in(key, [].iter()))).await;
        }
        Ok(())
    }

    fn hash_of(&self, name: &str) -> usize {
        (xxh3_64(name.as_bytes()) % self.keys.len() as u64) as usize
    }

    async fn apply_in(
        &self,
        key: &str,
        operations: impl ExactSizeIterator<Item = &Operation>,
    ) -> Result<Vec<Value>> {
        let count = operations.len();
        let mut fields = Vec::with_capacity(count + 1);
        fields.push(STATE_FIELD);
        let mut positions = HashMap::with_capacity(count);
        let mut packed = Vec::with_capacity(count * OPERATION_BYTES);
        for operation in operations {
            let position = *positions.entry(&*operation.name).or_insert_with(|| {
                fields.push(&operation.name);
                fields.len() as u16
            });
            operation.write(&self.client, position, &mut packed);
        }

        let connection = self.store.link.connection_or_degraded().await?;
        let header = format::header(&self.client, &connection);
        let mut call = APPLY.call(&[key]);
        call.arg(header).arg(packed).arg(fields);
        match connection.run_confirmed(&call).await? {
            Value::Array(replies) if replies.len() == count => Ok(replies),
            _ => Err(LockError::malformed()),
        }
    }

    pub async fn read(&self, name: &str) -> Result<LockInfo> {
        let (_, mut locks) = self
            .read_page(&self.keys[self.hash_of(name)], name, 0)
            .await?;
        Ok(locks.pop().unwrap_or_else(|| LockInfo::of(name, [])))
    }

    pub async fn read_all(&self) -> Result<Vec<LockInfo>> {
        let hashes = try_join_all(self.keys.iter().map(|key| self.read_hash(key))).await?;
        Ok(hashes.into_iter().flatten().collect())
    }

    async fn read_hash(&self, key: &str) -> Result<Vec<LockInfo>> {
        let (mut cursor, mut all) = self.read_page(key, "", 0).await?;
        while cursor != 0 {
            let (next, locks) = self.read_page(key, "", cursor).await?;
            all.extend(locks);
            cursor = next;
        }
        Ok(all)
    }

    /// The names of up to `count` locks, picked at random.
    pub async fn sample(&self, count: usize) -> Result<Vec<String>> {
        let picks = self.keys.iter().map(async |key| {
            let mut pick = redis::cmd("HRANDFIELD");
            pick.arg(key).arg(count / self.keys.len());
            self.store.link.query::<Vec<String>>(&pick).await
        });
        let mut names = try_join_all(picks).await?.concat();
        names.retain(|name| name != STATE_FIELD);
        Ok(names)
    }

    async fn read_page(&self, key: &str, name: &str, cursor: u64) -> Result<(u64, Vec<LockInfo>)> {
        let mut call = READ.call(&[key]);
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
    type Reply = Result<Value>;
    const LARGEST_BATCH: usize = 500;

    /// Makes one script call for each hash. On a cluster each call fails alone.
    async fn apply(&self, operations: &[Operation]) -> Result<Vec<Result<Value>>> {
        if let [only] = &self.keys[..] {
            let replies = self.apply_in(only, operations.iter()).await?;
            return Ok(replies.into_iter().map(Ok).collect());
        }
        let mut parts = vec![Vec::new(); self.keys.len()];
        let hashes: Vec<_> = operations.iter().map(|o| self.hash_of(&o.name)).collect();
        for (operation, &hash) in operations.iter().zip(&hashes) {
            parts[hash].push(operation);
        }
        let calls = self.keys.iter().zip(&parts).map(async |(key, part)| {
            let replies = match part.is_empty() {
                true => Ok(Vec::new()),
                false => self.apply_in(key, part.iter().copied()).await,
            };
            share_out(replies, part.len()).into_iter()
        });
        let mut replies = join_all(calls).await;
        let in_order = hashes.into_iter().filter_map(|hash| replies[hash].next());
        Ok(in_order.collect())
    }
}
