//! Seawall's own layout: all locks of a namespace are fields of one hash, or of 16 on a cluster.
//!
//! So there is no key for each name, and one script call can serve many locks. The hash has no TTL,
//! which keeps the locks out of reach of the `volatile-*` eviction policies.

mod client_id;
mod failover;
mod format;
mod hashes;
mod read;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use redis::Value;
use tokio_util::task::AbortOnDropHandle;

use self::format::{Action, Operation};
use self::hashes::{Hash, Hashes};
use self::read::Page;
use super::link::Settings;
use super::periods;
use super::reply::{integer, is_yes};
use crate::ConnectError;
use crate::lock::backend::batch_sender::{Apply, BatchSender};
use crate::lock::backend::queue::QUEUE_FULL;
use crate::lock::backend::{Backend, ClaimStatus, Client, IfBusy, PeriodState};
use crate::lock::claim::Claim;
use crate::lock::error::{LockError, Result};
use crate::lock::info::LockInfo;

pub(super) struct Native {
    hashes: Arc<Hashes>,
    sender: BatchSender<Hashes>,
    _connection_watcher: Option<AbortOnDropHandle<()>>,
}

impl Native {
    pub fn open(settings: Settings, client: Client) -> Self {
        let native = Self::open_for_renewals(settings, client);
        let watcher = tokio::spawn(failover::watch_connections(native.hashes.clone()));
        Self {
            _connection_watcher: Some(AbortOnDropHandle::new(watcher)),
            ..native
        }
    }

    /// A standby must not act on a failover, since its own table of claims is empty.
    fn open_for_renewals(settings: Settings, client: Client) -> Self {
        let hashes = Arc::new(Hashes::open(settings, client));
        let sender = BatchSender::start(hashes.clone());
        Self {
            hashes,
            sender,
            _connection_watcher: None,
        }
    }

    async fn send(&self, action: Action, claim: &Claim) -> Result<Value> {
        self.sender.send(Operation::on_claim(action, claim)).await?
    }

    fn on_lock(&self, action: Action, name: &str) -> Operation {
        Operation::on_lock(action, name, self.hashes.link.client.lease)
    }

    async fn scan(&self, hash: &Hash, cursor: u64) -> Result<Page> {
        let connection = self.hashes.link.link.connection().await?;
        Page::scan(&connection, &hash.key, cursor).await
    }

    async fn list_hash(&self, hash: &Hash) -> Result<Vec<LockInfo>> {
        let (mut locks, mut cursor) = (Vec::new(), 0);
        loop {
            let page = self.scan(hash, cursor).await?;
            cursor = page.next;
            locks.extend(page.into_infos());
            if cursor == 0 {
                return Ok(locks);
            }
        }
    }

    /// Sweeps the next page of the hash, and goes on for as long as much of each page had expired.
    /// Redis expires its own keys in the same way.
    async fn sweep_hash(&self, hash: &Hash) -> Result<()> {
        loop {
            let page = self.scan(hash, hash.sweep_cursor.load(Relaxed)).await?;
            hash.sweep_cursor.store(page.next, Relaxed);
            let sweeps: Vec<_> = page
                .expired()
                .map(|n| self.on_lock(Action::Sweep, n))
                .collect();
            if !sweeps.is_empty() {
                self.hashes.apply(&sweeps).await?;
            }
            if page.next == 0 || sweeps.len() * 4 < page.locks.len() {
                return Ok(());
            }
        }
    }
}

#[async_trait]
impl Backend for Native {
    async fn established(&self) -> Result<(), ConnectError> {
        self.hashes.link.established().await?;
        self.hashes.first_connection_checked.wait().await;
        Ok(())
    }

    fn open_standby(&self) -> Option<Box<dyn Backend>> {
        let link = &self.hashes.link;
        Some(Box::new(Self::open_for_renewals(
            link.settings.for_standby()?,
            link.client.for_standby(),
        )))
    }

    fn needs_open_standby(&self) -> bool {
        self.hashes.link.needs_open_standby()
    }

    async fn request(&self, claim: &Arc<Claim>, if_busy: IfBusy) -> Result<ClaimStatus> {
        self.hashes.link.check_eviction().await?;
        let action = match if_busy {
            IfBusy::Wait => Action::Queue,
            IfBusy::GiveUp => Action::Try,
        };
        let reply = self.send(action, claim).await?;
        match (integer(&reply), reply) {
            (Some(grant @ 1..), _) => Ok(ClaimStatus::Granted(grant.unsigned_abs())),
            (Some(0), _) => Ok(ClaimStatus::Revoked),
            (Some(micros), _) => Ok(ClaimStatus::Waiting {
                recheck: Duration::from_micros(micros.unsigned_abs()),
            }),
            (_, Value::BulkString(first)) => Err(LockError::Mismatch {
                in_use: format::read_claim(&first)?.info.mode,
            }),
            (_, Value::Array(_)) => Err(self.hashes.link.pause_notice.error()),
            (_, Value::Nil | Value::Boolean(false)) => Err(QUEUE_FULL),
            _ => Err(LockError::malformed()),
        }
    }

    async fn renew(&self, claims: &[Arc<Claim>]) -> Result<Vec<Result<bool>>> {
        let renewals = claims.iter().map(|c| Operation::on_claim(Action::Renew, c));
        let replies = self.hashes.apply(&renewals.collect::<Vec<_>>()).await?;
        Ok(replies.into_iter().map(is_yes).collect())
    }

    async fn downgrade(&self, claim: &Arc<Claim>) -> Result<bool> {
        is_yes(self.send(Action::Downgrade, claim).await)
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        is_yes(self.send(Action::Release, claim).await)
    }

    async fn revoke(&self, name: &str) -> Result<usize> {
        let reply = self
            .sender
            .send(self.on_lock(Action::Revoke, name))
            .await??;
        Ok(integer(&reply).ok_or_else(LockError::malformed)? as usize)
    }

    async fn inspect(&self, name: &str) -> Result<LockInfo> {
        let connection = self.hashes.link.link.connection().await?;
        let page = Page::of_lock(&connection, &self.hashes.hash_of(name).key, name).await?;
        let lock = page.into_infos().next();
        Ok(lock.unwrap_or_else(|| LockInfo::from_queue(name, [])))
    }

    async fn list(&self) -> Result<Vec<LockInfo>> {
        let lists = self.hashes.all.iter().map(|hash| self.list_hash(hash));
        Ok(try_join_all(lists).await?.concat())
    }

    async fn read_period(&self, name: &str) -> Result<PeriodState> {
        periods::read(&self.hashes.link, name).await
    }

    async fn use_period(&self, name: &str, end_ms: u64) -> Result<()> {
        periods::record(&self.hashes.link, name, end_ms).await
    }

    async fn sweep(&self) -> Result<()> {
        try_join_all(self.hashes.all.iter().map(|hash| self.sweep_hash(hash))).await?;
        Ok(())
    }
}
