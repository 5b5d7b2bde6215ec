//! The parts of the store that only keep what they are given: gates, the registry and reports.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;

use super::{MemoryStore, name};
use crate::clock::Moment;
use crate::store::{Gates, Member, Registry, ReportStore, StoreResult};

/// Each report under its writer's name, with when it was written and how long it is kept.
#[derive(Default)]
pub(super) struct Reports(BTreeMap<String, (Vec<u8>, Moment, Duration)>);

impl Reports {
    fn write(&mut self, writer: &str, report: &[u8], keep: Duration) {
        self.0
            .insert(writer.to_owned(), (report.to_vec(), Moment::now(), keep));
    }

    fn list(&mut self) -> Vec<(Duration, Vec<u8>)> {
        self.0
            .retain(|_, (_, written, keep)| written.elapsed() < *keep);
        self.0
            .values()
            .map(|(report, written, _)| (written.elapsed(), report.clone()))
            .collect()
    }
}

impl MemoryStore {
    async fn get(&self, name: Vec<u8>) -> StoreResult<Option<Vec<u8>>> {
        self.client
            .call(|server| server.data.get(&name).cloned())
            .await
    }

    async fn set(&self, name: Vec<u8>, value: &[u8], keep: Duration) -> StoreResult<()> {
        self.client
            .call(|server| server.data.set(name, value.to_vec(), keep))
            .await
    }
}

#[async_trait]
impl Gates for MemoryStore {
    async fn begin_added(&self, cache: &str, publication: u64, keep: Duration) -> StoreResult<()> {
        self.set(name("added", cache, b""), &publication.to_be_bytes(), keep)
            .await
    }

    async fn added_since(&self, cache: &str) -> StoreResult<Option<u64>> {
        let list = self.get(name("added", cache, b"")).await?;
        Ok(list.and_then(|list| Some(u64::from_be_bytes(*list.first_chunk()?))))
    }

    async fn read_added(&self, cache: &str, publication: u64) -> StoreResult<Option<Vec<u8>>> {
        let list = self.get(name("added", cache, b"")).await?;
        Ok(list.and_then(|list| Some(list.strip_prefix(&publication.to_be_bytes())?.to_vec())))
    }

    async fn write_chunk(
        &self,
        cache: &str,
        index: u32,
        chunk: &[u8],
        keep: Duration,
    ) -> StoreResult<()> {
        self.set(name("chunk", cache, &index.to_be_bytes()), chunk, keep)
            .await
    }

    async fn read_chunk(&self, cache: &str, index: u32) -> StoreResult<Option<Vec<u8>>> {
        self.get(name("chunk", cache, &index.to_be_bytes())).await
    }
}

#[async_trait]
impl Registry for MemoryStore {
    async fn registration(&self, cache: &str) -> StoreResult<Vec<u8>> {
        Ok(self
            .registrations()
            .await?
            .remove(cache)
            .unwrap_or_default())
    }

    async fn registrations(&self) -> StoreResult<BTreeMap<String, Vec<u8>>> {
        self.client
            .call(|server| server.data.registry.clone())
            .await
    }

    async fn swap_registration(&self, cache: &str, old: &[u8], new: &[u8]) -> StoreResult<bool> {
        let swap = |registry: &mut BTreeMap<String, Vec<u8>>| {
            let is_unchanged = registry.get(cache).map_or(&[][..], Vec::as_slice) == old;
            if is_unchanged {
                registry.remove(cache);
                registry.extend((!new.is_empty()).then(|| (cache.to_owned(), new.to_vec())));
            }
            is_unchanged
        };
        self.client
            .call(|server| swap(&mut server.data.registry))
            .await
    }
}

#[async_trait]
impl ReportStore for MemoryStore {
    async fn write_report(&self, report: &[u8], keep: Duration) -> StoreResult<()> {
        let process = &self.client.process;
        self.client
            .call(|server| server.data.reports.write(process, report, keep))
            .await
    }

    async fn reports(&self) -> StoreResult<Vec<(Duration, Vec<u8>)>> {
        self.client.call(|server| server.data.reports.list()).await
    }

    async fn members(&self) -> StoreResult<Vec<Member>> {
        self.client.call(|server| server.log().list_members()).await
    }

    async fn write_follower(&self, id: &str, report: &[u8], keep: Duration) -> StoreResult<()> {
        self.client
            .call(|server| server.data.followers.write(id, report, keep))
            .await
    }

    async fn remove_follower(&self, id: &str) -> StoreResult<()> {
        self.client
            .call(|server| drop(server.data.followers.0.remove(id)))
            .await
    }

    async fn followers(&self) -> StoreResult<Vec<(Duration, Vec<u8>)>> {
        self.client
            .call(|server| server.data.followers.list())
            .await
    }
}
