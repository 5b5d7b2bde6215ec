//! Runs the statements, creates missing tables, and turns rows into replies.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::errors::{
    is_login_refused, is_serialization_failure, is_transient, is_wrong_password, lacks_table,
    lock_error,
};
use super::fast_path::FastPath;
use super::pool::LockPool;
use super::row::{self, Row};
use super::source::{Call, Output};
use super::statements::{Action, Operation, Statements};
use crate::ConnectError;
use crate::lock::backend::batch_sender::Apply;
use crate::lock::backend::queue::check_can_join;
use crate::lock::backend::{ClaimStatus, Client};
use crate::lock::claim::Claim;
use crate::lock::error::{LockError, Result};
use crate::lock::retry::retry;

const SETUP_TIMEOUT: Duration = Duration::from_secs(10);

/// The database's table of claims.
pub(super) struct Table {
    pub pool: LockPool,
    pub sql: Statements,
    fast_path: FastPath,
}

/// What became of one operation.
pub(super) struct Reply {
    /// Whether the claim is stored, or was until its release, and is not revoked.
    pub is_active: bool,
    /// This means something only for a request.
    pub status: Result<ClaimStatus>,
}

impl Table {
    pub fn new(pool: LockPool, client: Client) -> Self {
        let sql = Statements::new(pool.dialect, client);
        let fast_path = FastPath::new(&sql, pool.source.can_prepare());
        Self {
            pool,
            sql,
            fast_path,
        }
    }

    pub async fn run(&self, sql: String) -> Result<Vec<Row>> {
        let limit = self.sql.client.lease.call_timeout();
        match self.run_within(limit, sql).await {
            // The database has lost its data. With new tables, the call is worth sending again.
            Err(error) if lacks_table(&error) => {
                self.create(self.pool.dialect.schema, self.sql.probe())
                    .await?;
                Err(LockError::Unavailable(Arc::new(error)))
            }
            outcome => Ok(outcome.map_err(lock_error)?.claims),
        }
    }

    /// Runs statements on the table of periods. That is created only when it is first needed, so
    /// that a user who may not create tables can do without it.
    pub async fn run_on_periods(&self, sql: String) -> Result<Output> {
        let limit = self.sql.client.lease.call_timeout();
        match self.run_within(limit, sql.clone()).await {
            Err(error) if lacks_table(&error) => {
                self.create(self.pool.dialect.periods_schema, sql).await
            }
            outcome => outcome.map_err(lock_error),
        }
    }

    /// Creates the tables only if they are missing, since not every user may.
    pub async fn set_up(&self) -> Result<(), ConnectError> {
        let server = self.pool.server.clone();
        match self.run_within(SETUP_TIMEOUT, self.sql.probe()).await {
            Ok(_) if !self.pool.is_new_file => return Ok(()),
            Err(error) if is_wrong_password(&error) => {
                return Err(ConnectError::Credentials { server });
            }
            Ok(_) => {}
            Err(error @ sqlx::Error::Database(_)) if !is_login_refused(&error) => {}
            Err(error) => {
                let source = error.into();
                return Err(ConnectError::Unreachable { server, source });
            }
        }
        let create = || async {
            if self.pool.is_new_file {
                self.run("PRAGMA journal_mode = WAL".into()).await?;
            }
            self.create(self.pool.dialect.schema, self.sql.probe())
                .await
        };
        let created = retry(SETUP_TIMEOUT, create).await;
        created
            .map(drop)
            .map_err(|source| ConnectError::Unfit { server, source })
    }

    /// Creates tables, and then runs `sql` on them.
    async fn create(&self, schema: &str, sql: String) -> Result<Output> {
        let created = self.run_within(SETUP_TIMEOUT, schema.to_owned()).await;
        // If two clients create a table at once, PostgreSQL fails one, though the table then exists.
        let selected = self.run_within(SETUP_TIMEOUT, sql).await;
        selected.map_err(|missing| lock_error(created.err().unwrap_or(missing)))
    }

    /// Returns `None` if the operation needs the general transaction.
    async fn try_fast_path(&self, (action, claim): &Operation) -> Result<Option<Reply>> {
        let Some(call) = self.fast_path.call(&self.sql, *action, claim) else {
            return Ok(None);
        };
        let output = match self
            .run_within(self.sql.client.lease.call_timeout(), call)
            .await
        {
            Ok(output) => output,
            // The general transaction creates missing tables, and chooses its own isolation level.
            Err(error) if lacks_table(&error) || is_serialization_failure(&error) => {
                return Ok(None);
            }
            Err(error @ sqlx::Error::Database(_)) if !is_transient(&error) => {
                self.fast_path.stop_preparing();
                return Ok(None);
            }
            Err(error) => return Err(lock_error(error)),
        };
        let status = output
            .grant
            .map(ClaimStatus::Granted)
            .ok_or_else(LockError::malformed);
        Ok((output.rows_changed > 0).then_some(Reply {
            is_active: true,
            status,
        }))
    }

    fn status(&self, claim: &Claim, queue: &[Row]) -> Result<ClaimStatus> {
        let is_own = |row: &Row| (row.client, row.serial) == (self.sql.id, claim.serial);
        let Some(position) = queue.iter().position(is_own) else {
            check_can_join(claim.mode(), queue.first().map(|row| row.mode), queue.len())?;
            let recheck = Duration::ZERO;
            return Ok(ClaimStatus::Waiting { recheck });
        };
        Ok(if queue[position].revoked {
            ClaimStatus::Revoked
        } else if position < row::holders(queue).len() {
            ClaimStatus::Granted(queue[position].place)
        } else {
            let ahead = queue[..position].iter().map(|row| row.time_left);
            let recheck = ahead.min().unwrap_or_default();
            ClaimStatus::Waiting { recheck }
        })
    }

    async fn run_within(&self, limit: Duration, call: impl Into<Call<'_>>) -> sqlx::Result<Output> {
        let rows = timeout(limit, self.pool.source.run(call.into())).await;
        rows.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, format!("{limit:?} passed")))?
    }
}

impl Apply for Table {
    type Operation = Operation;
    type Reply = Reply;
    const LARGEST_BATCH: usize = 100;

    /// Carries out the operations in one transaction, and returns a reply for each.
    async fn apply(&self, operations: &[Operation]) -> Result<Vec<Reply>> {
        if let [only] = operations
            && let Some(reply) = self.try_fast_path(only).await?
        {
            return Ok(vec![reply]);
        }
        let mut rows = self.run(self.sql.apply(operations)).await?;
        let own = rows.iter().filter(|row| row.client == self.sql.id);
        let mut revoked: HashMap<u64, bool> = own.map(|row| (row.serial, row.revoked)).collect();
        let is_active = operations.iter().map(|(action, claim)| {
            let found = revoked.get(&claim.serial) == Some(&false);
            if *action == Action::Release {
                revoked.remove(&claim.serial);
            }
            found
        });
        let is_active: Vec<bool> = is_active.collect();

        rows.retain(|row| row.client != self.sql.id || revoked.contains_key(&row.serial));
        let queues: HashMap<&str, &[Row]> = row::queues(&mut rows)
            .map(|queue| (&*queue[0].name, queue))
            .collect();
        let replies = operations
            .iter()
            .zip(is_active)
            .map(|((_, claim), is_active)| {
                let queue = queues.get(&*claim.name).copied().unwrap_or_default();
                let status = self.status(claim, queue);
                Reply { is_active, status }
            });
        Ok(replies.collect())
    }
}
