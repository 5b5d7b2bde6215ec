//! The right to serve a database: many processes with Redis may have it, or one without.
//!
//! Without Redis a process cannot hear of another's changes, so it takes the write side of a lock
//! in the database. Processes with Redis take the read side.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use seawall::{Guard, LockError};

use crate::database::{Database, Sql};
use crate::routes::RouteCache;
use crate::web::DRAIN_TIMEOUT;

/// Long enough for a process that is stopping to finish its last requests, and for the lease of
/// one that was killed to run out.
const ACQUIRE_TIMEOUT: Duration = DRAIN_TIMEOUT.saturating_add(Duration::from_secs(2));
const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Without Redis, and so as the only process.
    Solo,
    /// With Redis.
    Shared,
}

pub struct ServeLock {
    database: Database,
    mode: Mode,
    guard: Guard,
    /// The counts just after this process started.
    starts: Starts,
}

/// How many processes have ever started to serve this database, in each [`Mode`].
struct Starts {
    solo: i64,
    shared: i64,
    /// The value of `solo` when the cache in Redis was last cleared.
    solo_at_last_clear: i64,
}

impl ServeLock {
    pub async fn acquire(database: &Database, mode: Mode) -> anyhow::Result<Self> {
        let guard = acquire(database, mode).await.map_err(|error| match error {
            LockError::TimedOut => anyhow!(
                "another process is serving this database, and {} has no Redis to hear of \
                 changes: give every process the same --redis URL",
                match mode {
                    Mode::Solo => "this one",
                    Mode::Shared => "that one",
                }
            ),
            error => error.into(),
        })?;
        let count = Sql::new(match mode {
            Mode::Solo => "UPDATE link_state SET solo_runs = solo_runs + 1",
            Mode::Shared => "UPDATE link_state SET shared_runs = shared_runs + 1",
        });
        count.run(&mut database.connection().await?).await?;
        Ok(Self {
            database: database.clone(),
            mode,
            guard,
            starts: Starts::read(database).await?,
        })
    }

    /// Clears the cache if a process has served without Redis since it was last cleared. Redis
    /// never heard of that process's changes.
    pub async fn clear_outdated(&self, routes: &RouteCache) -> anyhow::Result<()> {
        if self.mode == Mode::Solo || self.starts.solo_at_last_clear == self.starts.solo {
            return Ok(());
        }
        match routes.clear().await {
            Ok(()) => {
                let note = Sql::new("UPDATE link_state SET solo_runs_cleared = ?");
                let mut connection = self.database.connection().await?;
                note.bind(self.starts.solo).run(&mut connection).await?;
            }
            // Redis is away. This process sends the `clear` before it reads from Redis again, and
            // the next process to start repeats it.
            Err(seawall::Error::Deferred { .. }) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Acquires the lock again after each database outage. Returns only if a process has served
    /// in the meantime whose changes this one could not hear of.
    pub async fn hold(&mut self) -> anyhow::Error {
        loop {
            self.guard.lost().await;
            loop {
                match self.try_reacquire().await {
                    Ok(true) => break,
                    Ok(false) => tokio::time::sleep(RETRY_PAUSE).await,
                    Err(conflict) => return conflict,
                }
            }
        }
    }

    async fn try_reacquire(&mut self) -> anyhow::Result<bool> {
        // The first check stops this process at once, where it would otherwise go on serving while
        // it waits for the lock. The second is final, as no conflicting process can start by then.
        if !self.check_starts().await? {
            return Ok(false);
        }
        match acquire(&self.database, self.mode).await {
            Ok(guard) if self.check_starts().await? => {
                self.guard = guard;
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    /// Fails if a conflicting process has started since this one did. Returns false while the
    /// database doesn't answer.
    async fn check_starts(&self) -> anyhow::Result<bool> {
        let Ok(starts) = Starts::read(&self.database).await else {
            return Ok(false);
        };
        ensure!(
            starts.solo == self.starts.solo
                && (self.mode == Mode::Shared || starts.shared == self.starts.shared),
            "another process began to serve this database while this one was cut off from it, \
             so this one's cache may be out of date"
        );
        Ok(true)
    }
}

/// Takes the lock alone, without counting a start.
pub async fn acquire(database: &Database, mode: Mode) -> Result<Guard, LockError> {
    let lock = database.locks.rwlock("serve");
    match mode {
        Mode::Solo => lock.write_timeout(ACQUIRE_TIMEOUT).await.map(Guard::from),
        Mode::Shared => lock.read_timeout(ACQUIRE_TIMEOUT).await,
    }
}

impl Starts {
    async fn read(database: &Database) -> sqlx::Result<Self> {
        let read = Sql::new("SELECT solo_runs, shared_runs, solo_runs_cleared FROM link_state");
        let (solo, shared, solo_at_last_clear) =
            read.one(&mut database.connection().await?).await?;
        Ok(Self {
            solo,
            shared,
            solo_at_last_clear,
        })
    }
}
