//! The task that gets this process a filter: from Redis if one is published, or else by a scan
//! that it makes for the whole fleet, under a lease.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{sleep, timeout};

use super::filter::{Design, Filter};
use super::local_filter::LocalFilter;
use super::publication::PublishedFilter;
use super::sink::ScanState;
use crate::BoxError;
use crate::backoff::Backoff;
use crate::coherence::Coherence;
use crate::store::{Claimed, Lease, identity};

/// How often it looks whether the filter is overfull, or gone from Redis.
const ROUND: Duration = Duration::from_secs(1);
/// Lets a burst of `clear`s end before a scan begins.
const DEBOUNCE: Duration = Duration::from_millis(50);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A scan that hangs holds the lease, and so keeps every process's gate open.
const LONGEST_SCAN: Duration = Duration::from_secs(60 * 60);

pub(super) type Scan =
    Box<dyn Fn(Arc<ScanState>) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;

pub(super) struct FilterBuilder {
    pub cache: Arc<str>,
    pub version: u32,
    pub design: Design,
    pub scan: Scan,
    pub local_filter: Arc<LocalFilter>,
    pub coherence: Arc<Coherence>,
}

impl FilterBuilder {
    pub async fn run(self) {
        self.coherence.first_sync().await;
        let mut opened = self.local_filter.opened.subscribe();
        loop {
            opened.mark_unchanged();
            tokio::select! {
                () = self.make_rounds() => {}
                _ = opened.changed() => sleep(DEBOUNCE).await,
                () = self.coherence.closed() => return,
            }
        }
    }

    async fn make_rounds(&self) {
        let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        loop {
            match self.make_round().await {
                Ok(()) => {
                    backoff.reset();
                    sleep(ROUND).await;
                }
                Err(_) if self.coherence.is_cut_off() => sleep(FIRST_PAUSE).await,
                Err(cause) => {
                    tracing::warn!(cache = &*self.cache, %cause, "cannot build or share the gate");
                    backoff.wait().await;
                }
            }
        }
    }

    async fn make_round(&self) -> Result<(), BoxError> {
        let good = self
            .local_filter
            .current()
            .filter(|filter| !filter.is_overfull());
        let Some(store) = self.coherence.store() else {
            return match good {
                Some(_) => Ok(()),
                None => self.scan().await.map(drop),
            };
        };
        let published = PublishedFilter::new(store, &self.coherence, &self.cache, self.version);

        let mut rejected = Vec::new();
        let lease: Lease = loop {
            if good.is_some() && published.exists().await? {
                return Ok(());
            }
            match published.claim(&rejected).await? {
                Claimed::Lease(lease) => break lease,
                Claimed::Busy(wait) => drop(wait.ended().await),
                Claimed::Unreachable(cause) => return Err(cause.into()),
                Claimed::Entry(entry) => {
                    if good.is_none() && published.download(&entry, self).await?.is_some() {
                        return Ok(());
                    }
                    rejected = identity(&entry).to_vec();
                }
            }
        };

        let snapshot = published.log_snapshot().await?;
        // What Redis has lost can be put back from memory, without a scan.
        let filter = match good {
            Some(filter) => filter,
            None => self.scan().await?,
        };
        published
            .publish(&filter, &self.local_filter, lease, snapshot)
            .await
    }

    /// Scans beside the old filter, and installs the new one.
    async fn scan(&self) -> Result<Arc<Filter>, BoxError> {
        let mut keys = self.known_keys();
        loop {
            let filter = self.local_filter.begin(self.design.shape(keys)).await;
            let scan_state = ScanState::new(Arc::clone(&filter));
            let scan = AssertUnwindSafe(async { (self.scan)(Arc::clone(&scan_state)).await });
            timeout(LONGEST_SCAN, scan.catch_unwind())
                .await
                .map_err(|_| "the scan took over an hour")?
                .map_err(|_| "the scan panicked")??;
            scan_state.finish()?;

            self.local_filter.install(&filter);
            keys = filter.keys();
            tracing::info!(cache = &*self.cache, keys, "built the gate");
            if !filter.is_overfull() {
                return Ok(filter);
            }
        }
    }

    pub fn known_keys(&self) -> u64 {
        self.local_filter
            .current()
            .map_or(0, |filter| filter.keys())
    }
}
