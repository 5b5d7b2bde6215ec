//! Locks in a table of PostgreSQL, MySQL or SQLite: a row for each claim.
//!
//! Nothing records a grant. A claim holds the lock when the rows before it leave room, and its
//! place in the queue, which only rises, is its token.

mod dialect;
#[cfg(feature = "postgres")]
mod listener;
mod lookout;
mod pool;
mod row;
mod source;
mod statements;
mod table;

use std::sync::Arc;

use async_trait::async_trait;
use tokio_util::task::AbortOnDropHandle;

use self::lookout::Lookout;
pub use self::pool::LockPool;
use self::row::Row;
use self::statements::Verb;
use self::table::Table;
use super::batcher::{Apply, Batcher};
use super::{Backend, Client, IfBusy, Opener, Standing, opener};
use crate::ConnectError;
use crate::lock::LockInfo;
use crate::lock::engine::Claim;
use crate::lock::error::Result;

const PAGE: usize = 500;

struct Sql {
    table: Arc<Table>,
    batcher: Batcher<Table>,
    lookout: Arc<Lookout>,
    _watch: AbortOnDropHandle<()>,
}

impl LockPool {
    pub(in crate::lock) fn into_opener(self) -> Opener {
        opener(|client| Sql::start(self, client))
    }
}

impl Sql {
    fn start(pool: LockPool, client: Client) -> Self {
        let (table, lookout) = (
            Arc::new(Table::new(pool, client)),
            Arc::<Lookout>::default(),
        );
        let batcher = Batcher::start(table.clone());
        let _watch = AbortOnDropHandle::new(tokio::spawn(watch(table.clone(), lookout.clone())));
        Self {
            table,
            batcher,
            lookout,
            _watch,
        }
    }

    /// Sends an operation that may let this client's own waiters in.
    async fn make_room(&self, verb: Verb, claim: &Arc<Claim>) -> Result<bool> {
        let reply = self.batcher.send((verb, claim.clone())).await?;
        self.lookout.changed(&claim.name);
        Ok(reply.in_force)
    }

    async fn live_queue(&self, name: &str) -> Result<Vec<Row>> {
        let read = self.table.sql.read([name].into_iter());
        let mut queue = self.table.run(read).await?;
        queue.retain(|row| !row.time_left.is_zero());
        queue.sort_by_key(|row| row.place);
        Ok(queue)
    }
}

async fn watch(table: Arc<Table>, lookout: Arc<Lookout>) {
    let watch = lookout.keep_watch(&table);
    #[cfg(feature = "postgres")]
    let watch = futures_util::future::join(watch, listener::keep_listening(&table, &lookout));
    watch.await;
}

#[async_trait]
impl Backend for Sql {
    async fn established(&self) -> Result<(), ConnectError> {
        self.table.set_up().await
    }

    async fn request(&self, claim: &Arc<Claim>, if_busy: IfBusy) -> Result<Standing> {
        if if_busy == IfBusy::Wait {
            self.lookout.add(claim);
        }
        let operation = (Verb::Request(if_busy), claim.clone());
        let reply = self.batcher.send(operation).await?;
        let standing = reply.standing?;
        match (standing, if_busy) {
            (Standing::Waiting { .. }, IfBusy::Wait) => self.lookout.rouse(),
            // An earlier request, which did wait, has queued it.
            (Standing::Waiting { .. }, _) if reply.in_force => _ = self.release(claim).await?,
            _ => _ = self.lookout.remove(&claim.name, claim.serial),
        }
        Ok(standing)
    }

    async fn renew(&self, claims: &[Arc<Claim>]) -> Result<Vec<Result<bool>>> {
        let renewals: Vec<_> = claims.iter().map(|c| (Verb::Renew, c.clone())).collect();
        let replies = self.table.apply(&renewals).await?;
        Ok(replies.iter().map(|reply| Ok(reply.in_force)).collect())
    }

    async fn downgrade(&self, claim: &Arc<Claim>) -> Result<bool> {
        self.make_room(Verb::Downgrade, claim).await
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        self.lookout.remove(&claim.name, claim.serial);
        self.make_room(Verb::Release, claim).await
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
            let page = self.table.sql.read_page(&after, PAGE);
            let mut rows = self.table.run(page).await?;
            match rows.iter().map(|row| &row.name).max() {
                Some(last) if *last > after => after = last.clone(),
                _ => return Ok(locks),
            }
            rows.retain(|row| !row.time_left.is_zero());
            locks.extend(row::queues(&mut rows).map(|queue| row::describe(&queue[0].name, queue)));
        }
    }

    async fn sweep(&self) -> Result<()> {
        loop {
            let expired = self.table.run(self.table.sql.read_expired(PAGE)).await?;
            if !expired.is_empty() {
                let names = expired.iter().map(|row| row.name.as_str());
                let deletion = self.table.sql.delete_expired(names);
                self.table.run(deletion).await?;
            }
            if expired.len() < PAGE {
                return Ok(());
            }
        }
    }
}
