use std::collections::BTreeMap;

use async_trait::async_trait;
use redis::cmd;

use super::{RedisStore, shared};
use crate::redis::Script;
use crate::store::{Registry, StoreResult};

static REGISTER: Script = Script::new(include_str!("register.lua"));

#[async_trait]
impl Registry for RedisStore {
    async fn registration(&self, cache: &str) -> StoreResult<Vec<u8>> {
        let mut command = cmd("HGET");
        command.arg(self.keys.registry()).arg(cache);
        let found: Option<Vec<u8>> = self.data.query(&command).await.map_err(shared)?;
        Ok(found.unwrap_or_default())
    }

    async fn registrations(&self) -> StoreResult<BTreeMap<String, Vec<u8>>> {
        let mut command = cmd("HGETALL");
        command.arg(self.keys.registry());
        self.data.query(&command).await.map_err(shared)
    }

    async fn swap_registration(&self, cache: &str, old: &[u8], new: &[u8]) -> StoreResult<bool> {
        let mut call = REGISTER.call(&[self.keys.registry()]);
        call.arg(cache).arg(old).arg(new);
        self.data.run(&call).await.map_err(shared)
    }
}
