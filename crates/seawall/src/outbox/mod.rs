//! Invalidations that are committed with the write, and so outlive a crash of the writer.

mod relay;
mod table;

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use sqlx::{Pool, Transaction};
pub use table::OutboxDatabase;
use table::{BODY_BYTES, Row, Table};
use tokio_util::task::AbortOnDropHandle;

use crate::coherence::InvalidateOptions;
use crate::store::Change;
use crate::{AsKey, Cache, Error, Invalidation, Invalidator, Key, KeyShape, Seawall};

/// Relays the invalidations that [`Cache::invalidate_in`] has written to a database, for as long
/// as it or a clone lives. Made by [`Seawall::outbox`].
///
/// *Needs the cargo feature `postgres`, `mysql` or `sqlite`.*
///
/// ```
/// # use seawall::{BoxError, Cache, Error, Outbox, OutboxDatabase};
/// # async fn example<DB: OutboxDatabase>(db: sqlx::Pool<DB>, outbox: Outbox, prices: Cache<i64, i64>) -> Result<(), BoxError> {
/// let mut transaction = db.begin().await?;
/// // Change the row in this transaction, and then:
/// let receipt = prices.invalidate_in(&mut transaction, &42).await?;
/// transaction.commit().await?;
/// outbox.deliver(receipt).await.or_else(Error::accept_deferred)?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use = "the relay stops when this is dropped"]
pub struct Outbox {
    wall: Seawall,
    table: Arc<Table>,
    _relay: Arc<AbortOnDropHandle<()>>,
}

/// What [`Cache::invalidate_in`] wrote. Give it to [`Outbox::deliver`] after the commit, or drop
/// it and leave the work to a relay.
///
/// *Needs the cargo feature `postgres`, `mysql` or `sqlite`.*
#[derive(Debug)]
pub struct Receipt {
    changes: Vec<Arc<Change>>,
    options: InvalidateOptions,
    rows: Vec<Row>,
}

impl Seawall {
    /// Creates the outbox's table if it is missing, and starts a relay, which sends this namespace's
    /// rows about four times a second. Any number of processes may run one. Cancel safe.
    ///
    /// *Needs the cargo feature `postgres`, `mysql` or `sqlite`.*
    ///
    /// # Errors
    ///
    /// [`Error::Outbox`] if the table can neither be read nor created.
    pub async fn outbox<DB: OutboxDatabase>(&self, pool: Pool<DB>) -> Result<Outbox, Error> {
        let table = Arc::new(Table::new(pool, &self.settings().namespace));
        table.create().await?;
        let relay = relay::relay(Arc::clone(&table), Arc::clone(self.coherence()));
        Ok(Outbox {
            wall: self.clone(),
            table,
            _relay: Arc::new(AbortOnDropHandle::new(self.runtime().spawn(relay))),
        })
    }
}

impl Outbox {
    /// Creates the table if it is missing, for a writer that leaves relaying to other processes.
    /// Cancel safe.
    ///
    /// # Errors
    ///
    /// [`Error::Outbox`] if the table can neither be read nor created.
    pub async fn create_table<DB: OutboxDatabase>(pool: Pool<DB>) -> Result<(), Error> {
        Table::new(pool, "").create().await
    }

    /// Sends a committed transaction's invalidations now, with all that
    /// [`invalidate`](Cache::invalidate) promises, and removes their rows.
    ///
    /// Cancel safe: the rows stay, and a relay sends them.
    ///
    /// # Errors
    ///
    /// [`Error::Deferred`] if Redis is away, or [`Error::Closed`]. The rows stay then too.
    pub async fn deliver(&self, receipt: Receipt) -> Result<(), Error> {
        let coherence = self.wall.coherence();
        coherence
            .invalidate(receipt.changes, receipt.options)
            .await?;
        if let Err(cause) = self.table.settle(&receipt.rows).await {
            tracing::debug!(%cause, "leaving delivered rows to the relay");
        }
        Ok(())
    }
}

impl Invalidator {
    /// As [`Cache::invalidate_in`]. Not cancel safe.
    ///
    /// *Needs the cargo feature `postgres`, `mysql` or `sqlite`.*
    ///
    /// # Errors
    ///
    /// [`Error::BadKey`] or [`Error::Outbox`]. Roll the transaction back then.
    pub async fn invalidate_in<DB: OutboxDatabase>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        key: &(impl Serialize + ?Sized),
    ) -> Result<Receipt, Error> {
        self.invalidate_many_in(transaction, [key]).await
    }

    /// As [`Cache::invalidate_many_in`]. Not cancel safe.
    ///
    /// *Needs the cargo feature `postgres`, `mysql` or `sqlite`.*
    ///
    /// # Errors
    ///
    /// [`Error::BadKey`] or [`Error::Outbox`]. Roll the transaction back then.
    pub fn invalidate_many_in<'a, DB: OutboxDatabase, Q: Serialize + ?Sized + 'a>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        keys: impl IntoIterator<Item = &'a Q>,
    ) -> impl Future<Output = Result<Receipt, Error>> + Send {
        self.wall
            .invalidation()
            .keys(self, keys)
            .write_in(transaction)
    }

    /// As [`Cache::invalidate_tag_in`]. Not cancel safe.
    ///
    /// *Needs the cargo feature `postgres`, `mysql` or `sqlite`.*
    ///
    /// # Errors
    ///
    /// [`Error::Outbox`]. Roll the transaction back then.
    pub async fn invalidate_tag_in<DB: OutboxDatabase>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        tag: &str,
    ) -> Result<Receipt, Error> {
        self.wall
            .invalidation()
            .tag(self, tag)
            .write_in(transaction)
            .await
    }
}

impl Invalidation {
    /// Writes it all into a transaction, as [`Cache::invalidate_in`] does. Not cancel safe.
    ///
    /// *Needs the cargo feature `postgres`, `mysql` or `sqlite`.*
    ///
    /// # Errors
    ///
    /// [`Error::BadKey`] or [`Error::Outbox`]. Roll the transaction back then.
    pub async fn write_in<DB: OutboxDatabase>(
        self,
        transaction: &mut Transaction<'_, DB>,
    ) -> Result<Receipt, Error> {
        let (wall, changes, options) = self.into_parts(BODY_BYTES).await?;
        let row = |change: &Arc<Change>| Row::new(change, options.repeat_after);
        let rows: Vec<Row> = changes.iter().map(row).collect();
        table::insert::<DB>(transaction, &wall.settings().namespace, &rows).await?;
        Ok(Receipt {
            changes,
            options,
            rows,
        })
    }
}

impl<K: Key, V: Send + Sync + 'static> Cache<K, V> {
    /// Writes an invalidation of the key into the transaction that changes its row. Once that
    /// commits, an [`Outbox`]'s relay sends it even if this process dies; after a rollback nothing
    /// happens.
    ///
    /// *Needs the cargo feature `postgres`, `mysql` or `sqlite`.*
    ///
    /// Not cancel safe: the row may not have been written, so roll the transaction back.
    ///
    /// # Errors
    ///
    /// [`Error::BadKey`], or [`Error::Outbox`] if the insert fails. Roll the transaction back then.
    pub async fn invalidate_in<DB: OutboxDatabase, Q>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        key: &Q,
    ) -> Result<Receipt, Error>
    where
        Q: AsKey<K> + ?Sized,
    {
        self.invalidate_many_in(transaction, [key]).await
    }

    /// As [`invalidate_in`](Self::invalidate_in), for many keys in few rows. Not cancel safe.
    ///
    /// *Needs the cargo feature `postgres`, `mysql` or `sqlite`.*
    ///
    /// # Errors
    ///
    /// [`Error::BadKey`] or [`Error::Outbox`]. Roll the transaction back then.
    pub fn invalidate_many_in<'a, DB: OutboxDatabase, Q>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        keys: impl IntoIterator<Item = &'a Q>,
    ) -> impl Future<Output = Result<Receipt, Error>> + Send
    where
        Q: AsKey<K> + ?Sized + 'a,
    {
        let invalidation = self.invalidator().wall.invalidation();
        invalidation
            .own_keys(self.invalidator(), keys, KeyShape::of_key)
            .write_in(transaction)
    }

    /// As [`invalidate_in`](Self::invalidate_in), for a [tag](Self::invalidate_tag). Not cancel safe.
    ///
    /// *Needs the cargo feature `postgres`, `mysql` or `sqlite`.*
    ///
    /// # Errors
    ///
    /// [`Error::Outbox`]. Roll the transaction back then.
    pub async fn invalidate_tag_in<DB: OutboxDatabase>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        tag: &str,
    ) -> Result<Receipt, Error> {
        self.invalidator().invalidate_tag_in(transaction, tag).await
    }
}

impl fmt::Debug for Outbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox").finish_non_exhaustive()
    }
}
