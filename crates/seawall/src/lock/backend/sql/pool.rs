//! The database that a URL or a caller's pool leads to.

use std::fmt;

use sqlx::{AnyPool, ConnectOptions, Connection, Database, Pool};

use super::dialect::Dialect;
use super::source::{Driver, OwnConnections, Source};
use crate::ConnectError;
use crate::address::Address;

/// A sqlx pool for [`LocksBuilder::connect_pool`](crate::LocksBuilder::connect_pool): made from a
/// `PgPool`, a `MySqlPool`, a `SqlitePool` or an `AnyPool`.
///
/// *Needs the cargo feature `postgres`, `mysql` or `sqlite`.*
pub struct LockPool {
    pub(super) source: Box<dyn Source>,
    pub(super) dialect: &'static Dialect,
    /// Names the database in messages, without a password.
    pub(super) server: String,
    /// Whether this is a SQLite file that did not exist, whose journal mode is ours to choose.
    pub(super) is_new_file: bool,
    #[cfg(feature = "postgres")]
    pub(super) listen_at: Option<sqlx::postgres::PgConnectOptions>,
}

type Options<DB> = <<DB as Database>::Connection as Connection>::Options;

impl LockPool {
    /// `None` if the URL is for no database of this build.
    pub(in crate::lock) fn open(address: &Address) -> Option<Result<Self, ConnectError>> {
        let opened = match address.scheme() {
            #[cfg(feature = "postgres")]
            "postgres" | "postgresql" => Self::postgres(address),
            #[cfg(feature = "mysql")]
            "mysql" | "mariadb" => options(address).map(Self::own::<sqlx::MySql>),
            #[cfg(feature = "sqlite")]
            "sqlite" => Self::sqlite(address),
            _ => return None,
        };
        let server = address.to_string();
        Some(opened.map(|pool: Self| Self { server, ..pool }))
    }

    #[cfg(feature = "postgres")]
    fn postgres(address: &Address) -> Result<Self, ConnectError> {
        // PgBouncer refuses a client that sends `extra_float_digits` at startup.
        let options = options::<Options<sqlx::Postgres>>(address)?.extra_float_digits(None);
        Ok(Self {
            listen_at: Some(options.clone()),
            ..Self::own::<sqlx::Postgres>(options)
        })
    }

    #[cfg(feature = "sqlite")]
    fn sqlite(address: &Address) -> Result<Self, ConnectError> {
        let options: Options<sqlx::Sqlite> = options(address)?;
        let (file, query) = (options.get_filename(), address.with_password().query());
        if file.as_os_str().is_empty() || query.is_some_and(|q| q.contains("mode=memory")) {
            return Err(ConnectError::bad_url(
                "locks need a file, as in sqlite:///var/lib/app/locks.db",
            ));
        }
        let is_new_file = !file.exists();
        // This is durable enough, because a power cut that loses the last commits kills their holders too.
        let options = options.synchronous(sqlx::sqlite::SqliteSynchronous::Normal);
        Ok(Self {
            is_new_file,
            ..Self::own::<sqlx::Sqlite>(options.create_if_missing(true))
        })
    }

    /// The same database, over connections of its own.
    pub(super) fn separate(&self) -> Self {
        Self {
            source: self.source.separate(),
            dialect: self.dialect,
            server: self.server.clone(),
            is_new_file: false,
            #[cfg(feature = "postgres")]
            listen_at: None,
        }
    }

    fn own<DB: Driver>(options: Options<DB>) -> Self {
        Self::new(OwnConnections::<DB>::new(options), DB::URL_SCHEMES[0])
    }

    fn borrowed<DB: Driver>(pool: Pool<DB>) -> Self {
        Self::new(pool, DB::URL_SCHEMES[0])
    }

    fn new(source: impl Source + 'static, scheme: &str) -> Self {
        Self {
            source: Box::new(source),
            dialect: Dialect::of_scheme(scheme).expect("sqlx has drivers for three databases"),
            server: format!("the {scheme} pool's database"),
            is_new_file: false,
            #[cfg(feature = "postgres")]
            listen_at: None,
        }
    }
}

fn options<O: ConnectOptions>(address: &Address) -> Result<O, ConnectError> {
    O::from_url(&crate::sqlx_url::of(address))
        .map_err(|cause| ConnectError::bad_url(cause.to_string()))
}

#[cfg(feature = "postgres")]
impl From<sqlx::PgPool> for LockPool {
    fn from(pool: sqlx::PgPool) -> Self {
        Self {
            listen_at: Some((*pool.connect_options()).clone()),
            ..Self::borrowed(pool)
        }
    }
}

#[cfg(feature = "mysql")]
impl From<sqlx::MySqlPool> for LockPool {
    fn from(pool: sqlx::MySqlPool) -> Self {
        Self::borrowed(pool)
    }
}

#[cfg(feature = "sqlite")]
impl From<sqlx::SqlitePool> for LockPool {
    fn from(pool: sqlx::SqlitePool) -> Self {
        Self::borrowed(pool)
    }
}

/// # Panics
///
/// If the pool is for a driver that is not one of sqlx's own.
impl From<AnyPool> for LockPool {
    fn from(pool: AnyPool) -> Self {
        let url = pool.connect_options().database_url.clone();
        Self {
            #[cfg(feature = "postgres")]
            listen_at: (url.scheme().starts_with("postgres"))
                .then(|| ConnectOptions::from_url(&url).ok())
                .flatten(),
            ..Self::new(pool, url.scheme())
        }
    }
}

impl fmt::Debug for LockPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LockPool").field(&self.server).finish()
    }
}
