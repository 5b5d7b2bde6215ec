//! Deletes the entries that a `clear` or a loss of data has outdated, and that would never expire.

use std::time::Duration;

use super::Coherence;
use crate::name;
use crate::store::{Claim, Claimed, Header, NewEntry, StoreResult, identity};

/// How long the store remembers that it has been swept.
const MARK_KEPT: Duration = Duration::from_secs(30 * 24 * 60 * 60);

impl Coherence {
    /// One process sweeps under a lease, and leaves an entry whose stamp shows the others that it has.
    pub(crate) async fn sweep_store(&self, cache: &str) -> StoreResult<()> {
        let Some(store) = self.store.as_deref() else {
            return Ok(());
        };
        let (mark, mut rejected) = (name::sweep_of(cache), Vec::new());
        loop {
            let snapshot = self.current_snapshot(store, cache).await?;
            let claim = Claim {
                key: b"",
                rejected: &rejected,
            };
            match store.claim(snapshot.run, &mark, &[claim]).await?.pop() {
                Some(Claimed::Lease(lease)) => {
                    store.delete_outdated(cache, snapshot.valid_from).await?;
                    let header = Header {
                        stamp: snapshot.valid_from,
                        ..Header::default()
                    };
                    let entry = NewEntry {
                        bytes: header.with_value(&[]),
                        keep: MARK_KEPT,
                        tags: Vec::new(),
                    };
                    return store.fill(lease, Some(entry)).await;
                }
                Some(Claimed::Unreachable(cause)) => return Err(cause),
                Some(Claimed::Busy(lease)) => drop(lease.ended().await),
                Some(Claimed::Entry(entry))
                    if Header::stamp_of(&entry)
                        .is_none_or(|stamp| stamp.is_before(snapshot.valid_from)) =>
                {
                    rejected = identity(&entry).to_vec();
                }
                _ => return Ok(()),
            }
        }
    }
}
