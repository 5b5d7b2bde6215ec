use std::time::Duration;

use async_trait::async_trait;
use redis::cmd;

use super::{RedisStore, shared};
use crate::store::{Gates, StoreResult};

#[async_trait]
impl Gates for RedisStore {
    async fn begin_added(&self, cache: &str, publication: u64, keep: Duration) -> StoreResult<()> {
        let key = self.keys.added(cache);
        self.set(key.as_bytes(), &publication.to_be_bytes(), keep)
            .await
    }

    async fn added_since(&self, cache: &str) -> StoreResult<Option<u64>> {
        let mut command = cmd("GETRANGE");
        command.arg(self.keys.added(cache)).arg(0).arg(7);
        let head: Vec<u8> = self.data.query(&command).await.map_err(shared)?;
        Ok(head.try_into().ok().map(u64::from_be_bytes))
    }

    async fn read_added(&self, cache: &str, publication: u64) -> StoreResult<Option<Vec<u8>>> {
        let list = self.get(self.keys.added(cache).as_bytes()).await?;
        let head = publication.to_be_bytes();
        Ok(list.and_then(|list| Some(list.strip_prefix(&head)?.to_vec())))
    }

    async fn write_chunk(
        &self,
        cache: &str,
        index: u32,
        chunk: &[u8],
        keep: Duration,
    ) -> StoreResult<()> {
        self.set(&self.keys.chunk(cache, index), chunk, keep).await
    }

    async fn read_chunk(&self, cache: &str, index: u32) -> StoreResult<Option<Vec<u8>>> {
        self.get(&self.keys.chunk(cache, index)).await
    }
}

impl RedisStore {
    async fn set(&self, key: &[u8], value: &[u8], keep: Duration) -> StoreResult<()> {
        let mut command = cmd("SET");
        command.arg(key).arg(value).arg("PX").arg(keep.as_millis());
        self.data.query(&command).await.map_err(shared)
    }

    async fn get(&self, key: &[u8]) -> StoreResult<Option<Vec<u8>>> {
        self.data.query(cmd("GET").arg(key)).await.map_err(shared)
    }
}
