//! Locks in a table of PostgreSQL, MySQL or SQLite: a row for each claim.
//!
//! A grant is not stored. A claim holds the lock when the rows before it leave room. Its `place` in
//! the queue is a number that only rises, so it serves as the grant's number too.

mod dialect;
mod errors;
mod fast_path;
#[cfg(feature = "postgres")]
mod listener;
mod poller;
mod pool;
mod row;
mod source;
mod statements;
mod table;

use std::sync::Arc;

use async_trait::async_trait;
use tokio_util::task::AbortOnDropHandle;

use self::poller::QueuePoller;
pub use self::pool::LockPool;
use self::row::Row;
use self::statements::Action;
use self::table::{Reply, Table};
use super::batch_sender::{Apply, BatchSender};
use super::{Backend, ClaimStatus, Client, Connector, IfBusy, PeriodState, connector};
use crate::ConnectError;
use crate::lock::claim::Claim;
use crate::lock::error::{LockError, Result};
use crate::lock::info::LockInfo;

const PAGE_SIZE: usize = 500;

struct Sql {
    table: Arc<Table>,
    sender: BatchSender<Table>,
    poller: Arc<QueuePoller>,
    _polling: AbortOnDropHandle<()>,
}

impl LockPool {
    pub(in crate::lock) fn into_connector(self) -> Connector {
        connector(|client| Sql::start(self, client))
    }
}

impl Sql {
    fn start(pool: LockPool, client: Client) -> Self {
        let (table, poller) = (
            Arc::new(Table::new(pool, client)),
            Arc::<QueuePoller>::default(),
        );
        let sender = BatchSender::start(table.clone());
        let _polling = AbortOnDropHandle::new(tokio::spawn(poll(table.clone(), poller.clone())));
        Self {
            table,
            sender,
            poller,
            _polling,
        }
    }

    /// Sends an operation that may grant the lock to this client's own waiters, and has them checked.
    async fn send_and_poll(&self, action: Action, claim: &Arc<Claim>) -> Result<bool> {
        let reply = self.sender.send((action, claim.clone())).await?;
        self.poller.changed(&claim.name);
        Ok(reply.is_active)
    }

    async fn live_queue(&self, name: &str) -> Result<Vec<Row>> {
        let read = self.table.sql.read([name].into_iter());
        let mut queue = self.table.run(read).await?;
        queue.retain(|row| !row.time_left.is_zero());
        queue.sort_by_key(|row| row.place);
        Ok(queue)
    }
}

async fn poll(table: Arc<Table>, poller: Arc<QueuePoller>) {
    let polling = poller.run(&table);
    #[cfg(feature = "postgres")]
    let polling = futures_util::future::join(polling, listener::keep_listening(&table, &poller));
    polling.await;
}

#[async_trait]
impl Backend for Sql {
    async fn established(&self) -> Result<(), ConnectError> {
        self.table.set_up().await
    }

    fn open_standby(&self) -> Option<Box<dyn Backend>> {
        let Table { pool, sql, .. } = &*self.table;
        Some(Box::new(Self::start(
            pool.separate(),
            sql.client.for_standby(),
        )))
    }

    async fn request(&self, claim: &Arc<Claim>, if_busy: IfBusy) -> Result<ClaimStatus> {
        if if_busy == IfBusy::Wait {
            self.poller.add(claim);
        }
        let send = |action| self.sender.send((action, claim.clone()));
        let reply = match (claim.mark_requested(), if_busy) {
            (false, IfBusy::Wait) => match send(Action::FirstRequest).await? {
                // The claims that kept it out of the queue may have expired.
                Reply { status: Err(_), .. } => send(Action::Request(if_busy)).await?,
                reply => reply,
            },
            _ => send(Action::Request(if_busy)).await?,
        };
        let status = reply.status?;
        match (status, if_busy) {
            (ClaimStatus::Waiting { .. }, IfBusy::Wait) => self.poller.start_waiting(),
            // The claim was queued by an earlier request that was willing to wait.
            (ClaimStatus::Waiting { .. }, _) if reply.is_active => _ = self.release(claim).await?,
            _ => _ = self.poller.remove(&claim.name, claim.serial),
        }
        Ok(status)
    }

    async fn renew(&self, claims: &[Arc<Claim>]) -> Result<Vec<Result<bool>>> {
        let renewals: Vec<_> = claims.iter().map(|c| (Action::Renew, c.clone())).collect();
        let replies = self.table.apply(&renewals).await?;
        Ok(replies.iter().map(|reply| Ok(reply.is_active)).collect())
    }

    async fn downgrade(&self, claim: &Arc<Claim>) -> Result<bool> {
        self.send_and_poll(Action::Downgrade, claim).await
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        self.poller.remove(&claim.name, claim.serial);
        self.send_and_poll(Action::Release, claim).await
    }

    async fn revoke(&self, name: &str) -> Result<usize> {
        let queue = self.live_queue(name).await?;
        let holders = row::holders(&queue);
        if let Some(last) = holders.last() {
            let revocation = self.table.sql.revoke(name, last.place);
            self.table.run(revocation).await?;
        }
        Ok(holders.len())
    }

    async fn inspect(&self, name: &str) -> Result<LockInfo> {
        Ok(row::describe(name, &self.live_queue(name).await?))
    }

    async fn list(&self) -> Result<Vec<LockInfo>> {
        let (mut locks, mut after) = (Vec::new(), String::new());
        loop {
            let page = self.table.sql.read_page(&after, PAGE_SIZE);
            let mut rows = self.table.run(page).await?;
            match rows.iter().map(|row| &row.name).max() {
                Some(last) if *last > after => after = last.clone(),
                _ => return Ok(locks),
            }
            rows.retain(|row| !row.time_left.is_zero());
            locks.extend(row::queues(&mut rows).map(|queue| row::describe(&queue[0].name, queue)));
        }
    }

    async fn read_period(&self, name: &str) -> Result<PeriodState> {
        let selected = self
            .table
            .run_on_periods(self.table.sql.read_period(name))
            .await?;
        selected.period.ok_or_else(LockError::malformed)
    }

    async fn use_period(&self, name: &str, end_ms: u64) -> Result<()> {
        let upsert = self.table.sql.use_period(name, end_ms);
        self.table.run_on_periods(upsert).await.map(drop)
    }

    async fn sweep(&self) -> Result<()> {
        loop {
            let expired = self
                .table
                .run(self.table.sql.read_expired(PAGE_SIZE))
                .await?;
            if !expired.is_empty() {
                let names = expired.iter().map(|row| row.name.as_str());
                let deletion = self.table.sql.delete_expired(names);
                self.table.run(deletion).await?;
            }
            if expired.len() < PAGE_SIZE {
                return Ok(());
            }
        }
    }
}
