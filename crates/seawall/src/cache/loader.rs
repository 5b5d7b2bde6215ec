//! The user's loader, and which origin each key's load goes to.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::flight::{Flight, Outcome};
use super::{Key, Value};
use crate::key::{self, Text};
use crate::origin::{
    BatchLoader, Batcher, Doorway, Errand, Loaded, MOST_BATCHED, await_flight, canary,
};
use crate::{BoxError, Error};

type Query<V> = BoxFuture<'static, Result<Option<V>, Error>>;
type KeyLoader<K, V> = Arc<dyn Fn(K) -> Query<V> + Send + Sync>;
pub(super) type PickOrigin<K> = Box<dyn Fn(&K) -> usize + Send + Sync>;

/// The loader of one `get_with`. A read may start several flights, but only one gets to load.
pub(super) struct CallLoader<V>(Arc<Mutex<Option<Query<V>>>>);

impl<V: Value> CallLoader<V> {
    pub fn new<F, E>(loader: impl FnOnce() -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let query = async { loader().await.map_err(Error::load) };
        Self(Arc::new(Mutex::new(Some(query.boxed()))))
    }

    pub fn is_spent(&self) -> bool {
        self.0.lock().is_none()
    }

    fn into_query(self) -> Query<V> {
        let query = async move {
            let query = self.0.lock().take();
            query.ok_or(Error::Closed)?.await
        };
        query.boxed()
    }
}

impl<V> Clone for CallLoader<V> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

pub(super) enum Queries<K, V> {
    Single(KeyLoader<K, V>),
    /// One batcher for each origin.
    Batched(Vec<Arc<Batcher<K, V>>>),
}

impl<K: Key, V: Value> Queries<K, V> {
    pub fn single<F, E>(loader: impl Fn(K) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self::Single(Arc::new(move |key| {
            loader(key).map(|found| found.map_err(Error::load)).boxed()
        }))
    }

    pub fn batched<F, I, E>(
        loader: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
        doorways: &[Doorway],
    ) -> Self
    where
        F: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item = (K, V)>,
        E: Into<BoxError>,
    {
        let by_text = |rows: Result<I, E>| -> Result<HashMap<Text, Arc<V>>, Error> {
            let rows = rows.map_err(Error::load)?.into_iter();
            rows.map(|(key, value)| Ok((key::text(&key)?, Arc::new(value))))
                .collect()
        };
        let loader: BatchLoader<K, V> = Arc::new(move |keys| loader(keys).map(by_text).boxed());
        let batcher = |doorway: &Doorway| Batcher::new(doorway.clone(), Arc::clone(&loader));
        Self::Batched(doorways.iter().map(batcher).map(Arc::new).collect())
    }
}

pub(super) struct Loader<K, V> {
    pub queries: Queries<K, V>,
    /// Never empty.
    pub doorways: Vec<Doorway>,
    pub pick_origin: Option<PickOrigin<K>>,
}

impl<K: Key, V: Value> Loader<K, V> {
    pub fn doorway(&self, key: &K) -> &Doorway {
        &self.doorways[self.origin_of(key)]
    }

    /// How many background loads can make headway at once.
    pub fn background_width(&self) -> usize {
        let share = |doorway: &Doorway| doorway.budget.origin.background_share();
        match self.queries {
            Queries::Single(_) => self.doorways.iter().map(share).sum(),
            Queries::Batched(_) => MOST_BATCHED,
        }
    }

    /// Prepares a load. Call [`dispatch`](Self::dispatch) after the last of a group.
    pub fn order(
        &self,
        errand: Errand<K>,
        own: Option<CallLoader<V>>,
    ) -> BoxFuture<'static, Result<Loaded<V>, Error>> {
        let origin = self.origin_of(&errand.key);
        let (query, loader) = match (own, &self.queries) {
            (Some(own), _) => (own.into_query(), None),
            (None, Queries::Single(loader)) => {
                let (call, key) = (Arc::clone(loader), errand.key.clone());
                let query = async move { call(key).await }.boxed();
                (query, Some(Arc::downgrade(loader)))
            }
            (None, Queries::Batched(batchers)) => return batchers[origin].order(errand).boxed(),
        };
        let canary = |key: K| Some(canary(loader?, key));
        let doorway = self.doorways[origin].clone();
        async move { doorway.load(errand, query, canary).await }.boxed()
    }

    /// Awaits the flight of `key`, whose load becomes deep if the caller is itself a loader.
    pub async fn landing<'a>(&self, key: &K, flight: &'a Flight<V>) -> &'a Outcome<V> {
        let deepen = |depth| {
            flight.depth().raise(depth);
            if let Queries::Batched(batchers) = &self.queries {
                batchers[self.origin_of(key)].deepen(depth);
            }
        };
        await_flight(deepen, flight.outcome.wait()).await
    }

    /// The tasks that turn the ordered keys into batches.
    pub fn dispatch(&self) -> impl Iterator<Item = impl Future<Output = ()> + use<K, V>> {
        let batchers = match &self.queries {
            Queries::Single(_) => &[][..],
            Queries::Batched(batchers) => batchers,
        };
        batchers.iter().filter_map(Batcher::dispatch)
    }

    fn origin_of(&self, key: &K) -> usize {
        let picked = self.pick_origin.as_ref().map_or(0, |pick| pick(key));
        picked % self.doorways.len()
    }
}
