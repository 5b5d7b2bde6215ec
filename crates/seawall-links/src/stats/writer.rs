//! The task that moves visits from memory to the database.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::merge::{self, LinkVisits};
use super::recorder::{Batch, Recorder, Referrers, Visit};
use super::{client, purge, store};
use crate::database::{Database, Tables};
use crate::random;
use crate::time::Day;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The pause grows with the size of the last batch, which keeps the writer's share of the processor
/// small.
const PAUSE_PER_LINK: Duration = Duration::from_micros(200);
const LINKS_PER_TRANSACTION: usize = 5000;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(60);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);

/// Moves a recorder's visits to the database, exactly once.
pub struct Writer {
    stop: CancellationToken,
    thread: JoinHandle<bool>,
}

impl Writer {
    pub fn start(database: Database, recorder: Arc<Recorder>) -> Self {
        let stop = CancellationToken::new();
        let mut task = Task {
            database,
            recorder,
            id: random::number(),
            sequence: 0,
        };
        let stopped = stop.clone();
        // It has a thread of its own, so that sorting a large batch delays no redirect.
        let thread = tokio::task::spawn_blocking(move || {
            client::prepare_crawler_list();
            Handle::current().block_on(async {
                let overdue = async {
                    stopped.cancelled().await;
                    sleep(SHUTDOWN_TIMEOUT).await;
                };
                tokio::select! {
                    () = task.run(&stopped) => true,
                    () = overdue => false,
                }
            })
        });
        Self { stop, thread }
    }

    /// Writes what is left.
    pub async fn finish(self) -> anyhow::Result<()> {
        self.stop.cancel();
        anyhow::ensure!(
            self.thread.await?,
            "the last visits are lost: the database did not take them in {SHUTDOWN_TIMEOUT:?}"
        );
        Ok(())
    }
}

struct Task {
    database: Database,
    recorder: Arc<Recorder>,
    id: i64,
    /// The number of the current transaction. The database stores the last one that committed, so
    /// a transaction whose outcome is unknown can safely be sent again.
    sequence: i64,
}

impl Task {
    async fn run(&mut self, stop: &CancellationToken) {
        let (mut pause, mut purged_on) = (SHORTEST_PAUSE, None);
        loop {
            let is_last = tokio::select! {
                () = sleep(pause) => false,
                () = self.recorder.filling_up.notified() => false,
                () = stop.cancelled() => true,
            };
            let links = self.write(self.recorder.take()).await;
            if is_last {
                return;
            }
            pause = (PAUSE_PER_LINK * links as u32).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            let today = Day::today();
            if purged_on != Some(today) {
                let purge = stop.run_until_cancelled(timeout(ATTEMPT_TIMEOUT, self.purge(today)));
                let is_done = matches!(purge.await, Some(Ok(Ok(false))));
                purged_on = is_done.then_some(today);
            }
        }
    }

    /// Returns the number of links that were visited.
    async fn write(&mut self, batch: Batch) -> usize {
        let mut visits: Vec<(Visit, u64)> = batch.visits.into_iter().collect();
        visits.sort_unstable_by_key(|(visit, _)| (visit.day, visit.link));
        let mut link_count = 0;
        for of_day in visits.chunk_by(|(a, _), (b, _)| a.day == b.day) {
            let links: Vec<_> = of_day.chunk_by(|(a, _), (b, _)| a.link == b.link).collect();
            for links in links.chunks(LINKS_PER_TRANSACTION) {
                self.commit(of_day[0].0.day, links, &batch.referrers).await;
            }
            link_count += links.len();
        }
        let written = visits.iter().map(|(_, times)| times).sum();
        self.recorder.written.fetch_add(written, Relaxed);
        link_count
    }

    /// Tries until the transaction has committed.
    async fn commit(&mut self, day: Day, links: &[LinkVisits<'_>], referrers: &Referrers) {
        self.sequence += 1;
        let attempt = async || {
            let mut transaction = self.database.begin_writing(&[Tables::Visits]).await?;
            if store::record_sequence(&mut transaction, self.id, self.sequence).await? {
                merge::add_visits(&mut transaction, day, links, referrers).await?;
            }
            transaction.commit().await
        };
        for failures in 0_u64.. {
            let cause = match timeout(ATTEMPT_TIMEOUT, attempt()).await {
                Ok(Ok(())) => return,
                Ok(Err(error)) => error.to_string(),
                Err(_) => "no answer".into(),
            };
            if failures % 60 == 0 {
                tracing::warn!("visits wait in memory for the database: {cause}");
            }
            sleep(SHORTEST_PAUSE).await;
        }
    }

    /// Returns whether there may be more to purge.
    async fn purge(&self, today: Day) -> sqlx::Result<bool> {
        let tables = [Tables::Links, Tables::Visits];
        let mut transaction = self.database.begin_writing(&tables).await?;
        let has_more = purge::purge(&mut transaction, today).await?;
        transaction.commit().await?;
        Ok(has_more)
    }
}
