//! Seawall's own layout: all locks of a namespace are fields of one hash, or of 16 on a cluster.
//!
//! That leaves no key per name, lets one script call serve many locks, and, since the hash has no
//! TTL, keeps the locks out of reach of the `volatile-*` eviction policies.

mod format;
mod table;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use redis::Value;

use self::format::{Operation, Verb};
use self::table::Table;
use super::store::{is_yes, paused};
use crate::ConnectError;
use crate::lock::LockInfo;
use crate::lock::backend::batcher::{Apply, Batcher};
use crate::lock::backend::queue::QUEUE_FULL;
use crate::lock::backend::{Backend, Client, IfBusy, Standing};
use crate::lock::engine::Claim;
use crate::lock::error::{LockError, Result};
use crate::redis::Server;

const SWEEP_SAMPLE: usize = 256;

pub(super) struct Native {
    table: Arc<Table>,
    batcher: Batcher<Table>,
}

impl Native {
    pub fn open(server: &Server, client: Client) -> Self {
        let table = Arc::new(Table::open(server, client));
        let batcher = Batcher::start(table.clone());
        Self { table, batcher }
    }

    async fn ask(&self, verb: Verb, claim: &Claim) -> Result<Value> {
        self.batcher.send(Operation::on_claim(verb, claim)).await?
    }
}

#[async_trait]
impl Backend for Native {
    async fn established(&self) -> Result<(), ConnectError> {
        self.table.established().await
    }

    async fn request(&self, claim: &Arc<Claim>, if_busy: IfBusy) -> Result<Standing> {
        self.table.store.check_eviction().await?;
        let verb = match if_busy {
            IfBusy::Wait => Verb::Queue,
            IfBusy::GiveUp => Verb::Try,
        };
        match self.ask(verb, claim).await? {
            Value::Int(grant @ 1..) => Ok(Standing::Granted(grant.unsigned_abs())),
            Value::Int(0) => Ok(Standing::Revoked),
            Value::Int(micros) => Ok(Standing::Waiting {
                recheck: Duration::from_micros(micros.unsigned_abs()),
            }),
            Value::BulkString(front) => Err(LockError::Mismatch {
                in_use: format::read_claim(&front)?.1.mode,
            }),
            Value::Array(_) => Err(paused()),
            _ => Err(QUEUE_FULL),
        }
    }

    async fn renew(&self, claims: &[Arc<Claim>]) -> Result<Vec<Result<bool>>> {
        let renewals = claims.iter().map(|c| Operation::on_claim(Verb::Renew, c));
        let replies = self.table.apply(&renewals.collect::<Vec<_>>()).await?;
        Ok(replies.into_iter().map(is_yes).collect())
    }

    async fn downgrade(&self, claim: &Arc<Claim>) -> Result<bool> {
        is_yes(self.ask(Verb::Downgrade, claim).await)
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        is_yes(self.ask(Verb::Release, claim).await)
    }

    async fn revoke(&self, name: &str) -> Result<usize> {
        let revocation = Operation::on_lock(Verb::Revoke, name);
        match self.batcher.send(revocation).await?? {
            Value::Int(holders) => Ok(holders as usize),
            _ => Err(LockError::malformed()),
        }
    }

    async fn inspect(&self, name: &str) -> Result<LockInfo> {
        self.table.read(name).await
    }

    async fn list(&self) -> Result<Vec<LockInfo>> {
        self.table.read_all().await
    }

    /// Samples as Redis does for its own expiry: again while much of a sample was dead.
    async fn sweep(&self) -> Result<()> {
        loop {
            let names = self.table.sample(SWEEP_SAMPLE).await?;
            let sweeps = names.iter().map(|n| Operation::on_lock(Verb::Sweep, n));
            let replies = self.table.apply(&sweeps.collect::<Vec<_>>()).await?;
            let swept = replies.into_iter().flat_map(is_yes).filter(|&gone| gone);
            if swept.count() < SWEEP_SAMPLE / 4 {
                return Ok(());
            }
        }
    }
}
