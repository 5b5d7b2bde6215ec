//! The task that sends whatever rows their writers have not.

use std::sync::Arc;
use std::time::Duration;

use super::table::{PAGE, Row, Table};
use crate::Error;
use crate::coherence::{Coherence, InvalidateOptions};

/// The mean time between two looks at the table.
const POLL: Duration = Duration::from_millis(250);

pub(super) async fn relay(table: Arc<Table>, coherence: Arc<Coherence>) {
    let mut relay = Relay {
        table,
        coherence: Arc::clone(&coherence),
        after: String::new(),
    };
    let mut is_failing = false;
    let relaying = async {
        loop {
            tokio::time::sleep(POLL.mul_f64(0.5 + fastrand::f64())).await;
            let outcome = relay.sweep().await;
            if let (Err(cause), false) = (&outcome, is_failing) {
                tracing::warn!(%cause, "cannot relay the outbox");
            }
            is_failing = outcome.is_err();
        }
    };
    tokio::select! {
        () = relaying => {}
        () = coherence.closed() => {}
    }
}

struct Relay {
    table: Arc<Table>,
    coherence: Arc<Coherence>,
    /// The id of the last row that was taken up.
    after: String,
}

impl Relay {
    async fn sweep(&mut self) -> Result<(), Error> {
        // While Redis is away the rows stay, and each should be taken up once, not in every sweep.
        if !self.coherence.has_deferred() {
            self.after.clear();
        }
        let mut outcome = Ok(());
        loop {
            let mut rows = self.table.due_after(&self.after).await?;
            let Some(last) = rows.last() else {
                return outcome;
            };
            self.after.clone_from(&last.id);
            let is_last_page = rows.len() < PAGE;

            let mut changes = Vec::new();
            rows.retain(|row: &Row| {
                let decoded = row
                    .changes()
                    .map(|more| changes.extend(more.into_iter().map(Arc::new)));
                if decoded.is_none() {
                    let reason = format!("the row {:?} is of an unknown format", row.id);
                    outcome = Err(Error::Outbox(Arc::new(std::io::Error::other(reason))));
                }
                decoded.is_some()
            });
            match self
                .coherence
                .invalidate(changes, InvalidateOptions::default())
                .await
            {
                Ok(()) => self.table.settle(&rows).await?,
                Err(Error::Deferred { .. }) => {}
                Err(error) => return Err(error),
            }
            if is_last_page {
                return outcome;
            }
        }
    }
}
