//! Lets Redis know each cache and the shape of its keys.
//!
//! Two programs that write one row's key differently, say with its fields in another order, would
//! miss each other's invalidations. So the first shape that is used under a cache's name is the
//! cache's, and keys of a conflicting shape are refused (promise C6).

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::Seawall;
use crate::clock::Moment;
use crate::store::{Store, StoreResult};
use crate::{Error, KeyShape};

const FORMAT: u32 = 1;
/// How long a process relies on the registry having the shape of its keys.
const REGISTERED_FOR: Duration = Duration::from_secs(60);
/// How long it relies on any other answer, which the next process to register can change.
const UNREGISTERED_FOR: Duration = Duration::from_secs(1);
/// Processes that register at the same moment take turns, and each may have to try again.
const MOST_ATTEMPTS: usize = 10;

/// A cache that some process has built in this namespace. Made by [`Seawall::known_caches`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KnownCache {
    /// Its name.
    pub name: String,
    /// The shape of its keys, which is [`Unknown`](KeyShape::Unknown) until one has been used.
    pub key: KeyShape,
}

/// The stored form. See `docs/formats.md`.
#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    key: KeyShape,
}

/// What this process knows of one cache's registration.
pub(crate) struct Registration {
    cache: Arc<str>,
    /// The registered shape, and until when it can be relied on.
    known: RwLock<(KeyShape, Moment)>,
}

impl Registration {
    pub(super) fn new(cache: &Arc<str>) -> Self {
        Self {
            cache: Arc::clone(cache),
            known: RwLock::new((KeyShape::Unknown, Moment::PAST)),
        }
    }

    /// Makes the next check read the registry again.
    pub(crate) fn expire(&self) {
        self.known.write().1 = Moment::PAST;
    }

    /// Adds what `shape` shows to the registry, or fails if it conflicts with what is there.
    pub(crate) async fn register(&self, store: &dyn Store, shape: &KeyShape) -> Result<(), Error> {
        // While Redis is away nothing can be checked, and reads go on.
        let _ = self.update(store, shape, true).await;
        self.conflict(shape).map_or(Ok(()), Err)
    }

    /// For `memory://`, where the process's own knowledge is the whole registry.
    pub(crate) fn learn(&self, shape: &KeyShape) {
        if self.known.read().0 != *shape {
            let (known, _) = &mut *self.known.write();
            *known = known.merge(shape).unwrap_or_default();
        }
    }

    /// Whether the registry has to be read before a key of this shape can be judged.
    pub(super) fn is_outdated(&self, shape: &KeyShape, may_register: bool) -> bool {
        let (known, until) = &*self.known.read();
        let adds_to_it =
            || known != shape && known.merge(shape).is_some_and(|merged| merged != *known);
        *until <= Moment::soon() || (may_register && adds_to_it())
    }

    pub(super) async fn update(
        &self,
        store: &dyn Store,
        shape: &KeyShape,
        may_register: bool,
    ) -> StoreResult<()> {
        if !self.is_outdated(shape, may_register) {
            return Ok(());
        }
        Box::pin(self.refresh(store, shape, may_register))
            .await
            .inspect_err(|_| {
                // A Redis that keeps refusing must not cost each call a round trip.
                let (known, until) = &mut *self.known.write();
                *known = known.merge(shape).unwrap_or_else(|| known.clone());
                *until = Moment::now() + UNREGISTERED_FOR;
            })
    }

    pub(super) fn conflict(&self, shape: &KeyShape) -> Option<Error> {
        let (known, _) = &*self.known.read();
        if known == shape || known.merge(shape).is_some() {
            return None;
        }
        let cache = &self.cache;
        Some(Error::BadKey(format!(
            "the keys of the cache `{cache}` are {known}, but this one is {shape}. Give the new kind of key a \
             cache with another name, or run `seawall cache forget {cache}` once nothing uses the old kind"
        )))
    }

    async fn refresh(
        &self,
        store: &dyn Store,
        shape: &KeyShape,
        may_register: bool,
    ) -> StoreResult<()> {
        for _ in 0..MOST_ATTEMPTS {
            let stored = store.registration(&self.cache).await?;
            let known = decode(&stored).unwrap_or_default();
            let (known, lasts) = match known.merge(shape) {
                Some(merged) if merged == known && !stored.is_empty() => (known, REGISTERED_FOR),
                Some(key) if may_register => {
                    let record = Record {
                        format: FORMAT,
                        key,
                    };
                    let new = serde_json::to_vec(&record).unwrap_or_default();
                    if !store.swap_registration(&self.cache, &stored, &new).await? {
                        continue;
                    }
                    (record.key, REGISTERED_FOR)
                }
                _ => (known, UNREGISTERED_FOR),
            };
            let lasts = if known == KeyShape::Unknown {
                UNREGISTERED_FOR
            } else {
                lasts
            };
            *self.known.write() = (known, Moment::now() + lasts);
            break;
        }
        Ok(())
    }
}

fn decode(stored: &[u8]) -> Option<KeyShape> {
    let record: Record = serde_json::from_slice(stored).ok()?;
    (record.format == FORMAT).then_some(record.key)
}

impl Seawall {
    /// The caches that processes of this namespace have built, by name, whether or not one runs
    /// now. On `memory://` they are this handle's caches. Cancel safe.
    ///
    /// # Errors
    ///
    /// [`Error::Redis`] if Redis is away.
    pub async fn known_caches(&self) -> Result<Vec<KnownCache>, Error> {
        let Some(store) = self.coherence().store() else {
            let own =
                |(name, (registration, _)): (&Arc<str>, &(Arc<Registration>, _))| KnownCache {
                    name: name.to_string(),
                    key: registration.known.read().0.clone(),
                };
            return Ok(self.0.caches.lock().iter().map(own).collect());
        };
        let known = |(name, stored): (String, Vec<u8>)| KnownCache {
            name,
            key: decode(&stored).unwrap_or_default(),
        };
        Ok(store
            .registrations()
            .await
            .map_err(Error::Redis)?
            .into_iter()
            .map(known)
            .collect())
    }

    /// Clears a cache and removes it from [`known_caches`](Self::known_caches), so that its name
    /// can be used with another type of key. No process may use the old type any more.
    ///
    /// It is not cancel safe: call it again.
    ///
    /// # Errors
    ///
    /// [`Error::Redis`] or [`Error::Deferred`] if Redis is away, or [`Error::Closed`].
    pub async fn forget_cache(&self, cache: &crate::Invalidator) -> Result<(), Error> {
        if let Some(store) = self.coherence().store() {
            let forget = async {
                while !store
                    .swap_registration(&cache.cache, &store.registration(&cache.cache).await?, b"")
                    .await?
                {}
                Ok(())
            };
            forget.await.map_err(Error::Redis)?;
        }
        cache.clear().await
    }
}
