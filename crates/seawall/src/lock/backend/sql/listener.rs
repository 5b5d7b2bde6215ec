//! PostgreSQL's notifications, on one connection that is opened when the first claim has to wait.

use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions};
use tokio::time::{sleep, timeout};

use super::lookout::Lookout;
use super::table::Table;
use crate::BoxError;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
const PROBE_LIMIT: Duration = Duration::from_secs(5);
const PAUSE_BEHIND_POOLER: Duration = Duration::from_secs(600);

pub(super) async fn keep_listening(table: &Table, lookout: &Lookout) {
    let Some(options) = &table.pool.listen_at else {
        return;
    };
    lookout.needed.wait().await;
    loop {
        let outcome = listen(options, table, lookout).await;
        lookout.set_notified(false);
        tracing::debug!(?outcome, "waiters poll for their locks");
        sleep(outcome.map_or(PAUSE_AFTER_FAILURE, |()| PAUSE_BEHIND_POOLER)).await;
    }
}

/// Returns `Ok` if notifications don't get through, as behind a pooler in transaction mode.
async fn listen(
    options: &PgConnectOptions,
    table: &Table,
    lookout: &Lookout,
) -> Result<(), BoxError> {
    let pool = PgPoolOptions::new().max_connections(1);
    let mut listener = PgListener::connect_with(&pool.connect_lazy_with(options.clone())).await?;
    listener.eager_reconnect(false);
    let channel = table.sql.channel();
    timeout(PROBE_LIMIT, listener.listen(&channel)).await??;
    table.run(format!("NOTIFY {channel}")).await?;
    let probe = async {
        // A pooler may pass on what was meant for another user of the server's connection.
        while let Some(notification) = listener.try_recv().await? {
            if notification.channel() == channel && notification.payload().is_empty() {
                return Ok(());
            }
        }
        Err(BoxError::from("the connection closed"))
    };
    let Ok(probed) = timeout(PROBE_LIMIT, probe).await else {
        return Ok(());
    };
    probed?;

    lookout.set_notified(true);
    while let Some(notification) = listener.try_recv().await? {
        lookout.changed(str::from_utf8(&hex::decode(notification.payload())?)?);
    }
    Err("the connection closed".into())
}
