//! What a database's errors mean for a lock.

use std::sync::Arc;

use sqlx::error::DatabaseError;

use crate::lock::error::LockError;

/// The beginnings of the SQLSTATEs after which the same call may succeed.
const TRANSIENT_STATES: [&str; 7] = [
    "08",    // The connection failed.
    "25006", // The server is a read-only standby.
    "40",    // The transaction was rolled back.
    "53300", // There are too many connections.
    "55P03", // A wait for a row timed out.
    "57",    // The server is shutting down.
    "70100", // MySQL interrupted the query.
];
/// MySQL gives these the general SQLSTATE HY000, so only their numbers tell them apart.
const TRANSIENT_MYSQL_ERRORS: [u16; 3] = [
    1205, // A wait for a row timed out.
    1290, // The server has `read_only` set, as it has during a switchover.
    1836, // The storage engine is in read-only mode.
];
const SQLITE_BUSY_OR_LOCKED: [u8; 2] = [5, 6];

pub(super) fn lock_error(error: sqlx::Error) -> LockError {
    if is_transient(&error) {
        LockError::Unavailable(Arc::new(error))
    } else {
        LockError::Refused(Arc::new(error))
    }
}

pub(super) fn is_wrong_password(error: &sqlx::Error) -> bool {
    state(error) == "28P01" || (is_login_refused(error) && mysql_number(error).is_some())
}

/// PostgreSQL also says this for an unknown user, or for a connection that its rules forbid.
pub(super) fn is_login_refused(error: &sqlx::Error) -> bool {
    state(error).starts_with("28")
}

pub(super) fn is_serialization_failure(error: &sqlx::Error) -> bool {
    state(error) == "40001"
}

pub(super) fn lacks_table(error: &sqlx::Error) -> bool {
    // SQLite has no code for it.
    let on_sqlite = |error: &dyn DatabaseError| error.message().starts_with("no such table");
    ["42P01", "42S02"].contains(&&*state(error)) || error.as_database_error().is_some_and(on_sqlite)
}

pub(super) fn is_transient(error: &sqlx::Error) -> bool {
    use sqlx::Error::{Io, PoolTimedOut, Protocol, Tls, WorkerCrashed};
    if matches!(
        error,
        Io(_) | Tls(_) | Protocol(_) | PoolTimedOut | WorkerCrashed
    ) {
        return true;
    }
    if mysql_number(error).is_some_and(|number| TRANSIENT_MYSQL_ERRORS.contains(&number)) {
        return true;
    }
    let state = state(error);
    match state.parse::<u16>() {
        // The low byte of SQLite's extended result code is the primary one.
        Ok(code) if state.len() < 5 => SQLITE_BUSY_OR_LOCKED.contains(&(code as u8)),
        _ => TRANSIENT_STATES
            .iter()
            .any(|start| state.starts_with(start)),
    }
}

/// The SQLSTATE, or SQLite's result code.
fn state(error: &sqlx::Error) -> String {
    let code = error.as_database_error().and_then(|error| error.code());
    code.unwrap_or_default().into()
}

fn mysql_number(error: &sqlx::Error) -> Option<u16> {
    match error.as_database_error()? {
        #[cfg(feature = "mysql")]
        error if let Some(error) = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>() => {
            Some(error.number())
        }
        _ => None,
    }
}
