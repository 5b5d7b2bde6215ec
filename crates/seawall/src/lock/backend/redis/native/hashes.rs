//! The hashes that hold a namespace's locks, and the calls of `apply.lua` on them.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use foldhash::{HashMap, HashMapExt};
use futures_util::future::{join_all, try_join_all};
use redis::Value;
use tokio::sync::SetOnce;
use xxhash_rust::xxh3::xxh3_64;

use super::client_id::client_id;
use super::format::{self, OPERATION_BYTES, Operation};
use crate::lock::backend::Client;
use crate::lock::backend::batch_sender::Apply;
use crate::lock::backend::redis::link::{KeyTtl, LockLink, PerConnection, Settings};
use crate::lock::backend::redis::reply::{integer, per_operation};
use crate::lock::error::{LockError, Result};
use crate::lock::lease::LeaseTime;
use crate::redis::{Connection, Script};

static APPLY: Script = Script::new(include_str!("apply.lua"));

/// The field for the hash's own state. No lock has an empty name.
const STATE_FIELD: &str = "";

/// Enough to spread over a cluster's primaries, and few enough that operations still share calls.
const HASHES_ON_A_CLUSTER: usize = 16;

pub(super) struct Hash {
    pub key: String,
    /// Where this client's next sweep of the hash begins.
    pub sweep_cursor: AtomicU64,
    pub client_id: String,
}

pub(super) struct Hashes {
    pub link: LockLink,
    pub all: Vec<Hash>,
    /// Set for a while on a connection whose server is known to have taken over with every lock.
    pub lost_nothing: PerConnection<()>,
    pub first_connection_checked: SetOnce<()>,
}

impl Hashes {
    pub fn open(settings: Settings, client: Client) -> Self {
        let key = format!("{}:locks:v1", client.namespace);
        let keys = match settings.server.is_cluster() {
            true => (0..HASHES_ON_A_CLUSTER)
                .map(|n| format!("{key}:{n}"))
                .collect(),
            false => vec![key],
        };
        let hash = |key: String| Hash {
            client_id: client_id(&key, &client.id),
            sweep_cursor: AtomicU64::new(0),
            key,
        };
        let all: Vec<_> = keys.into_iter().map(hash).collect();
        let channels = all
            .iter()
            .map(|hash| format!("{}:{}", hash.key, hash.client_id));

        let (claims, server) = (client.claims.clone(), settings.server.clone());
        let on_message = move |_: &[u8], message: &[u8]| {
            for (serial, grant) in format::read_grants(message) {
                // A primary that has been replaced without knowing it still sends grants.
                match server.can_fail_over() {
                    true => claims.wake(serial),
                    false => claims.grant(serial, grant),
                }
            }
        };
        let link = LockLink::open(
            settings,
            client,
            KeyTtl::None,
            channels.collect(),
            on_message,
        );
        Self {
            link,
            all,
            lost_nothing: PerConnection::default(),
            first_connection_checked: SetOnce::new(),
        }
    }

    pub fn hash_of(&self, name: &str) -> &Hash {
        &self.all[self.index_of(name)]
    }

    /// Writes the state field of every hash.
    ///
    /// A replica pauses grants after its promotion only if it has the hash, so the hash should not
    /// wait for the first lock.
    pub async fn store_states(&self, connection: &Connection) -> Result<()> {
        let store = |hash| self.call(connection, hash, self.link.client.lease, [].iter());
        try_join_all(self.all.iter().map(store)).await.map(drop)
    }

    fn index_of(&self, name: &str) -> usize {
        (xxh3_64(name.as_bytes()) % self.all.len() as u64) as usize
    }

    async fn call(
        &self,
        connection: &Connection,
        hash: &Hash,
        lease: LeaseTime,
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
            operation.write(&hash.client_id, position, &mut packed);
        }

        let lost_nothing = self.lost_nothing.get(connection).is_some();
        let mut call = APPLY.call(&[&hash.key]);
        call.arg(format::header(&self.link, connection, lease, lost_nothing))
            .arg(packed)
            .arg(fields);
        let Value::Array(mut replies) = connection.run_confirmed(&call).await? else {
            return Err(LockError::malformed());
        };
        if replies.len() > count
            && let Some(micros) = replies.pop().as_ref().and_then(integer)
        {
            self.link
                .pause_notice
                .record(Duration::from_micros(micros.unsigned_abs()));
        }
        (replies.len() == count)
            .then_some(replies)
            .ok_or_else(LockError::malformed)
    }

    /// Makes a call for each hash and lease among the operations. Each call fails alone.
    pub async fn call_each(
        &self,
        connection: &Connection,
        operations: &[Operation],
    ) -> Vec<Result<Value>> {
        let mut groups = BTreeMap::<_, Vec<usize>>::new();
        for (at, Operation { name, lease, .. }) in operations.iter().enumerate() {
            groups
                .entry((self.index_of(name), *lease))
                .or_default()
                .push(at);
        }
        let calls = groups.into_iter().map(async |((hash, lease), members)| {
            let group = members.iter().map(|&at| &operations[at]);
            let replies = self.call(connection, &self.all[hash], lease, group).await;
            per_operation(replies, members.len())
                .into_iter()
                .zip(members)
        });
        let mut replies: Vec<_> = join_all(calls).await.into_iter().flatten().collect();
        replies.sort_unstable_by_key(|(_, at)| *at);
        replies.into_iter().map(|(reply, _)| reply).collect()
    }
}

impl Apply for Hashes {
    type Operation = Operation;
    type Reply = Result<Value>;
    const LARGEST_BATCH: usize = 500;

    async fn apply(&self, operations: &[Operation]) -> Result<Vec<Result<Value>>> {
        let connection = self.link.link.connection_or_degraded().await?;
        if let ([hash], [first, ..]) = (&self.all[..], operations)
            && operations.iter().all(|other| other.lease == first.lease)
        {
            let replies = self
                .call(&connection, hash, first.lease, operations.iter())
                .await?;
            return Ok(replies.into_iter().map(Ok).collect());
        }
        Ok(Box::pin(self.call_each(&connection, operations)).await)
    }
}
