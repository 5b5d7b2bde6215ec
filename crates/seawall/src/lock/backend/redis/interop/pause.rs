//! After a failover or a restart, held locks may be missing. These layouts have no place to record
//! that, so Seawall's clients agree among themselves to take no lock for a lease.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::Moment;
use crate::lock::backend::redis::link::{CHECK_PERIOD, LockLink, PerConnection};
use crate::lock::error::Result;
use crate::lock::lease::LeaseTime;
use crate::redis::{Connection, Script};

static PAUSE: Script = Script::new(include_str!("pause.lua"));

/// The end of the pause, and the lease that the server was told of when it gave that answer.
#[derive(Default)]
pub(super) struct Pause(PerConnection<(Moment, LeaseTime)>);

impl Pause {
    /// How much longer no lock may be taken over this connection. The server is told of `lease`
    /// first, so that a pause after its failure lasts long enough.
    pub async fn time_left(
        &self,
        link: &LockLink,
        connection: &Arc<Connection>,
        lease: LeaseTime,
    ) -> Result<Duration> {
        if let Some((end, _)) = self.0.get(connection).filter(|(_, told)| *told >= lease) {
            return Ok(end.remaining());
        }
        let lease = lease.max(link.client.lease);
        // Asking also restores the record after a flush. Without it, a failover would go unnoticed.
        let period = link.client.lease.length().min(CHECK_PERIOD);
        let if_empty = link.pause_if_empty(connection, lease);
        let times = [
            lease.length(),
            period,
            connection.time_as_primary(),
            if_empty,
        ];

        let mut call = PAUSE.call(&[format!("{}:lock-server:v1", link.client.namespace)]);
        call.arg(connection.run_id())
            .arg(&times.map(|time| time.as_millis() as u64));
        let asked = Moment::now();
        let time_left = Duration::from_millis(Box::pin(connection.run_confirmed(&call)).await?);
        if !time_left.is_zero() {
            link.pause_notice.record(time_left);
        }
        let lifetime = period.saturating_sub(asked.elapsed());
        self.0
            .set(connection, lifetime, (Moment::now() + time_left, lease));
        Ok(time_left)
    }
}
