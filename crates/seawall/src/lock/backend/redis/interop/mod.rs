//! Other clients' layouts: Redisson's, and that of the plain `SET NX` recipe.
//!
//! Neither has a queue. A waiter stores nothing. It subscribes to the lock's releases, and tries
//! again after each.

mod keyspace;
mod layout;
mod pause;
mod subscriptions;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use redis::Value;
use tokio_util::task::AbortOnDropHandle;

use self::keyspace::{Action, Keyspace, Operation};
pub(super) use self::layout::Layout;
use self::pause::Pause;
use self::subscriptions::Subscriptions;
use super::link::{KeyTtl, LockLink, Settings};
use super::periods;
use super::reply::{integer, is_yes};
use crate::ConnectError;
use crate::lock::backend::batch_sender::{Apply, BatchSender};
use crate::lock::backend::{Backend, ClaimStatus, Client, IfBusy, PeriodState};
use crate::lock::claim::Claim;
use crate::lock::error::{LockError, Result};
use crate::lock::info::{LockInfo, LockMode};

/// For layouts where another client's release sends no message that Seawall receives: the plain one,
/// and Redisson's on a cluster.
const POLL_PERIOD: Duration = Duration::from_millis(25);
/// Elsewhere only a downgrade in Redisson sends no message. This must be shorter than the life of a
/// waiting writer's priority key, which each attempt renews.
const LONGEST_RECHECK: Duration = Duration::from_secs(1);

pub(super) struct Interop {
    keyspace: Arc<Keyspace>,
    sender: BatchSender<Keyspace>,
    subscriptions: Arc<Subscriptions>,
    _subscriber: AbortOnDropHandle<()>,
}

impl Interop {
    pub fn open(settings: Settings, client: Client, layout: Layout) -> Self {
        let subscriptions = Arc::<Subscriptions>::default();
        let link = LockLink::open(settings, client, KeyTtl::Lease, Vec::new(), {
            let subscriptions = subscriptions.clone();
            move |channel, message| {
                // An empty message is sent only to count the subscribers.
                if !message.is_empty() {
                    subscriptions.wake(&String::from_utf8_lossy(channel));
                }
            }
        });
        let keyspace = Arc::new(Keyspace {
            link,
            layout,
            pause: Pause::default(),
        });
        let subscriber = tokio::spawn({
            let (subscriptions, keyspace) = (subscriptions.clone(), keyspace.clone());
            async move { subscriptions.keep_subscribed(&keyspace.link.link).await }
        });
        Self {
            sender: BatchSender::start(keyspace.clone()),
            keyspace,
            subscriptions,
            _subscriber: AbortOnDropHandle::new(subscriber),
        }
    }

    async fn send(&self, action: Action, claim: &Arc<Claim>, is_subscribed: bool) -> Result<Value> {
        let claim = claim.clone();
        let operation = Operation {
            action,
            claim,
            is_subscribed,
        };
        self.sender.send(operation).await?
    }

    fn channels(&self, claim: &Claim) -> Vec<String> {
        let Keyspace { link, layout, .. } = &*self.keyspace;
        let (key, mode) = (link.client.shared_name(&claim.name), claim.mode());
        let mut channels = vec![layout.channel(mode, &key)];
        if (*layout, mode) == (Layout::Redisson, LockMode::Mutex) {
            channels.push(layout::seawall_waiters_channel(&key));
        }
        channels
    }

    /// Returns whether other claims of this client wait for the lock.
    fn unsubscribe(&self, claim: &Claim) -> bool {
        let remove = |others, channel| self.subscriptions.remove(channel, claim) | others;
        !self.subscriptions.is_empty() && self.channels(claim).into_iter().fold(false, remove)
    }

    fn longest_recheck(&self) -> Duration {
        match self.keyspace.layout == Layout::Plain
            || self.keyspace.link.settings.server.is_cluster()
        {
            true => POLL_PERIOD.mul_f64(0.5 + fastrand::f64()),
            false => LONGEST_RECHECK,
        }
    }
}

#[async_trait]
impl Backend for Interop {
    async fn established(&self) -> Result<(), ConnectError> {
        let Keyspace { link, pause, .. } = &*self.keyspace;
        link.established().await?;
        // This writes the record of the server, so that replicas have it before any lock is taken.
        // A client that may only read goes on without it.
        if let Ok(connection) = link.link.connection().await {
            _ = pause.time_left(link, &connection, link.client.lease).await;
        }
        Ok(())
    }

    fn open_standby(&self) -> Option<Box<dyn Backend>> {
        let Keyspace { link, layout, .. } = &*self.keyspace;
        let (settings, client) = (link.settings.for_standby()?, link.client.for_standby());
        Some(Box::new(Self::open(settings, client, *layout)))
    }

    fn needs_open_standby(&self) -> bool {
        self.keyspace.link.needs_open_standby()
    }

    async fn request(&self, claim: &Arc<Claim>, if_busy: IfBusy) -> Result<ClaimStatus> {
        self.keyspace.layout.letter(claim.mode())?;
        self.keyspace.link.check_eviction().await?;
        let action = match if_busy {
            IfBusy::Wait => Action::Queue,
            IfBusy::GiveUp => Action::Try,
        };
        let reply = self.send(action, claim, false).await?;
        let status = match (integer(&reply), reply) {
            (Some(grant @ 1..), _) => ClaimStatus::Granted(grant.unsigned_abs()),
            (Some(millis), _) => ClaimStatus::Waiting {
                recheck: Duration::from_millis(millis.unsigned_abs()).min(self.longest_recheck()),
            },
            (_, Value::Array(_)) => return Err(self.keyspace.link.pause_notice.error()),
            _ => {
                return Err(LockError::Invalid(
                    "the lock's key holds data of another type",
                ));
            }
        };
        if let (ClaimStatus::Waiting { .. }, IfBusy::Wait) = (status, if_busy) {
            let channels = self.channels(claim).into_iter();
            channels.for_each(|channel| self.subscriptions.add(channel, claim));
            self.subscriptions.refresh();
        } else {
            self.unsubscribe(claim);
        }
        Ok(status)
    }

    async fn renew(&self, claims: &[Arc<Claim>]) -> Result<Vec<Result<bool>>> {
        let renewals = claims.iter().map(|claim| Operation {
            action: Action::Renew,
            claim: claim.clone(),
            is_subscribed: false,
        });
        let replies = self.keyspace.apply(&renewals.collect::<Vec<_>>()).await?;
        Ok(replies.into_iter().map(is_yes).collect())
    }

    async fn downgrade(&self, claim: &Arc<Claim>) -> Result<bool> {
        is_yes(self.send(Action::Downgrade, claim, false).await)
    }

    async fn release(&self, claim: &Arc<Claim>) -> Result<bool> {
        if self.keyspace.layout.letter(claim.mode()).is_err() {
            return Ok(false);
        }
        let is_subscribed = self.unsubscribe(claim);
        is_yes(self.send(Action::Release, claim, is_subscribed).await)
    }

    async fn revoke(&self, name: &str) -> Result<usize> {
        self.keyspace.revoke(name).await
    }

    async fn inspect(&self, name: &str) -> Result<LockInfo> {
        Ok(LockInfo {
            name: name.into(),
            holders: self.keyspace.holders(name).await?,
            waiters: Vec::new(),
        })
    }

    async fn list(&self) -> Result<Vec<LockInfo>> {
        Err(LockError::Unsupported(
            "on this layout nothing tells locks from other keys, so they cannot be listed",
        ))
    }

    async fn read_period(&self, name: &str) -> Result<PeriodState> {
        periods::read(&self.keyspace.link, name).await
    }

    async fn use_period(&self, name: &str, end_ms: u64) -> Result<()> {
        periods::record(&self.keyspace.link, name, end_ms).await
    }
}
