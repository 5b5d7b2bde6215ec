//! Changes links, and waits until every process's cache has each change.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use seawall::{Guard, LockError, Outbox, RwLock};
use tokio::sync::{Mutex, MutexGuard};
use url::Url;

use crate::database::{Database, Tables};
use crate::error::{Result, with_causes};
use crate::link::idempotency::{self, RequestId};
use crate::link::{self, Draft, Link, WriteTransaction};
use crate::routes::RouteCache;

/// Long enough for the lease of a holder that was killed to run out.
const LOCK_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Editor {
    database: Database,
    routes: RouteCache,
    outbox: Outbox,
    /// Only one write transaction can run at a time. The others of this process wait here, where
    /// they hold no connection.
    queue: Mutex<()>,
    pending_writes: AtomicU64,
}

/// A change that is stored.
pub struct Saved<T> {
    pub value: T,
    /// Whether other processes may not have heard of it yet. The outbox will tell them.
    pub is_pending: bool,
}

/// The next writer of this process waits until this is dropped.
pub type WritePermit<'a> = MutexGuard<'a, ()>;

impl Editor {
    pub fn new(database: Database, routes: RouteCache, outbox: Outbox) -> Self {
        Self {
            database,
            routes,
            outbox,
            queue: Mutex::default(),
            pending_writes: AtomicU64::default(),
        }
    }

    /// How many changes were stored while Redis was away.
    pub fn pending_writes(&self) -> u64 {
        self.pending_writes.load(Relaxed)
    }

    pub async fn begin(&self, tables: &[Tables]) -> Result<(WriteTransaction, WritePermit<'_>)> {
        let permit = tokio::time::timeout(LOCK_TIMEOUT, self.queue.lock()).await;
        let permit = permit.or(Err(LockError::TimedOut))?;
        let write = WriteTransaction::begin(&self.database, tables).await?;
        Ok((write, permit))
    }

    /// Stores the links that can be stored, and gives the reason for each of the others. If
    /// `request` has been here before, the links that it created then take the place of new ones.
    pub async fn create(
        &self,
        drafts: Vec<Draft>,
        request: Option<RequestId>,
        called_url: &Url,
    ) -> Result<Saved<Vec<Result<Link>>>> {
        let (mut write, permit) = self.begin(WriteTransaction::TO_ADD).await?;
        write.validator.set_called_url(called_url);
        let request_at = |place| request.map(|request| request.of_item(place));
        let requests: Vec<RequestId> = (0..drafts.len()).filter_map(request_at).collect();
        let mut earlier = idempotency::find(&mut write.transaction, &requests).await?;

        let mut links = Vec::with_capacity(drafts.len());
        let (mut new_places, mut new_drafts) = (Vec::new(), Vec::new());
        for (place, draft) in drafts.into_iter().enumerate() {
            match request_at(place).and_then(|request| earlier.remove(&request)) {
                Some(link) => links.push((place, Ok(link))),
                None => {
                    new_places.push(place);
                    new_drafts.push(draft);
                }
            }
        }
        let ids = write.insert(&mut new_drafts).await?;
        let mut created = Vec::new();
        for ((place, fields), id) in new_places.into_iter().zip(new_drafts).zip(ids) {
            created.extend(request_at(place).zip(id.as_ref().ok().copied()));
            let link = id.map(|id| Link {
                id,
                group_id: write.validator.groups.get(&fields.group),
                fields,
                visits: 0,
            });
            links.push((place, link));
        }
        idempotency::record(&mut write.transaction, &created).await?;

        links.sort_by_key(|(place, _)| *place);
        let links: Vec<Result<Link>> = links.into_iter().map(|(_, link)| link).collect();
        let slugs = links.iter().flatten().map(|link| link.fields.slug.clone());
        let slugs = slugs.collect();
        self.commit(write, permit, slugs, links).await
    }

    /// Waits for an edit that is under way, so that what it returns is what every redirect has.
    pub async fn read(&self, id: i64) -> Result<Link> {
        let guard = self.lock(id).read_timeout(LOCK_TIMEOUT).await?;
        let read = async { link::by_id(&mut self.database.connection().await?, id).await };
        guard.run(read).await?
    }

    pub async fn edit(
        &self,
        id: i64,
        called_url: &Url,
        change: impl FnOnce(&mut Draft) -> Result<()>,
    ) -> Result<Saved<Link>> {
        let guard = self.lock(id).write_timeout(LOCK_TIMEOUT).await?;
        let (mut write, permit) = self.begin(WriteTransaction::TO_CHANGE).await?;
        write.validator.set_called_url(called_url);
        let old = link::by_id(&mut write.transaction, id).await?;
        let mut fields = old.fields.clone();
        change(&mut fields)?;
        let new = write.replace(&old, fields).await?;
        let slugs = vec![old.fields.slug, new.fields.slug.clone()];
        check_still_held(&guard)?;
        self.commit(write, permit, slugs, new).await
    }

    pub async fn delete(&self, id: i64) -> Result<Saved<()>> {
        let guard = self.lock(id).write_timeout(LOCK_TIMEOUT).await?;
        let (mut write, permit) = self.begin(WriteTransaction::TO_CHANGE).await?;
        let link = link::by_id(&mut write.transaction, id).await?;
        write.delete(&link).await?;
        check_still_held(&guard)?;
        self.commit(write, permit, vec![link.fields.slug], ()).await
    }

    fn lock(&self, id: i64) -> RwLock {
        self.database.locks.rwlock(format!("link:{id}"))
    }

    /// Commits, waits until every process has dropped `slugs`, and loads them again.
    async fn commit<T>(
        &self,
        mut write: WriteTransaction,
        permit: WritePermit<'_>,
        mut slugs: Vec<String>,
        value: T,
    ) -> Result<Saved<T>> {
        let mut is_pending = false;
        if !slugs.is_empty() {
            slugs.dedup();
            let cache = self.routes.invalidator();
            let receipt = write.transaction.invalidate(cache, &slugs).await?;
            write.commit().await?;
            drop(permit);
            match self.outbox.deliver(receipt).await {
                // A link that fails to load now is loaded by its first visit.
                Ok(()) => _ = self.routes.get_many(slugs).await,
                Err(error) => {
                    tracing::warn!("a change is stored, and pending: {}", with_causes(&error));
                    self.pending_writes.fetch_add(1, Relaxed);
                    is_pending = true;
                }
            }
        }
        Ok(Saved { value, is_pending })
    }
}

/// The wait for the write transaction can outlast the lease of the link's lock.
fn check_still_held(guard: &Guard) -> Result<(), LockError> {
    guard.is_valid().then_some(()).ok_or(LockError::Lost)
}
