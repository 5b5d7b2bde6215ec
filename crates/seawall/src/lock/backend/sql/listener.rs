//! PostgreSQL's notifications, on one connection that is opened when the first claim has to wait.

use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions};
use tokio::time::{sleep, timeout};

use super::poller::QueuePoller;
use super::table::Table;
use crate::BoxError;
use crate::backoff::Backoff;

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_BEHIND_POOLER: Duration = Duration::from_secs(600);

pub(super) async fn keep_listening(table: &Table, poller: &QueuePoller) {
    let Some(options) = &table.pool.listen_at else {
        return;
    };
    poller.needed.wait().await;
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
    loop {
        let outcome = listen(options, table, poller, &mut backoff).await;
        poller.set_notified(false);
        tracing::debug!(?outcome, "waiters poll for their locks");
        sleep(outcome.map_or_else(|_| backoff.next_delay(), |()| RETRY_BEHIND_POOLER)).await;
    }
}

/// Returns `Ok` if notifications don't get through, as behind a pooler in transaction mode.
async fn listen(
    options: &PgConnectOptions,
    table: &Table,
    poller: &QueuePoller,
    backoff: &mut Backoff,
) -> Result<(), BoxError> {
    let pool = PgPoolOptions::new().max_connections(1);
    let mut listener = PgListener::connect_with(&pool.connect_lazy_with(options.clone())).await?;
    listener.eager_reconnect(false);
    let channel = table.sql.channel();
    timeout(PROBE_TIMEOUT, listener.listen(&channel)).await??;
    table.run(format!("NOTIFY {channel}")).await?;
    let probe = async {
        // A pooler may pass on notifications that were meant for another of its clients.
        while let Some(notification) = listener.try_recv().await? {
            if notification.channel() == channel && notification.payload().is_empty() {
                return Ok(());
            }
        }
        Err(BoxError::from("the connection closed"))
    };
    let Ok(probed) = timeout(PROBE_TIMEOUT, probe).await else {
        return Ok(());
    };
    probed?;

    backoff.reset();
    poller.set_notified(true);
    while let Some(notification) = listener.try_recv().await? {
        poller.changed(str::from_utf8(&hex::decode(notification.payload())?)?);
    }
    Err("the connection closed".into())
}
