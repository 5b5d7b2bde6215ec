//! What a [`Seawall`] tells of itself and of its fleet.

use super::Seawall;
use crate::{Alarms, BuildError, Error, Fleet, FollowerReport, Locks, Snapshot, name};

impl Seawall {
    /// This process's caches, origins, locks, hot keys and latest alarms.
    pub fn snapshot(&self) -> Snapshot {
        self.monitor().snapshot()
    }

    /// The same for every process of the namespace, read from Redis. Reading delays no writer.
    /// Cancel safe.
    ///
    /// # Errors
    ///
    /// [`Error::Redis`] if Redis is away.
    pub async fn fleet(&self) -> Result<Fleet, Error> {
        self.monitor().fleet().await
    }

    /// The latest report of each follower of a database, in the order of their databases.
    /// Cancel safe.
    ///
    /// # Errors
    ///
    /// [`Error::Redis`] if Redis is away.
    pub async fn followers(&self) -> Result<Vec<FollowerReport>, Error> {
        self.monitor().followers().read().await
    }

    /// Replaces the report that has this one's `id`, as sent by this process now. A report stays
    /// for an hour. Cancel safe.
    ///
    /// # Errors
    ///
    /// [`Error::Redis`] if Redis is away.
    pub async fn report_follower(&self, report: FollowerReport) -> Result<(), Error> {
        let monitor = self.monitor();
        monitor.followers().write(report, monitor.process()).await
    }

    /// Removes a follower's report, so that its silence rings no alarm. Cancel safe.
    ///
    /// # Errors
    ///
    /// [`Error::Redis`] if Redis is away.
    pub async fn forget_follower(&self, id: &str) -> Result<(), Error> {
        self.monitor().followers().remove(id).await
    }

    /// This process's alarms from now on. Each is logged too, as a warning of `seawall::alarm`.
    pub fn alarms(&self) -> Alarms {
        self.monitor().alarms()
    }

    /// Adds a lock client to the snapshots, metrics and alarms, in place of any other of this
    /// `name`, and keeps it alive. That of [`locks`](Self::locks) is there already, as `default`.
    ///
    /// # Errors
    ///
    /// If the name is not one that a cache could have.
    pub fn watch_locks(&self, name: &str, locks: &Locks) -> Result<(), BuildError> {
        BuildError::require(name::is_valid(name), "name", name::RULE)?;
        self.monitor().watch_locks(name, locks);
        Ok(())
    }
}
