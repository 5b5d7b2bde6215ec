use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Subject;
use super::recorder::{Batch, Line, Recorder, Referrers};
use super::store::{self, Share};
use crate::database::Database;
use crate::random;
use crate::time::Day;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A large batch earns a longer pause, which keeps the writer's share of the processor small.
const PAUSE_A_ROW: Duration = Duration::from_micros(200);
const ROWS_A_TRANSACTION: usize = 5000;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(60);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);
const TIDY_INTERVAL: Duration = Duration::from_secs(600);

/// Moves a recorder's visits to the database, exactly once.
pub struct Writer {
    stop: CancellationToken,
    thread: JoinHandle<bool>,
}

impl Writer {
    pub fn start(database: Database, recorder: Arc<Recorder>) -> Self {
        let stop = CancellationToken::new();
        let mut work = Work {
            database,
            recorder,
            id: random::number(),
            part: 0,
        };
        let stopped = stop.clone();
        // On a thread of its own, so that sorting a large batch delays no redirect.
        let thread = tokio::task::spawn_blocking(move || {
            Handle::current().block_on(async {
                let overdue = async {
                    stopped.cancelled().await;
                    sleep(SHUTDOWN_TIMEOUT).await;
                };
                tokio::select! {
                    () = work.run(&stopped) => true,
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

struct Work {
    database: Database,
    recorder: Arc<Recorder>,
    id: i64,
    /// Counts transactions. The database knows the last, so one whose fate is unknown can be sent
    /// again.
    part: i64,
}

impl Work {
    async fn run(&mut self, stop: &CancellationToken) {
        let (mut pause, mut tidy_at) = (SHORTEST_PAUSE, Instant::now());
        loop {
            let is_last = tokio::select! {
                () = sleep(pause) => false,
                () = self.recorder.crowded.notified() => false,
                () = stop.cancelled() => true,
            };
            let rows = self.write(self.recorder.take()).await;
            if is_last {
                return;
            }
            pause = (PAUSE_A_ROW * rows as u32).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            if Instant::now() >= tidy_at {
                let tidied = stop.run_until_cancelled(timeout(ATTEMPT_TIMEOUT, self.tidy()));
                if !matches!(tidied.await, Some(Ok(Ok(true)))) {
                    tidy_at = Instant::now() + TIDY_INTERVAL;
                }
            }
        }
    }

    /// Returns the number of rows written.
    async fn write(&mut self, batch: Batch) -> usize {
        let mut lines: Vec<(Line, u64)> = batch.lines.into_iter().collect();
        let visits: u64 = lines.iter().map(|(_, visits)| visits).sum();
        let by_link = |line: &Line| Subject::link(line.link);
        let mut rows = self.write_by(by_link, &mut lines, &batch.referrers).await;
        lines.retain(|(line, _)| line.group != 0);
        let by_group = |line: &Line| Subject::group(line.group);
        rows += self.write_by(by_group, &mut lines, &batch.referrers).await;
        self.recorder.written.fetch_add(visits, Relaxed);
        rows
    }

    async fn write_by(
        &mut self,
        subject: fn(&Line) -> Subject,
        lines: &mut [(Line, u64)],
        referrers: &Referrers,
    ) -> usize {
        lines.sort_unstable_by_key(|(line, _)| (line.day, subject(line)));
        let mut rows = 0;
        for of_day in lines.chunk_by(|(a, _), (b, _)| a.day == b.day) {
            let shares: Vec<Share<'_>> = of_day
                .chunk_by(|(a, _), (b, _)| subject(a) == subject(b))
                .map(|lines| (subject(&lines[0].0), lines))
                .collect();
            for shares in shares.chunks(ROWS_A_TRANSACTION) {
                self.write_part(of_day[0].0.day, shares, referrers).await;
            }
            rows += shares.len();
        }
        rows
    }

    async fn write_part(&mut self, day: Day, shares: &[Share<'_>], referrers: &Referrers) {
        self.part += 1;
        let attempt = async || {
            let mut transaction = self.database.take_turn("visit_state").await?;
            if store::claim_part(&mut transaction, self.id, self.part).await? {
                store::add(&mut transaction, day, shares, referrers).await?;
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

    async fn tidy(&self) -> sqlx::Result<bool> {
        let mut transaction = self.database.take_turn("visit_state").await?;
        let has_more = store::tidy(&mut transaction).await?;
        transaction.commit().await?;
        Ok(has_more)
    }
}
