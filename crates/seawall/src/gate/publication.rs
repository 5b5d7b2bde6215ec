//! A gate in Redis: a manifest, the filter in chunks, and the keys added since. See
//! `docs/formats.md`.
//!
//! No key falls between those parts:
//!
//! 1. The publisher begins the list of added keys; every later invalidation goes into it.
//! 2. It catches up with the log, so that its filter has every earlier one, and only then copies it.
//! 3. A reader has the log feed its empty filter first, and reads the list last.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::builder::FilterBuilder;
use super::filter::{Filter, MOST_BYTES, Shape};
use super::local_filter::LocalFilter;
use super::run_blocking;
use crate::clock::Moment;
use crate::coherence::{Coherence, LogSnapshot};
use crate::store::{Change, Claim, Claimed, Header, Lease, NewEntry, Store, StoreResult};
use crate::{BoxError, Codec, name};

const FORMAT: u32 = 1;
/// With its hash and Redis's header, a chunk of 1 MiB would take the allocator's next size: 1.25 MiB.
const CHUNK_BYTES: usize = 1024 * 1024 - 64;
/// After this the gate of a cache that nobody uses is gone; any other is published again.
const KEEP: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    /// Random. It heads the list of added keys, and seeds the chunks' checksums.
    publication: u64,
    shape: Shape,
    keys: u64,
    bytes: usize,
}

impl Manifest {
    /// The filter is allocated before its chunks are read, so its two sizes must agree.
    fn decode(codec: Codec, encoded: &[u8]) -> Option<Self> {
        let is_sound =
            |manifest: &Self| manifest.format == FORMAT && manifest.shape.fits(manifest.bytes);
        codec.decode(encoded).ok().filter(is_sound)
    }

    fn checksum(&self, index: u32, body: &[u8]) -> [u8; 8] {
        xxh3_64_with_seed(body, self.publication ^ u64::from(index)).to_be_bytes()
    }
}

/// The place in the store for one cache's gate.
pub(super) struct PublishedFilter<'a> {
    store: &'a Arc<dyn Store>,
    coherence: &'a Coherence,
    cache: &'a str,
    /// The name under which the manifest is an ordinary entry, with an empty key.
    gate: String,
    version: u32,
}

impl<'a> PublishedFilter<'a> {
    pub fn new(
        store: &'a Arc<dyn Store>,
        coherence: &'a Coherence,
        cache: &'a str,
        version: u32,
    ) -> Self {
        let gate = name::gate_of(cache);
        Self {
            store,
            coherence,
            cache,
            gate,
            version,
        }
    }

    pub async fn exists(&self) -> StoreResult<bool> {
        Ok(self.store.added_since(self.cache).await?.is_some())
    }

    pub async fn claim(&self, rejected: &[u8]) -> Result<Claimed, BoxError> {
        let claims = [Claim { key: b"", rejected }];
        let run = self.store.run().await?;
        let mut claimed = self.store.claim(run, &self.gate, &claims).await?;
        Ok(claimed.pop().ok_or("Redis gave no answer to a claim")?)
    }

    pub async fn log_snapshot(&self) -> StoreResult<LogSnapshot> {
        let run = self.store.run().await?;
        self.coherence
            .log_snapshot(&**self.store, run, &self.gate)
            .await
    }

    /// `snapshot` is from before the filter was last known to be complete.
    pub async fn publish(
        &self,
        filter: &Arc<Filter>,
        local_filter: &LocalFilter,
        lease: Lease,
        snapshot: LogSnapshot,
    ) -> Result<(), BoxError> {
        let publication = getrandom::u64().map_err(|cause| cause.to_string())?;
        self.store
            .begin_added(self.cache, publication, KEEP)
            .await?;
        self.coherence.caught_up(Moment::now()).await;
        if !local_filter.is_current(filter) {
            return Ok(());
        }

        let copied = Arc::clone(filter);
        let bytes = run_blocking(move || copied.to_bytes()).await;
        if bytes.len() > MOST_BYTES {
            return Err("the whitelist has over 2 GiB".into());
        }
        let manifest = Manifest {
            format: FORMAT,
            publication,
            shape: filter.shape,
            keys: filter.keys(),
            bytes: bytes.len(),
        };
        for (index, body) in (0..).zip(bytes.chunks(CHUNK_BYTES)) {
            let chunk = [&manifest.checksum(index, body), body].concat();
            self.store
                .write_chunk(self.cache, index, &chunk, KEEP)
                .await?;
        }

        let header = Header {
            codec: Some(Codec::Json),
            version: self.version,
            stamp: snapshot.stamp,
            loaded_at: snapshot.clock.server(Moment::now()),
            expires_at: u64::MAX,
            deadline: u64::MAX,
            ..Header::default()
        };
        let entry = NewEntry {
            bytes: header.with_value(&serde_json::to_vec(&manifest)?),
            keep: KEEP,
            tags: Vec::new(),
        };
        Ok(self.store.fill(lease, Some(entry)).await?)
    }

    /// Installs the filter of the manifest `entry`. Gives `None` if that is outdated, too small,
    /// incomplete or damaged.
    pub async fn download(&self, entry: &[u8], builder: &FilterBuilder) -> StoreResult<Option<()>> {
        let Some((header, manifest)) = self.read_manifest(entry, builder) else {
            return Ok(None);
        };
        // Before the check of the stamp: a `clear` is either seen there, or discards this filter.
        let filter = builder.local_filter.begin(manifest.shape).await;
        if !self.still_counts(&header).await? {
            return Ok(None);
        }
        let Some(bytes) = self.read_chunks(&manifest).await? else {
            return Ok(None);
        };
        let added = self
            .store
            .read_added(self.cache, manifest.publication)
            .await?;

        let filled = Arc::clone(&filter);
        let merged = run_blocking(move || {
            filled.merge(&bytes, manifest.keys)?;
            let added = Change::decode_all(&added?)?;
            added
                .iter()
                .flat_map(Change::keys)
                .for_each(|key| filled.add(key));
            Some(())
        });
        Ok(merged
            .await
            .inspect(|()| builder.local_filter.install(&filter)))
    }

    fn read_manifest(&self, entry: &[u8], builder: &FilterBuilder) -> Option<(Header, Manifest)> {
        let (header, encoded) = Header::decode(entry)?;
        let manifest = Manifest::decode(header.codec?, encoded)?;
        let is_ours = header.version == self.version;
        let is_large_enough = manifest.shape.covers(builder.design.shape(0))
            && !manifest.shape.is_overfull(builder.known_keys());
        (is_ours && is_large_enough).then_some((header, manifest))
    }

    /// A `clear` of the cache outdates its gate, and so does one of the gate alone.
    async fn still_counts(&self, header: &Header) -> StoreResult<bool> {
        let run = self.store.run().await?;
        for name in [self.cache, &self.gate] {
            let snapshot = self
                .coherence
                .log_snapshot(&**self.store, run, name)
                .await?;
            if header.stamp.is_before(snapshot.valid_from) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn read_chunks(&self, manifest: &Manifest) -> StoreResult<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        for index in 0..manifest.bytes.div_ceil(CHUNK_BYTES) as u32 {
            let chunk = self.store.read_chunk(self.cache, index).await?;
            match chunk.as_deref().and_then(<[u8]>::split_first_chunk) {
                Some((sum, body)) if *sum == manifest.checksum(index, body) => {
                    bytes.extend_from_slice(body);
                }
                _ => return Ok(None),
            }
        }
        Ok(Some(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_manifests_do_no_harm() {
        let sample = br#"{"format":1,"publication":2,"keys":3,"bytes":640,
            "shape":{"kind":"bloom","blocks":10,"capacity":300}}"#;
        let read = |bytes: &[u8]| Some(Filter::new(Manifest::decode(Codec::Json, bytes)?.shape));
        assert!(read(sample).is_some());
        crate::fuzz::survives(&[sample], read);
    }
}
