//! Changes to links, each followed through to every process's cache.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use seawall::{Guard, LockError, Outbox, RwLock};
use tokio::sync::{Mutex, MutexGuard};

use crate::database::Database;
use crate::error::{Result, with_causes};
use crate::link::{self, Draft, Link, Turn};
use crate::routes::RouteCache;

/// Long enough to outlast a holder that was killed.
const LOCK_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Editor {
    database: Database,
    routes: RouteCache,
    outbox: Outbox,
    /// Writers wait for their turn here, where they hold no connection.
    queue: Mutex<()>,
    pending_writes: AtomicU64,
}

/// A change that is stored.
pub struct Saved<T> {
    pub value: T,
    /// Other processes may not have heard of it yet. The outbox will tell them.
    pub is_pending: bool,
}

/// This process's place at the head of the queue of writers.
pub type Place<'a> = MutexGuard<'a, ()>;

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

    pub async fn turn(&self) -> Result<(Turn, Place<'_>)> {
        let place = tokio::time::timeout(LOCK_TIMEOUT, self.queue.lock()).await;
        let place = place.or(Err(LockError::TimedOut))?;
        Ok((Turn::take(&self.database).await?, place))
    }

    /// Stores those that can be stored, and gives the reason for each of the others.
    pub async fn create(
        &self,
        mut drafts: Vec<Draft>,
        called_host: &str,
    ) -> Result<Saved<Vec<Result<Link>>>> {
        let (mut turn, place) = self.turn().await?;
        turn.ledger.called_host = called_host.into();
        let verdicts = turn.insert(&mut drafts).await?;
        let stored = |(verdict, fields): (Result<i64>, Draft)| {
            verdict.map(|id| Link {
                id,
                fields,
                visits: 0,
            })
        };
        let links: Vec<Result<Link>> = verdicts.into_iter().zip(drafts).map(stored).collect();
        let slugs = links.iter().flatten().map(|link| link.fields.slug.clone());
        let slugs = slugs.collect();
        self.publish(turn, place, slugs, links).await
    }

    /// Waits for an edit that is under way, so that what it returns is what every redirect has.
    pub async fn read(&self, id: i64) -> Result<Link> {
        let guard = self.lock(id).read_timeout(LOCK_TIMEOUT).await?;
        let read = async { link::by_id(&mut *self.database.connection().await?, id).await };
        guard.run(read).await?
    }

    pub async fn edit(
        &self,
        id: i64,
        called_host: &str,
        change: impl FnOnce(&mut Draft) -> Result<()>,
    ) -> Result<Saved<Link>> {
        let guard = self.lock(id).write_timeout(LOCK_TIMEOUT).await?;
        let (mut turn, place) = self.turn().await?;
        turn.ledger.called_host = called_host.into();
        let old = link::by_id(&mut turn.transaction, id).await?;
        let mut fields = old.fields.clone();
        change(&mut fields)?;
        turn.replace(&old, &mut fields).await?;
        let slugs = vec![old.fields.slug, fields.slug.clone()];
        let new = Link { fields, ..old };
        still_holds(&guard)?;
        self.publish(turn, place, slugs, new).await
    }

    pub async fn delete(&self, id: i64) -> Result<Saved<()>> {
        let guard = self.lock(id).write_timeout(LOCK_TIMEOUT).await?;
        let (mut turn, place) = self.turn().await?;
        let link = link::by_id(&mut turn.transaction, id).await?;
        turn.delete(&link).await?;
        still_holds(&guard)?;
        self.publish(turn, place, vec![link.fields.slug], ()).await
    }

    fn lock(&self, id: i64) -> RwLock {
        self.database.locks.rwlock(format!("link:{id}"))
    }

    /// Commits, waits until every process has dropped `slugs`, and loads them again.
    async fn publish<T>(
        &self,
        mut turn: Turn,
        place: Place<'_>,
        mut slugs: Vec<String>,
        value: T,
    ) -> Result<Saved<T>> {
        let mut is_pending = false;
        if !slugs.is_empty() {
            slugs.dedup();
            let transaction = &mut turn.transaction;
            let receipt = self.routes.invalidate_many_in(transaction, &slugs).await?;
            turn.commit().await?;
            drop(place);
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

/// The wait for a turn can outlast a lease.
fn still_holds(guard: &Guard) -> Result<(), LockError> {
    guard.is_valid().then_some(()).ok_or(LockError::Lost)
}
