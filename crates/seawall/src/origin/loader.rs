//! The user's loaders, without their types.

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::Error;
use crate::codec::AnyValue;
use crate::key::SharedKey;

/// One key's value, or `None` if it does not exist.
pub(crate) type Row = Result<Option<AnyValue>, Error>;
type Query = BoxFuture<'static, Row>;
type BatchQuery = BoxFuture<'static, Result<Vec<(SharedKey, AnyValue)>, Error>>;
type SingleLoader = Box<dyn Fn(&SharedKey, Option<AnyValue>) -> Query + Send + Sync>;
type BatchLoader = Box<dyn Fn(&[SharedKey]) -> BatchQuery + Send + Sync>;

pub(crate) enum Loader {
    /// It takes a key, and the key's expired value if it has asked for that.
    Single(SingleLoader),
    Batched(BatchLoader),
}

impl Loader {
    /// Returns a row for each key. A loader of single keys must be given exactly one.
    pub(super) async fn query(
        &self,
        keys: &[SharedKey],
        expired: Option<AnyValue>,
    ) -> Result<Vec<Row>, Error> {
        match self {
            Self::Single(load) => Ok(vec![Ok(load(&keys[0], expired).await?)]),
            Self::Batched(load) => {
                // An invalidated key can be here twice, for its earlier and its later readers.
                let mut rows = HashMap::default();
                let distinct = keys
                    .iter()
                    .filter(|key| rows.insert(identity(key), None).is_none());
                let found = load(&Vec::from_iter(distinct.cloned())).await?;

                let mut unasked = None;
                for (key, value) in &found {
                    match rows.get_mut(&identity(key)) {
                        Some(row) => *row = Some(value),
                        None => unasked = unasked.or(Some(key)),
                    }
                }
                let row = |key| match (rows[&identity(key)], unasked) {
                    // The stray row may well be this key's, so the key is not known to be absent.
                    (None, Some(unasked)) => Err(mismatch(key, unasked)),
                    (value, _) => Ok(value.cloned()),
                };
                Ok(keys.iter().map(row).collect())
            }
        }
    }
}

fn identity(key: &SharedKey) -> (&[u8], u64) {
    (&key.text, key.fingerprint)
}

fn mismatch(asked: &SharedKey, unasked: &SharedKey) -> Error {
    Error::BadKey(format!(
        "the batch loader gave no row for {}, but one for {}, which was not asked for; \
         each row must carry its key exactly as it was asked for",
        asked.quoted(),
        unasked.quoted()
    ))
}

/// The loader of one `get_with`. It can run only once, and after that the cache's own is used.
#[derive(Clone)]
pub(crate) struct CallLoader(Arc<Mutex<Option<Query>>>);

impl CallLoader {
    pub(crate) fn new(query: Query) -> Self {
        Self(Arc::new(Mutex::new(Some(query))))
    }

    pub(super) fn take(&self) -> Option<Query> {
        self.0.lock().take()
    }
}
