//! After a failover or a restart from a snapshot, held locks may be missing. These layouts have no
//! place to say so, so Seawall's clients agree among themselves to take none for a lease.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::Moment;
use crate::lock::backend::Client;
use crate::lock::backend::redis::store::{CHECK_PERIOD, Finding};
use crate::lock::error::Result;
use crate::redis::{Connection, Script};

static PAUSE: Script = Script::new(include_str!("pause.lua"));

#[derive(Default)]
pub(super) struct Pause(Finding<Moment>);

impl Pause {
    /// How much longer no lock may be taken over this connection.
    pub async fn left(&self, connection: &Arc<Connection>, client: &Client) -> Result<Duration> {
        // Asking also puts the note back after a flush. Without it, a restart would go unnoticed.
        let period = client.lease.length().min(CHECK_PERIOD);
        let ask = async {
            let mut call = PAUSE.call(&[format!("{}:lock-server:v1", client.namespace)]);
            call.arg(connection.run_id());
            call.arg(
                &[client.lease.length(), period, connection.time_as_primary()]
                    .map(|span| span.as_millis() as u64),
            );
            let millis = connection.run_confirmed(&call).await?;
            Ok(Moment::now() + Duration::from_millis(millis))
        };
        let paused_until = self.0.get_or_find(connection, period, ask).await?;
        Ok(paused_until.remaining())
    }
}
