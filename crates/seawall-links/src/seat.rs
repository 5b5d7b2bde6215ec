//! The right to serve a database: many processes with Redis, or one without.
//!
//! Without Redis a process cannot hear of another's changes, so it takes the write side of a lock
//! in the database. Those with Redis take the read side.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use seawall::{Guard, LockError};

use crate::database::{Database, Sql};
use crate::routes::RouteCache;
use crate::web::DRAIN_TIMEOUT;

/// A process keeps its seat while its last calls finish, or for a lease if it is killed.
const PATIENCE: Duration = DRAIN_TIMEOUT.saturating_add(Duration::from_secs(2));
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub struct Seat {
    database: Database,
    is_solo: bool,
    guard: Guard,
    runs: Runs,
}

struct Runs {
    solo: i64,
    shared: i64,
    cleared: i64,
}

impl Seat {
    pub async fn take(database: &Database, is_solo: bool) -> anyhow::Result<Self> {
        let guard = lock(database, is_solo).await.map_err(|error| match error {
            LockError::TimedOut => anyhow!(
                "another process is serving this database, and {} has no Redis to hear of \
                 changes: give every process the same --redis URL",
                if is_solo { "this one" } else { "that one" }
            ),
            error => error.into(),
        })?;
        let count = Sql::new(match is_solo {
            true => "UPDATE link_state SET solo_runs = solo_runs + 1",
            false => "UPDATE link_state SET shared_runs = shared_runs + 1",
        });
        count.run(&mut *database.connection().await?).await?;
        Ok(Self {
            database: database.clone(),
            is_solo,
            guard,
            runs: Runs::read(database).await?,
        })
    }

    /// Drops what Redis still holds from before a process served without it.
    pub async fn catch_up(&self, routes: &RouteCache) -> anyhow::Result<()> {
        if self.is_solo || self.runs.cleared == self.runs.solo {
            return Ok(());
        }
        match routes.clear().await {
            Ok(()) => {
                let note = Sql::new("UPDATE link_state SET solo_runs_cleared = ?");
                let mut connection = self.database.connection().await?;
                note.bind(self.runs.solo).run(&mut connection).await?;
            }
            // It is sent before Redis is read. The next process to start clears again.
            Err(seawall::Error::Deferred { .. }) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Takes the seat again after each database outage. Returns only if another process served
    /// meanwhile whose changes this one has missed.
    pub async fn keep(&mut self) -> anyhow::Error {
        loop {
            self.guard.lost().await;
            loop {
                match self.retake().await {
                    Ok(true) => break,
                    Ok(false) => tokio::time::sleep(RETRY_PAUSE).await,
                    Err(displaced) => return displaced,
                }
            }
        }
    }

    async fn retake(&mut self) -> anyhow::Result<bool> {
        // Before the lock, so as not to go on serving while waiting for it; and after it, when
        // nobody else can start any more.
        if !self.is_undisturbed().await? {
            return Ok(false);
        }
        match lock(&self.database, self.is_solo).await {
            Ok(guard) if self.is_undisturbed().await? => {
                self.guard = guard;
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    /// False while the database doesn't answer.
    async fn is_undisturbed(&self) -> anyhow::Result<bool> {
        let Ok(runs) = Runs::read(&self.database).await else {
            return Ok(false);
        };
        ensure!(
            runs.solo == self.runs.solo && (!self.is_solo || runs.shared == self.runs.shared),
            "another process began to serve this database while this one was cut off from it, \
             so this one's cache may be out of date"
        );
        Ok(true)
    }
}

async fn lock(database: &Database, is_solo: bool) -> Result<Guard, LockError> {
    let lock = database.locks.rwlock("serve");
    match is_solo {
        true => lock.write_timeout(PATIENCE).await.map(Guard::from),
        false => lock.read_timeout(PATIENCE).await,
    }
}

impl Runs {
    async fn read(database: &Database) -> sqlx::Result<Self> {
        let read = Sql::new("SELECT solo_runs, shared_runs, solo_runs_cleared FROM link_state");
        let (solo, shared, cleared) = read.one(&mut *database.connection().await?).await?;
        Ok(Self {
            solo,
            shared,
            cleared,
        })
    }
}
