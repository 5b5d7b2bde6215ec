use std::fmt;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::{Arc, OnceLock};

use futures_util::{Stream, StreamExt};
use serde::Serialize;

use super::filter::Filter;
use crate::{AsKey, BoxError, key};

/// Takes the keys that a gate's scan finds.
pub struct KeySink<K> {
    scan_state: Arc<ScanState>,
    key: PhantomData<fn(K)>,
}

/// The part of a sink that doesn't know the type of the keys.
pub(super) struct ScanState {
    filter: Arc<Filter>,
    fault: OnceLock<&'static str>,
}

impl ScanState {
    pub fn new(filter: Arc<Filter>) -> Arc<Self> {
        let fault = OnceLock::new();
        Arc::new(Self { filter, fault })
    }

    /// Whether the filter has all that the scan gave, once the scan has returned.
    pub fn finish(self: Arc<Self>) -> Result<(), BoxError> {
        let still_adding = "the scan returned while its sink was still in use";
        let scan_state = Arc::into_inner(self).ok_or(still_adding)?;
        scan_state
            .fault
            .get()
            .map_or(Ok(()), |&fault| Err(fault.into()))
    }
}

impl<K> KeySink<K> {
    pub(super) fn new(scan_state: Arc<ScanState>) -> Self {
        let key = PhantomData;
        Self { scan_state, key }
    }

    /// Adds a key that exists.
    pub fn add<Q: AsKey<K> + ?Sized>(&self, key: &Q) {
        self.add_any(key);
    }

    /// Adds every key of a stream, such as that of sqlx's `fetch`.
    ///
    /// Not cancel safe: the keys that were not read are missing. A scan that drops this future must
    /// return an error, or the gate would deny them.
    ///
    /// # Errors
    ///
    /// The stream's first error.
    pub async fn add_all<E>(&self, keys: impl Stream<Item = Result<K, E>>) -> Result<(), E>
    where
        K: Serialize,
    {
        let mut keys = pin!(keys);
        while let Some(key) = keys.next().await {
            self.add_any(&key?);
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    fn add_any(&self, key: &(impl Serialize + ?Sized)) {
        // A key with no text form cannot be asked for either.
        if let Ok(None) = key::with_text(key, |text| self.scan_state.filter.add_scanned(text)) {
            let _ = self
                .scan_state
                .fault
                .set("a whitelist takes only integer keys");
        }
    }
}

impl<K> fmt::Debug for KeySink<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeySink").finish_non_exhaustive()
    }
}
