//! The handle that a process's caches are built from.

mod builder;
mod inspect;
mod invalidation;
mod invalidator;
mod loader_graph;
mod monitoring;
mod registry;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Once};

pub use builder::SeawallBuilder;
pub use inspect::{EntryState, StoredEntry};
pub use invalidation::Invalidation;
pub use invalidator::Invalidator;
use loader_graph::LoaderGraph;
use parking_lot::Mutex;
pub use registry::KnownCache;
use registry::Registration;
use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;

use crate::address::Address;
use crate::coherence::{Coherence, InvalidateOptions};
use crate::lock::LazyLocks;
use crate::monitor::Monitor;
use crate::origin::Origins;
use crate::store::Tag;
use crate::{BuildError, ConnectError, Error, Locks};

const MOST_CACHES: usize = 10_000;

/// A process's connection to its fleet. Make one, and clone it freely.
///
/// It stays connected while it or anything built from it lives. Its background work runs on the
/// runtime that it was connected on, and once that has stopped its calls give [`Error::Closed`].
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), seawall::BoxError> {
/// let wall = seawall::Seawall::builder().namespace("shop").connect("memory://").await?;
/// // Build caches with `wall.cache(name)`, and take locks with `wall.locks()`.
/// wall.shutdown().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Seawall(Arc<Shared>);

type BuiltCache = (Arc<Registration>, InvalidateOptions);

struct Shared {
    settings: SeawallBuilder,
    address: Address,
    coherence: Arc<Coherence>,
    locks: LazyLocks,
    locks_watched: Once,
    runtime: Handle,
    /// The log reader, the writer and the monitor, which shutdown waits for.
    tasks: TaskTracker,
    caches: Mutex<BTreeMap<Arc<str>, BuiltCache>>,
    loader_graph: LoaderGraph,
    origins: Arc<Origins>,
    monitor: Arc<Monitor>,
}

impl Seawall {
    /// Connects with the default settings, to Redis or to `memory://`, where this handle is the
    /// whole fleet. Cancel safe.
    ///
    /// # Errors
    ///
    /// If the URL is not understood, or the server cannot be reached or refuses the password.
    pub async fn connect(url: &str) -> Result<Self, ConnectError> {
        Self::builder().connect(url).await
    }

    /// Starts from the default settings.
    pub fn builder() -> SeawallBuilder {
        SeawallBuilder::default()
    }

    /// The name that keeps this fleet apart from others on its Redis.
    pub fn namespace(&self) -> &str {
        &self.settings().namespace
    }

    /// A handle that only invalidates the cache of this name, for a writer that has no loader.
    ///
    /// # Errors
    ///
    /// If no cache can have this name.
    pub fn invalidator(&self, name: impl AsRef<str>) -> Result<Invalidator, BuildError> {
        Invalidator::new(self, name.as_ref())
    }

    /// Locks on the same server and in the same namespace, with the default settings; for others
    /// use [`Locks::builder`]. The first call opens their connection.
    ///
    /// On a Redis that may evict any key, taking one fails with
    /// [`Evicting`](crate::LockError::Evicting).
    pub fn locks(&self) -> Locks {
        let locks = self.0.locks.get();
        self.0
            .locks_watched
            .call_once(|| self.0.monitor.watch_locks("default", locks));
        locks.clone()
    }

    /// Sends the invalidations that are waiting, gives up leases and [locks](Self::locks), and
    /// leaves the fleet. Calls on its caches and locks fail from then on. A process that exits
    /// without it delays writers by up to a second.
    ///
    /// With `replica_lag` it waits for the last repeat. Cancel safe: it goes on in the background.
    ///
    /// # Errors
    ///
    /// [`Error::Deferred`] if Redis is away and some invalidations were never sent, and
    /// [`Error::Closed`] if the runtime that it was connected on has stopped.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.coherence().close();
        let finishing = self.runtime().spawn(self.clone().finish_shutdown());
        finishing.await.unwrap_or(Err(Error::Closed))
    }

    async fn finish_shutdown(self) -> Result<(), Error> {
        let Shared {
            coherence, tasks, ..
        } = &*self.0;
        tasks.close();
        tasks.wait().await;
        if let Some(store) = coherence.usable_store() {
            store.release_all().await;
        }
        // Last, so that the next holder finds this one's invalidations done.
        self.0.locks.shutdown().await;
        coherence.unsent()
    }

    fn start(
        settings: SeawallBuilder,
        address: Address,
        process: String,
        coherence: Coherence,
        locks: LazyLocks,
    ) -> Self {
        let coherence = Arc::new(coherence);
        let tasks = TaskTracker::new();
        tasks.spawn(Arc::clone(&coherence).write());
        let origins = Arc::default();
        let monitor = Monitor::new(&settings.namespace, process, &coherence, &origins);
        let monitor = Arc::new(monitor);
        tasks.spawn(Arc::clone(&monitor).run());
        Self(Arc::new(Shared {
            settings,
            address,
            coherence,
            locks,
            locks_watched: Once::new(),
            runtime: Handle::current(),
            tasks,
            caches: Mutex::default(),
            loader_graph: LoaderGraph::default(),
            origins,
            monitor,
        }))
    }

    pub(crate) fn settings(&self) -> &SeawallBuilder {
        &self.0.settings
    }

    pub(crate) fn coherence(&self) -> &Arc<Coherence> {
        &self.0.coherence
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.0.runtime
    }

    /// Makes this process a member of the fleet, which it must be to answer from memory.
    pub(crate) fn join(&self) {
        if let Some(log_reader) = self.coherence().join() {
            let own_runtime = self.coherence().store().and_then(|store| store.runtime());
            self.0
                .tasks
                .spawn_on(log_reader, own_runtime.unwrap_or(self.runtime()));
        }
    }

    pub(crate) fn reserve_name(&self, invalidator: &Invalidator) -> Result<(), BuildError> {
        let Invalidator {
            cache,
            registration,
            ..
        } = invalidator;
        let mut caches = self.0.caches.lock();
        let has_room = caches.len() < MOST_CACHES;
        BuildError::require(has_room, "name", "a Seawall has at most 10,000 caches")?;
        if caches.contains_key(cache) {
            return Err(BuildError::AlreadyBuilt(cache.to_string()));
        }
        caches.insert(
            Arc::clone(cache),
            (Arc::clone(registration), invalidator.options),
        );
        Ok(())
    }

    fn longest_replica_lag(&self) -> std::time::Duration {
        let caches = self.0.caches.lock();
        caches
            .values()
            .map(|(_, options)| options.repeat_after)
            .max()
            .unwrap_or_default()
    }

    pub(crate) fn release_name(&self, cache: &str) {
        self.0.loader_graph.remove_cache(Tag::whole_cache(cache));
        self.0.caches.lock().remove(cache);
    }

    /// It tells this handle and its clones from any other.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn loader_graph(&self) -> &LoaderGraph {
        &self.0.loader_graph
    }

    pub(crate) fn origins(&self) -> &Origins {
        &self.0.origins
    }

    pub(crate) fn monitor(&self) -> &Monitor {
        &self.0.monitor
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.coherence.close();
    }
}

impl fmt::Debug for Seawall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Seawall")
            .field("server", &self.0.address)
            .field("namespace", &self.0.settings.namespace)
            .finish_non_exhaustive()
    }
}
