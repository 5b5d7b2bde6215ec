//! Pools, connections and transactions of whichever database is in use.
//!
//! sqlx's `Any` driver does the same job, but it cannot leave out a start-up parameter that
//! PgBouncer refuses.

use std::ops::DerefMut;

use seawall::{Invalidator, Outbox, Receipt, Seawall};
use sqlx::pool::PoolConnection;
use sqlx::{MySql, MySqlConnection, PgConnection, Postgres, Sqlite, SqliteConnection};

/// A value that has a different type for each database.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Backend<P, M, S> {
    Postgres(P),
    MySql(M),
    Sqlite(S),
}

/// Evaluates the same expression for whichever database `$backend` belongs to.
macro_rules! with_backend {
    ($backend:expr, $inner:pat => $result:expr) => {
        match $backend {
            Backend::Postgres($inner) => $result,
            Backend::MySql($inner) => $result,
            Backend::Sqlite($inner) => $result,
        }
    };
}

/// As [`with_backend`], for a result whose type depends on the database too.
macro_rules! map_backend {
    ($backend:expr, $inner:pat => $result:expr) => {
        match $backend {
            Backend::Postgres($inner) => Backend::Postgres($result),
            Backend::MySql($inner) => Backend::MySql($result),
            Backend::Sqlite($inner) => Backend::Sqlite($result),
        }
    };
}

pub(super) use with_backend;

pub type Pool = Backend<sqlx::Pool<Postgres>, sqlx::Pool<MySql>, sqlx::Pool<Sqlite>>;
pub type PooledConnection =
    Backend<PoolConnection<Postgres>, PoolConnection<MySql>, PoolConnection<Sqlite>>;
/// Dropping it rolls it back.
pub type Transaction = Backend<
    sqlx::Transaction<'static, Postgres>,
    sqlx::Transaction<'static, MySql>,
    sqlx::Transaction<'static, Sqlite>,
>;
type RawConnection<'a> =
    Backend<&'a mut PgConnection, &'a mut MySqlConnection, &'a mut SqliteConnection>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Dialect {
    Postgres,
    MySql,
    Sqlite,
}

/// What statements run on: a [`PooledConnection`] or a [`Transaction`].
pub trait Connection: Send {
    fn raw(&mut self) -> RawConnection<'_>;

    fn dialect(&mut self) -> Dialect {
        match self.raw() {
            Backend::Postgres(_) => Dialect::Postgres,
            Backend::MySql(_) => Dialect::MySql,
            Backend::Sqlite(_) => Dialect::Sqlite,
        }
    }
}

impl<P, M, S> Connection for Backend<P, M, S>
where
    P: DerefMut<Target = PgConnection> + Send,
    M: DerefMut<Target = MySqlConnection> + Send,
    S: DerefMut<Target = SqliteConnection> + Send,
{
    fn raw(&mut self) -> RawConnection<'_> {
        map_backend!(self, connection => &mut **connection)
    }
}

impl Pool {
    pub async fn acquire(&self) -> sqlx::Result<PooledConnection> {
        Ok(map_backend!(self, pool => pool.acquire().await?))
    }

    pub async fn begin(&self) -> sqlx::Result<Transaction> {
        Ok(map_backend!(self, pool => pool.begin().await?))
    }

    pub async fn close(&self) {
        with_backend!(self, pool => pool.close().await);
    }

    pub async fn create_outbox_table(&self) -> Result<(), seawall::Error> {
        with_backend!(self, pool => Outbox::create_table(pool.clone()).await)
    }

    pub async fn start_outbox(&self, wall: &Seawall) -> Result<Outbox, seawall::Error> {
        with_backend!(self, pool => wall.outbox(pool.clone()).await)
    }
}

impl Transaction {
    pub async fn commit(self) -> sqlx::Result<()> {
        with_backend!(self, transaction => transaction.commit().await)
    }

    /// Writes an invalidation of `keys` to the outbox, so that it commits with this transaction.
    pub async fn invalidate(
        &mut self,
        cache: &Invalidator,
        keys: &[String],
    ) -> Result<Receipt, seawall::Error> {
        with_backend!(self, transaction => cache.invalidate_many_in(transaction, keys).await)
    }
}
