use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use sqlx::error::DatabaseError;
use tokio::time::timeout;

use super::LockPool;
use super::row::{self, Row};
use super::statements::{Operation, Statements, Verb};
use crate::ConnectError;
use crate::lock::backend::batcher::Apply;
use crate::lock::backend::queue::check_entry;
use crate::lock::backend::{Client, Standing};
use crate::lock::engine::{Claim, persist};
use crate::lock::error::{LockError, Result};

const SET_UP_LIMIT: Duration = Duration::from_secs(10);

/// The database's table of claims.
pub(super) struct Table {
    pub pool: LockPool,
    pub sql: Statements,
}

/// What became of one operation.
pub(super) struct Reply {
    /// Whether the claim is stored, or was until its release, and is not revoked.
    pub in_force: bool,
    /// For a request.
    pub standing: Result<Standing>,
}

impl Table {
    pub fn new(pool: LockPool, client: Client) -> Self {
        let sql = Statements::new(pool.dialect, client);
        Self { pool, sql }
    }

    pub async fn run(&self, sql: String) -> Result<Vec<Row>> {
        let limit = self.sql.client.lease.call_timeout();
        match self.run_within(limit, sql).await {
            // The database has lost its data. With new tables, the call is worth sending again.
            Err(error) if lacks_table(&error) => {
                self.create().await?;
                Err(LockError::Unavailable(Arc::new(error)))
            }
            outcome => outcome.map_err(lock_error),
        }
    }

    /// Creates the tables only if they are missing, since not every user may.
    pub async fn set_up(&self) -> Result<(), ConnectError> {
        let server = self.pool.server.clone();
        match self.run_within(SET_UP_LIMIT, self.sql.probe()).await {
            Ok(_) if !self.pool.is_new_file => return Ok(()),
            Err(error) if state(&error).starts_with("28") => {
                return Err(ConnectError::Credentials { server });
            }
            Ok(_) | Err(sqlx::Error::Database(_)) => {}
            Err(error) => {
                let source = error.into();
                return Err(ConnectError::Unreachable { server, source });
            }
        }
        let create = || async {
            if self.pool.is_new_file {
                self.run("PRAGMA journal_mode = WAL".into()).await?;
            }
            self.create().await
        };
        let created = persist(SET_UP_LIMIT, create).await;
        created.map_err(|source| ConnectError::Unfit { server, source })
    }

    async fn create(&self) -> Result<()> {
        let schema = self.pool.dialect.schema;
        let created = self.run_within(SET_UP_LIMIT, schema.into()).await;
        // Of two clients that create a table at once, PostgreSQL fails one.
        let found = self.run_within(SET_UP_LIMIT, self.sql.probe()).await;
        found
            .map(drop)
            .map_err(|missing| lock_error(created.err().unwrap_or(missing)))
    }

    fn standing(&self, claim: &Claim, queue: &[Row]) -> Result<Standing> {
        let is_own = |row: &Row| (row.client, row.serial) == (self.sql.id, claim.serial);
        let Some(position) = queue.iter().position(is_own) else {
            check_entry(claim.mode(), queue.first().map(|row| row.mode), queue.len())?;
            let recheck = Duration::ZERO;
            return Ok(Standing::Waiting { recheck });
        };
        Ok(if queue[position].revoked {
            Standing::Revoked
        } else if position < row::holders(queue).len() {
            Standing::Granted(queue[position].place)
        } else {
            let ahead = queue[..position].iter().map(|row| row.time_left);
            let recheck = ahead.min().unwrap_or_default();
            Standing::Waiting { recheck }
        })
    }

    async fn run_within(&self, limit: Duration, sql: String) -> sqlx::Result<Vec<Row>> {
        let rows = timeout(limit, self.pool.source.run(sql)).await;
        rows.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, format!("{limit:?} passed")))?
    }
}

impl Apply for Table {
    type Operation = Operation;
    type Reply = Reply;
    const LARGEST_BATCH: usize = 100;

    /// Carries out the operations in one transaction, and returns a reply for each.
    async fn apply(&self, operations: &[Operation]) -> Result<Vec<Reply>> {
        let mut rows = self.run(self.sql.apply(operations)).await?;
        let own = rows.iter().filter(|row| row.client == self.sql.id);
        let mut revoked: HashMap<u64, bool> = own.map(|row| (row.serial, row.revoked)).collect();
        let in_force = operations.iter().map(|(verb, claim)| {
            let found = revoked.get(&claim.serial) == Some(&false);
            if *verb == Verb::Release {
                revoked.remove(&claim.serial);
            }
            found
        });
        let in_force: Vec<bool> = in_force.collect();

        rows.retain(|row| row.client != self.sql.id || revoked.contains_key(&row.serial));
        let queues: HashMap<&str, &[Row]> = row::queues(&mut rows)
            .map(|queue| (&*queue[0].name, queue))
            .collect();
        let replies = operations
            .iter()
            .zip(in_force)
            .map(|((_, claim), in_force)| {
                let queue = queues.get(&*claim.name).copied().unwrap_or_default();
                let standing = self.standing(claim, queue);
                Reply { in_force, standing }
            });
        Ok(replies.collect())
    }
}

/// The SQLSTATE, or SQLite's result code.
fn state(error: &sqlx::Error) -> String {
    let code = error.as_database_error().and_then(|error| error.code());
    code.unwrap_or_default().into()
}

fn lacks_table(error: &sqlx::Error) -> bool {
    // SQLite has no code for it.
    let on_sqlite = |error: &dyn DatabaseError| error.message().starts_with("no such table");
    ["42P01", "42S02"].contains(&&*state(error)) || error.as_database_error().is_some_and(on_sqlite)
}

fn is_passing(error: &sqlx::Error) -> bool {
    use sqlx::Error::{Io, PoolTimedOut, Protocol, Tls, WorkerCrashed};
    const SQLITE_BUSY_OR_LOCKED: [u8; 2] = [5, 6];
    // A lost connection, a read-only standby, a rollback, too many clients, a wait for a row that
    // timed out, and a server or a connection that is being shut down.
    const STATES: [&str; 7] = ["08", "25006", "40", "53300", "55P03", "57", "70100"];

    let state = state(error);
    match state.parse::<u16>() {
        _ if matches!(
            error,
            Io(_) | Tls(_) | Protocol(_) | PoolTimedOut | WorkerCrashed
        ) =>
        {
            true
        }
        Ok(code) if state.len() < 5 => SQLITE_BUSY_OR_LOCKED.contains(&(code as u8)),
        _ => STATES.iter().any(|passing| state.starts_with(passing)),
    }
}

fn lock_error(error: sqlx::Error) -> LockError {
    if is_passing(&error) {
        LockError::Unavailable(Arc::new(error))
    } else {
        LockError::Refused(Arc::new(error))
    }
}
